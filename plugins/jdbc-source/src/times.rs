//! Reads dates and times as both databases write them.

use ferrule_sdk::model::calendar::Calendar;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;

#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    let step = |number: i64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'));
    digits.iter().try_fold(0, step).filter(|_| !digits.is_empty())
}

/// Returns the days since 1970. Infinity, years before 1 or after 9999, and MySQL's zero dates give `None`.
#[inline]
pub fn date(text: &[u8]) -> Option<i64> {
    let [year @ .., b'-', _, _, b'-', _, _] = text else { return None };
    let year = number(Some(year).filter(|year| year.len() == 4)?)?;
    let month = number(&text[5..7]).filter(|month| (1..=12).contains(month))?;
    Some(Calendar::ISO.days(year, month, number(&text[8..]).filter(|day| *day > 0)?))
}

/// Returns the microseconds since midnight in UTC, if the text has an offset, and otherwise as it is.
#[inline]
pub fn time(text: &[u8]) -> Option<i64> {
    let ([_, _, b':', _, _, b':', _, _], mut rest) = text.split_first_chunk()? else { return None };
    let mut micros = (number(&text[..2])? * 3600 + number(&text[3..5])? * 60 + number(&text[6..8])?) * SECOND;
    if let Some(after) = rest.strip_prefix(b".") {
        let fraction;
        (fraction, rest) = after.split_at(after.iter().take(6).take_while(|digit| digit.is_ascii_digit()).count());
        micros += number(fraction)? * 10i64.pow(6 - fraction.len() as u32);
    }
    let (sign, offset) = match rest {
        [] => return Some(micros),
        [b'+', offset @ ..] if offset.len() <= 8 => (1, offset),
        [b'-', offset @ ..] if offset.len() <= 8 => (-1, offset),
        _ => return None,
    };
    let parts = offset.split(|byte| *byte == b':').zip([3600, 60, 1]).map(|(part, unit)| Some(number(part)? * unit));
    Some(micros - sign * parts.sum::<Option<i64>>()? * SECOND)
}

/// Returns the microseconds since 1970. The text is taken for a time in `zone`, if there is one.
#[inline]
pub fn timestamp(text: &[u8], zone: Option<&TimeZone>) -> Option<i64> {
    let (day, rest) = text.split_at_checked(10)?;
    let micros = date(day)? * DAY + time(rest.get(1..)?)?;
    let Some(zone) = zone else { return Some(micros) };
    let local = TimeZone::UTC.to_datetime(Timestamp::from_microsecond(micros).ok()?);
    Some(zone.to_timestamp(local).ok()?.as_microsecond())
}

/// Writes the time as a clock in `zone` shows it.
pub fn to_text(micros: i64, zone: Option<&TimeZone>) -> Option<String> {
    let local = zone.unwrap_or(&TimeZone::UTC).to_datetime(Timestamp::from_microsecond(micros).ok()?);
    Some(local.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_is_read_back_and_damaged_text_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let zone = TimeZone::fixed(jiff::tz::offset(-5));
        for _ in 0..5000 {
            let micros = random.i64(-60_000_000_000 * SECOND..250_000_000_000 * SECOND);
            let text = to_text(micros, Some(&zone)).unwrap();
            assert_eq!(timestamp(text.as_bytes(), Some(&zone)), Some(micros), "{text}");
            assert_eq!(timestamp(format!("{text}-05").as_bytes(), None), Some(micros), "{text}");
            let mut damaged = text.into_bytes();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            timestamp(&damaged[..random.usize(at..=damaged.len())], None);
        }
        for wrong in ["infinity", "0000-00-00 00:00:00", "0044-03-15 12:00:00 BC", "12020-01-01 00:00:00"] {
            assert_eq!(timestamp(wrong.as_bytes(), None), None, "{wrong}");
        }
    }
}
