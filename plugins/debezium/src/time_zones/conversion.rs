//! Converts one temporal value to a time zone.

use ferrule_sdk::runtime;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

const NOT_ISO: &str = "it is not in ISO 8601 with an offset. Leave the field out with exclude.list";
const OUT_OF_RANGE: &str = "its year is out of range. Leave the field out with exclude.list";

type Converted<T> = Result<T, &'static str>;

pub struct Conversion {
    pub zone: TimeZone,
    pub is_strict: bool,
}

/// Returns a timestamp's wall clock and its instant.
fn parse(text: &str) -> Converted<(DateTime, Timestamp)> {
    let pieces = Pieces::parse(text).map_err(|_| NOT_ISO)?;
    let (time, offset) = pieces.time().zip(pieces.to_numeric_offset()).ok_or(NOT_ISO)?;
    let wall_clock = pieces.date().to_datetime(time);
    Ok((wall_clock, offset.to_timestamp(wall_clock).map_err(|_| OUT_OF_RANGE)?))
}

/// Writes an offset as Java does.
fn offset_text(offset: Offset) -> String {
    let sign = if offset.is_negative() { '-' } else { '+' };
    match offset.seconds().abs() {
        0 => "Z".into(),
        seconds if seconds % 60 == 0 => format!("{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

impl Conversion {
    /// In a gap or an overlap, Java takes the offset from before the change.
    fn offset_of(&self, wall_clock: DateTime) -> Offset {
        match self.zone.to_ambiguous_timestamp(wall_clock).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
        }
    }

    pub fn zoned_timestamp(&self, text: &str) -> Converted<String> {
        if text.ends_with("infinity") {
            return Ok(text.into());
        }
        let (wall_clock, instant) = parse(text)?;
        // Debezium looks the offset up by the old wall clock, which is wrong for some hours around each change.
        let offset = if self.is_strict { self.zone.to_offset(instant) } else { self.offset_of(wall_clock) };
        Ok(format!("{}{}", offset.to_datetime(instant), offset_text(offset)))
    }

    /// A time has no date, so it gets the offset that the zone has now.
    pub fn zoned_time(&self, text: &str) -> Converted<String> {
        let (_, instant) = parse(&format!("2000-01-01T{text}"))?;
        let offset = self.zone.to_offset(Timestamp::from_millisecond(runtime::now_ms()).unwrap_or_default());
        Ok(format!("{}{}", offset.to_datetime(instant).time(), offset_text(offset)))
    }

    /// Takes a timestamp with no zone for the zone's wall clock. One beyond any calendar, such as infinity, stays.
    pub fn wall_clock_to_utc(&self, number: i64, per_second: i64) -> Converted<i64> {
        let Ok(instant) = Timestamp::from_second(number.div_euclid(per_second)) else { return Ok(number) };
        let offset = self.offset_of(Offset::UTC.to_datetime(instant));
        number.checked_sub(i64::from(offset.seconds()) * per_second).ok_or(OUT_OF_RANGE)
    }

    pub fn utc_to_wall_clock(&self, number: i64, per_second: i64) -> Converted<i64> {
        let instant = Timestamp::from_second(number.div_euclid(per_second)).map_err(|_| OUT_OF_RANGE)?;
        number.checked_add(i64::from(self.zone.to_offset(instant).seconds()) * per_second).ok_or(OUT_OF_RANGE)
    }
}
