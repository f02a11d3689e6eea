//! Reads dates and times from Connect's types, Debezium's, plain numbers and ISO 8601 text.

use ferrule_sdk::model::calendar::DAY_MS;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

pub const DAY_MICROS: i64 = DAY_MS * 1000;
/// A plain number of milliseconds beyond the year 9999 is surely in a finer unit.
const MAX_PLAIN_MILLIS: u64 = 253_402_300_800_000;
/// Debezium gives these microseconds for PostgreSQL's `-infinity` and `infinity`.
const INFINITE_MICROS: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];

fn debezium_name<'a>(value: Datum<'a>) -> Option<&'a str> {
    value.schema()?.name()?.strip_prefix("io.debezium.time.")
}

fn whole_micros(nanos: i128) -> Option<i64> {
    (nanos % 1000 == 0).then_some(nanos / 1000)?.try_into().ok()
}

/// Converts a number whose unit its schema's name gives. Without one, it is in milliseconds.
fn in_micros(number: i64, value: Datum<'_>) -> Option<i64> {
    match debezium_name(value) {
        _ if INFINITE_MICROS.contains(&number) => Some(number),
        Some("MicroTime" | "MicroTimestamp") => Some(number),
        Some("NanoTime" | "NanoTimestamp") => whole_micros(number.into()),
        Some("Time" | "Timestamp") => number.checked_mul(1000),
        Some(_) => None,
        None => (number.unsigned_abs() < MAX_PLAIN_MILLIS).then(|| number * 1000),
    }
}

pub fn days(item: Item<'_>, value: Datum<'_>) -> Option<i32> {
    let days = match item {
        Item::String(text) if text.len() <= "+000000-00-00".len() => {
            Date::constant(1970, 1, 1).until(text.parse::<Date>().ok()?).ok()?.get_days().into()
        }
        Item::Timestamp(millis) => (millis % DAY_MS == 0).then_some(millis / DAY_MS)?,
        Item::Time(_) => return None,
        _ => item.integer().filter(|_| matches!(debezium_name(value), None | Some("Date")))?,
    };
    days.try_into().ok()
}

pub fn micros_of_day(item: Item<'_>, value: Datum<'_>) -> Option<i64> {
    let micros = match item {
        Item::String(text) if !text.contains(['+', '-']) => {
            whole_micros(text.trim_end_matches('Z').parse::<Time>().ok()?.duration_since(Time::midnight()).as_nanos())?
        }
        Item::Date(_) => return None,
        _ => in_micros(item.integer()?, value)?,
    };
    (0..DAY_MICROS).contains(&micros).then_some(micros)
}

pub fn micros(item: Item<'_>, value: Datum<'_>, has_zone: bool) -> Option<i64> {
    match item {
        Item::Timestamp(millis) if !INFINITE_MICROS.contains(&millis) => millis.checked_mul(1000),
        Item::Date(days) => i64::from(days).checked_mul(DAY_MICROS),
        Item::Time(_) => None,
        Item::String("-infinity") => Some(INFINITE_MICROS[0]),
        Item::String("infinity") => Some(INFINITE_MICROS[1]),
        Item::String(text) => {
            let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
            let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
            let local = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
            let since_1970 = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos();
            // A column with no zone would lose the offset.
            (has_zone || offset == Offset::UTC).then_some(())?;
            whole_micros(since_1970 - i128::from(offset.seconds()) * 1_000_000_000)
        }
        _ => in_micros(item.integer()?, value),
    }
}
