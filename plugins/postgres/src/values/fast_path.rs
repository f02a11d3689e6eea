//! Encodes the commonest values straight from the server's text, without making a cell.

use ferrule_lib_capture_relational::fast_path::{Encoding, parse_unscaled, put_moment, put_text, put_unscaled};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::{Item, utf8};

use super::Codec;

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let tens = tens.wrapping_sub(b'0');
    let ones = ones.wrapping_sub(b'0');
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// Returns year to microsecond, if the year has four digits and there is no zone or era.
#[inline(always)]
fn date_time_parts(text: &[u8]) -> Option<[u32; 7]> {
    let [c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2, ref time @ ..] = *text else { return None };
    let year = two_digits(c1, c2)? * 100 + two_digits(y1, y2)?;
    let month = two_digits(m1, m2)?;
    let day = two_digits(d1, d2)?;
    let [b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = *time else {
        return time.is_empty().then_some([year, month, day, 0, 0, 0, 0]);
    };
    if !matches!((fraction.first(), fraction.len()), (None, _) | (Some(b'.'), 2..=7)) {
        return None;
    }
    let digit = |at: usize| fraction.get(at).copied().unwrap_or(b'0');
    let micros = two_digits(digit(1), digit(2))? * 10_000
        + two_digits(digit(3), digit(4))? * 100
        + two_digits(digit(5), digit(6))?;
    Some([year, month, day, two_digits(h1, h2)?, two_digits(m1, m2)?, two_digits(s1, s2)?, micros])
}

impl Codec {
    #[inline(always)]
    pub fn put_fast(&self, text: &[u8], encoding: Encoding, out: &mut Vec<u8>) -> Option<()> {
        match (encoding, self) {
            (Encoding::Text, Self::Text) => put_text(out, text)?,
            (Encoding::Integer, Self::Integer) => put(out, Item::Int64(parse_unscaled(text, 0)?)),
            (Encoding::Float64, Self::Float64) => put(out, Item::Float64(utf8(text).ok()?.parse().ok()?)),
            (Encoding::Unscaled(scale), Self::Decimal) => put_unscaled(out, parse_unscaled(text, scale)?),
            (Encoding::Days | Encoding::Millis | Encoding::Micros, Self::DateTime) => {
                put_moment(out, encoding, date_time_parts(text)?)?
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use ferrule_lib_capture_relational::Cell;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_date_time_is_read_as_the_general_path_reads_it(
            text in r"[1-9][0-9]{3}-0[1-9]-[12][0-8]( [01][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?)?",
            end in r"\+02| BC|\.|x",
        ) {
            let [year, month, day, hour, minute, second, micros] = date_time_parts(text.as_bytes()).unwrap();
            let date = jiff::civil::date(year as i16, month as i8, day as i8);
            let at = date.at(hour as i8, minute as i8, second as i8, micros as i32 * 1000);
            prop_assert_eq!(Codec::DateTime.cell(&text), Ok(Cell::DateTime(at)));
            prop_assert_eq!(date_time_parts((text + &end).as_bytes()), None);
        }
    }
}
