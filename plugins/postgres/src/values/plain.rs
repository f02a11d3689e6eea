//! The short way from the server's text.

use ferrule_plugin_lib::capture::plain::{Form, parse_unscaled, put_moment, put_text, put_unscaled};
use ferrule_plugin_lib::capture::put;
use ferrule_sdk::model::msgpack::{Item, utf8};

use super::Codec;

#[inline(always)]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// Only those with a year of four digits, and with no zone or era.
#[inline(always)]
fn moment_parts(text: &[u8]) -> Option<[u32; 7]> {
    let [c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2, ref time @ ..] = *text else { return None };
    let (year, month, day) = (pair(c1, c2)? * 100 + pair(y1, y2)?, pair(m1, m2)?, pair(d1, d2)?);
    let [b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = *time else {
        return time.is_empty().then_some([year, month, day, 0, 0, 0, 0]);
    };
    if !matches!((fraction.first(), fraction.len()), (None, _) | (Some(b'.'), 2..=7)) {
        return None;
    }
    let digit = |at: usize| fraction.get(at).copied().unwrap_or(b'0');
    let micros = pair(digit(1), digit(2))? * 10_000 + pair(digit(3), digit(4))? * 100 + pair(digit(5), digit(6))?;
    Some([year, month, day, pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?, micros])
}

impl Codec {
    #[inline(always)]
    pub fn put_plain(&self, text: &[u8], form: Form, out: &mut Vec<u8>) -> Option<()> {
        match (form, self) {
            (Form::Text, Self::Text) => put_text(out, text)?,
            (Form::Integer, Self::Integer) => put(out, Item::Int64(parse_unscaled(text, 0)?)),
            (Form::Float64, Self::Float64) => put(out, Item::Float64(utf8(text).ok()?.parse().ok()?)),
            (Form::Unscaled(scale), Self::Decimal) => put_unscaled(out, parse_unscaled(text, scale)?),
            (Form::Days | Form::Millis | Form::Micros, Self::Moment) => put_moment(out, form, moment_parts(text)?)?,
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use ferrule_plugin_lib::capture::Cell;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_moment_is_read_as_the_long_way_reads_it(
            text in r"[1-9][0-9]{3}-0[1-9]-[12][0-8]( [01][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?)?",
            end in r"\+02| BC|\.|x",
        ) {
            let [year, month, day, hour, minute, second, micros] = moment_parts(text.as_bytes()).unwrap();
            let date = jiff::civil::date(year as i16, month as i8, day as i8);
            let at = date.at(hour as i8, minute as i8, second as i8, micros as i32 * 1000);
            prop_assert_eq!(Codec::Moment.cell(&text), Ok(Cell::DateTime(at)));
            prop_assert_eq!(moment_parts((text + &end).as_bytes()), None);
        }
    }
}
