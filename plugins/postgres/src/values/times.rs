//! Parses dates and times in the ISO style, and intervals in that of ISO 8601.

use ferrule_lib_capture_relational::temporal::{DAY_MICROS, EPOCH};
use ferrule_lib_capture_relational::{Cell, CellError};
use ferrule_sdk::model::msgpack::Item;
use jiff::SignedDuration;
use jiff::civil::{Date, Time};

use super::{MALFORMED, list, packed};

const SECOND: i64 = 1_000_000;
/// A twelfth of 365.25 days.
const MONTH: i64 = 2_629_800 * SECOND;

/// Reads up to nine digits. Returns their value, their count and the byte after them, which is NUL at the end.
#[inline(always)]
fn number(rest: &mut &[u8]) -> Option<(i64, usize, u8)> {
    let mut value = 0;
    let mut len = 0;
    loop {
        match rest.split_off_first().copied().unwrap_or(0) {
            digit @ b'0'..=b'9' if len < 9 => {
                value = value * 10 + i64::from(digit - b'0');
                len += 1;
            }
            next => return (len > 0).then_some((value, len, next)),
        }
    }
}

/// Reads hours, and any minutes, seconds and fraction. Returns microseconds, and the byte after them.
#[inline]
fn duration(rest: &mut &[u8]) -> Option<(i64, u8)> {
    let mut micros = 0;
    let mut next = b':';
    for unit in [3600 * SECOND, 60 * SECOND, SECOND] {
        if next == b':' {
            let (value, _, after) = number(rest).filter(|(value, ..)| *value < 100)?;
            micros += value * unit;
            next = after;
        }
    }
    if next == b'.' {
        let (value, len, after) = number(rest)?;
        micros += value * 10i64.pow(6usize.checked_sub(len)? as u32);
        next = after;
    }
    Some((micros, next))
}

/// Returns the time of day and its zone's offset, in microseconds.
#[inline]
pub fn time_of_day(mut rest: &[u8]) -> Option<(i64, i64)> {
    Some(match duration(&mut rest)? {
        (micros, b'+') => (micros, duration(&mut rest)?.0),
        (micros, b'-') => (micros, -duration(&mut rest)?.0),
        (micros, _) => (micros, 0),
    })
}

#[inline]
pub fn date_time(text: &str) -> Option<Cell<'static>> {
    let mut rest = text.as_bytes();
    let last = text.bytes().last()?;
    // The text is `infinity` or `-infinity`.
    if last == b'y' {
        return Some(Cell::Infinite(rest[0] != b'-'));
    }
    let year = number(&mut rest)?.0;
    let month = number(&mut rest)?.0;
    let day = number(&mut rest)?.0;
    let (micros, offset) = if rest.first().is_some_and(u8::is_ascii_digit) { time_of_day(rest)? } else { (0, 0) };
    // The text ends in BC.
    let year = if last == b'C' { 1 - year } else { year };
    // The calendar repeats every 400 years.
    let representable_year = if (0..=9999).contains(&year) { year } else { 2000 + year.rem_euclid(400) };
    let date = Date::new(representable_year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let seconds = micros / SECOND;
    let nanos = (micros % SECOND) as i32 * 1000;
    let local = date
        .to_datetime(Time::new((seconds / 3600) as i8, (seconds / 60 % 60) as i8, (seconds % 60) as i8, nanos).ok()?);
    let at = if offset == 0 { local } else { local.checked_sub(SignedDuration::from_micros(offset)).ok()? };
    Some(if representable_year == year {
        Cell::DateTime(at)
    } else {
        Cell::Distant(at, ((year - representable_year) / 400) as i32)
    })
}

/// Returns the time in UTC.
pub fn zoned_time(text: &str) -> Option<String> {
    let (micros, offset) = time_of_day(text.as_bytes())?;
    Some(format!("{}Z", (EPOCH + SignedDuration::from_micros((micros - offset).rem_euclid(DAY_MICROS))).time()))
}

/// ISO 8601 wants the minutes of an offset, which the server leaves out when they are zero.
pub fn offset_time(text: &str) -> String {
    match text.split_at(text.find(['+', '-']).unwrap_or(text.len())) {
        (time, "" | "+00") => format!("{time}Z"),
        (_, offset) if offset.contains(':') => text.into(),
        _ => format!("{text}:00"),
    }
}

fn structure(numbers: Vec<i64>) -> Cell<'static> {
    packed([list(numbers.len())].into_iter().chain(numbers.into_iter().map(Item::Int64)))
}

pub fn time_parts(text: &str, digits: u8, has_zone: bool) -> Option<Cell<'static>> {
    let (micros, offset) = time_of_day(text.as_bytes())?;
    let parts = [micros / SECOND / 3600, micros / SECOND / 60 % 60, micros / SECOND % 60, micros % SECOND * 1000];
    Some(structure(parts.into_iter().chain(has_zone.then_some(offset / SECOND)).chain([digits.into()]).collect()))
}

/// Returns years, months, days, hours, minutes and seconds, each with its own sign.
fn interval(text: &str) -> Option<[&str; 6]> {
    let mut parts = ["0"; 6];
    let rest = text.strip_prefix('P')?;
    let (days, time) = rest.split_once('T').unwrap_or((rest, ""));
    for (half, units, first) in [(days, "YMD", 0), (time, "HMS", 3)] {
        for part in half.split_inclusive(|character| units.contains(character)) {
            let at = units.find(part.chars().last()?)?;
            parts[first + at] = &part[..part.len() - 1];
        }
    }
    Some(parts)
}

pub fn interval_text(text: &str) -> Option<String> {
    if text.ends_with("infinity") {
        return Some(text.into());
    }
    interval(text).map(|[years, months, days, hours, minutes, seconds]| {
        format!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S")
    })
}

/// The last number is the seconds, in microseconds.
fn interval_numbers(text: &str) -> Option<Vec<i64>> {
    let parts = interval(text)?;
    let (whole, fraction) = parts[5].split_once('.').unwrap_or((parts[5], ""));
    parts[..5].iter().copied().chain([&*format!("{whole}{fraction:0<6}")]).map(|part| part.parse().ok()).collect()
}

pub fn interval_parts(text: &str, digits: u8) -> Result<Cell<'static>, CellError> {
    let numbers = interval_numbers(text)
        .filter(|numbers| i32::try_from(numbers[3]).is_ok())
        .ok_or("a structured duration cannot be that long")?;
    Ok(structure([&numbers[..5], &[numbers[5] / SECOND, numbers[5] % SECOND * 1000, digits.into()]].concat()))
}

pub fn interval_micros(text: &str) -> Result<i64, CellError> {
    if text.ends_with("infinity") {
        return Ok(if text.starts_with('-') { i64::MIN } else { i64::MAX });
    }

    let units = [12 * MONTH, MONTH, DAY_MICROS, 3600 * SECOND, 60 * SECOND, 1];
    let each = interval_numbers(text)
        .ok_or(MALFORMED)?
        .into_iter()
        .zip(units)
        .map(|(number, unit)| i128::from(number) * i128::from(unit));
    each.sum::<i128>().try_into().map_err(|_| "microseconds reach only 292,000 years")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_date_time_is_read_as_the_calendar_has_it(micros in -60_000_000_000 * SECOND..250_000_000_000 * SECOND, minutes in 0..900i64) {
            let at = EPOCH + SignedDuration::from_micros(micros);
            let text = format!("{} {}-{:02}:{:02}", at.date(), at.time(), minutes / 60, minutes % 60);
            prop_assert_eq!(date_time(&text), Some(Cell::DateTime(at + SignedDuration::from_mins(minutes))));
        }

        #[test]
        fn an_interval_keeps_its_last_microsecond(days in -99_999..99_999i64, micros in 0..60 * SECOND) {
            let text = format!("P1M{days}DT-{}.{:06}S", micros / SECOND, micros % SECOND);
            prop_assert_eq!(interval_micros(&text), Ok(MONTH + days * DAY_MICROS - micros));
        }
    }
}
