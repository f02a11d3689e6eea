//! Writes the most common values from the server's bytes straight to MessagePack, with no `Cell` in between.
//!
//! In a guest, each call and each turn of a loop also checks the epoch, so all of this is inlined and has few loops.
//! A value for which a function returns `None` takes the general path, which alone reports errors. Both paths give the
//! same bytes.

use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::{self, Item};

pub const DAY_MICROS: i64 = 86_400_000_000;

/// How a column's values are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Integer,
    Float64,
    Text,
    /// A precise decimal, with its scale.
    Unscaled(i32),
    /// This and the next two count from 1970.
    Days,
    Millis,
    Micros,
    /// The column has no fast path.
    Other,
}

#[inline(always)]
pub fn put_text(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    msgpack::utf8(bytes).ok().map(|text| put(out, Item::String(text)))
}

/// Appends a decimal's unscaled value, in as few bytes as Java's `BigInteger` uses.
#[inline(always)]
pub fn put_unscaled(out: &mut Vec<u8>, number: i64) {
    let unused = ((number ^ (number >> 63)).leading_zeros() - 1) / 8;
    out.extend_from_slice(&[0xc4, 8 - unused as u8]);
    out.extend_from_slice(&(number << (8 * unused)).to_be_bytes());
    out.truncate(out.len() - unused as usize);
}

/// Appends a date or a timestamp, if it is a valid one in the years 1000 to 9999.
#[inline(always)]
pub fn put_moment(out: &mut Vec<u8>, encoding: Encoding, parts: [u32; 7]) -> Option<()> {
    let [year, month, day, hour, minute, second, micros] = parts;
    let days_in_month = match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        1..=12 => 30 + (month + month / 8) % 2,
        _ => 0,
    };
    let is_time = hour < 24 && minute < 60 && second < 60 && micros < 1_000_000;
    if !(1000..=9999).contains(&year) || !(1..=days_in_month).contains(&day) || !is_time {
        return None;
    }
    // Years run from March here, so that the leap day comes last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = i64::from(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) - 719_469;
    let micros = days * DAY_MICROS + i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(micros);
    let number = match encoding {
        Encoding::Days => days,
        Encoding::Millis => micros.div_euclid(1000),
        Encoding::Micros => micros,
        _ => return None,
    };
    put(out, Item::Int64(number));
    Some(())
}

/// Parses a decimal of at most 18 characters that has exactly `scale` digits after its point, or no point for 0.
#[inline(always)]
pub fn parse_unscaled(text: &[u8], scale: i32) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let point = digits.len().checked_sub(usize::try_from(scale).ok()? + usize::from(scale > 0))?;
    if text.len() > 18 || point == 0 || (scale > 0 && digits[point] != b'.') {
        return None;
    }
    let mut number = 0;
    for (at, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ ..10 => number = number * 10 + i64::from(digit),
            _ if at == point => {}
            _ => return None,
        }
    }
    Some(if digits.len() < text.len() { -number } else { number })
}

#[cfg(test)]
mod tests {
    use ferrule_sdk::prelude::*;
    use jiff::civil::DateTime;

    use super::*;
    use crate::types::temporal::Temporal;
    use crate::types::{Cell, Kind, Modes};

    fn written(write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        write(&mut out).map(|()| out)
    }

    fn modes(time: &str) -> Modes {
        Modes::read(&Config::new(&[], [("time.precision.mode".into(), time.into())].into()).unwrap(), "postgresql")
    }

    #[test]
    fn a_decimal_is_packed_as_a_big_one_is() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter(
                (0..random.usize(..20)).map(|_| *random.choice(b"-.00112345678999").unwrap() as char),
            );
            let scale = random.i32(-1..4);
            let Some(number) = parse_unscaled(text.as_bytes(), scale) else { continue };
            let big: ferrule_sdk::model::Decimal = text.parse().unwrap();
            let mut fast = Vec::new();
            let mut general = Vec::new();
            put_unscaled(&mut fast, number);
            put(&mut general, Item::Bytes(&big.unscaled));
            assert_eq!((fast, scale), (general, big.scale), "{text}");
        }
        assert_eq!([parse_unscaled(b"-1.28", 2), parse_unscaled(b"17", 0)], [Some(-128), Some(17)]);
    }

    #[test]
    fn a_moment_is_packed_as_its_cell_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let all = ["adaptive", "connect", "isostring", "microseconds", "nanoseconds", "structured", ""].map(modes);
        for _ in 0..100_000 {
            let temporal = [Temporal::Date, Temporal::Local(random.u8(..10)), Temporal::Instant(6)][random.usize(..3)];
            let kind = Kind::Temporal(temporal);
            let modes = all[random.usize(..all.len())];
            let year = random.u32(10..100) * 100 + random.u32(..100) * random.u32(..2);
            let [month, day, hour, minute, second] = [14, 33, 25, 61, 61].map(|end| random.i8(0..end));
            let micros = random.u32(..1_010_000);
            let at = DateTime::new(year as i16, month, day, hour, minute, second, micros as i32 * 1000).ok();
            let general = at.and_then(|at| written(|out| kind.pack(modes, &Cell::DateTime(at), out).ok()));
            let parts = [year, month as u32, day as u32, hour as u32, minute as u32, second as u32, micros];
            let encoding = kind.encoding(modes);
            let fast = written(|out| put_moment(out, encoding, parts));
            assert_eq!(fast, general.filter(|_| encoding != Encoding::Other), "{parts:?} as {encoding:?}");
        }
    }
}
