//! Turns a field's value into a cell, and checks that its column would store it unchanged.

use ferrule_lib_common::values::{Members, children, item, json, plain_text};
use ferrule_lib_events::INFINITE_DAYS;
use ferrule_lib_sql::{SqlError, SqlResult};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::{Decimal, text};
use ferrule_sdk::prelude::*;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::traits::Dialect;
use crate::model::{Column, Flavour, Kind, ValueForm};

const SECOND: i64 = 1_000_000_000;
/// The calendar repeats itself after 400 years, which have this many seconds.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// Debezium writes PostgreSQL's infinite timestamps as counts at least this far from zero.
const INFINITE: u64 = 9_223_372_036_825_200_000;
const MAX_BITS: usize = 1 << 20;

/// In its methods, a `column` that is a string is the [`Column::cast`] of the column that the value goes into.
pub struct Renderer {
    pub dialect: &'static dyn Dialect,
    pub flavour: Flavour,
    pub is_strict: bool,
    zone: TimeZone,
    /// The quote around a date, if cells are expressions.
    date_quote: Option<u8>,
}

fn as_integer(item: Item<'_>) -> SqlResult<i64> {
    let wrong = || SqlError::bad_row(format!("its logical type needs an integer, and not {}", item.type_name()));
    item.integer().ok_or_else(wrong)
}

fn as_bytes(datum: Datum<'_>) -> SqlResult<&[u8]> {
    match item(datum)? {
        Item::Bytes(bytes) => Ok(bytes),
        _ => Err(SqlError::bad_row("its logical type needs bytes")),
    }
}

/// `unit` is in nanoseconds, and divides a second. A time outside the years -9999 to 9999 is returned as a nearer one
/// with the same calendar, and the years to add to that.
fn since_epoch(count: i64, unit: i64) -> (DateTime, i64) {
    let per_second = SECOND / unit;
    let after = |seconds: i64| EPOCH.checked_add(SignedDuration::new(seconds, (count % per_second * unit) as i32));
    let seconds = count / per_second;
    match after(seconds) {
        Ok(at) => (at, 0),
        Err(_) => (after(seconds % CYCLE_SECONDS).expect("it is within 400 years"), seconds / CYCLE_SECONDS * 400),
    }
}

pub fn is_text_type(column: &str) -> bool {
    column.ends_with("text") || column.contains("char")
}

/// Debezium's bytes are little-endian.
fn bit_string(datum: Datum<'_>) -> SqlResult<String> {
    let digits: String = as_bytes(datum)?.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    let digits = digits.trim_start_matches('0');
    let length = datum.schema().and_then(|schema| schema.parameter("length")?.parse().ok());
    let length: usize = length.filter(|length| *length <= MAX_BITS).unwrap_or(1);
    Ok("0".repeat(length.saturating_sub(digits.len())) + digits)
}

fn variable_decimal(datum: Datum<'_>) -> SqlResult<String> {
    let members = Members::of(datum)?;
    let scale = as_integer(item(members.get("scale"))?)? as i32;
    Ok(Decimal { unscaled: as_bytes(members.get("value"))?.into(), scale }.to_string())
}

/// The form is pgvector's, such as `{1:0.5,3:2}/5`.
fn sparse_vector(datum: Datum<'_>) -> SqlResult<String> {
    let members = Members::of(datum)?;
    let numbers = children(members.get("vector"))?.into_iter().map(plain_text).collect::<Result<Vec<_>, _>>()?;
    let entries: Vec<_> = numbers.chunks(2).map(|entry| entry.join(":")).collect();
    Ok(format!("{{{}}}/{}", entries.join(","), plain_text(members.get("dimensions"))?))
}

impl Renderer {
    pub fn new(dialect: &'static dyn Dialect, flavour: Flavour, zone: TimeZone, is_strict: bool) -> Self {
        Self { dialect, flavour, is_strict, zone, date_quote: (!dialect.binds_values()).then_some(b'\'') }
    }

    pub fn kind_of(&self, datum: Datum<'_>) -> Kind {
        datum.schema().map_or(Kind::Plain, |schema| Kind::of(schema, self.flavour))
    }

    /// Appends the cell, or returns false if the value is null.
    #[inline]
    pub fn write(&self, kind: Kind, datum: Datum<'_>, column: &str, out: &mut Vec<u8>) -> SqlResult<bool> {
        match (kind, item(datum)?) {
            (_, Item::Null) => return Ok(false),
            (Kind::Plain, item @ (Item::Int8(_) | Item::Int16(_) | Item::Int32(_) | Item::Int64(_))) => {
                text::write_integer(as_integer(item)?, out)
            }
            (Kind::Plain, item) => self.dialect.write_plain(self, item, datum, column, out)?,
            (Kind::Date, Item::Int32(days) | Item::Date(days)) if INFINITE_DAYS.contains(&days.into()) => {
                out.extend_from_slice(self.dialect.infinite_timestamp(days.into())?.as_bytes())
            }
            (Kind::Date, item) => {
                let (at, later_years) = since_epoch(as_integer(item)?.saturating_mul(86_400), SECOND);
                self.write_date(at.date(), later_years, None, out)
            }
            (Kind::Timestamp(_), Item::Int64(count) | Item::Timestamp(count)) if count.unsigned_abs() >= INFINITE => {
                out.extend_from_slice(self.dialect.infinite_timestamp(count)?.as_bytes())
            }
            (Kind::Timestamp(unit), item) => {
                let (at, later_years) = since_epoch(as_integer(item)?, unit);
                self.write_date(at.date(), later_years, Some(at.time()), out)
            }
            (_, item) => out.extend_from_slice(self.uncommon_cell(kind, item, datum, column)?.as_bytes()),
        }
        Ok(true)
    }

    /// Returns the cell, or `None` if the value is null.
    #[inline(never)]
    pub fn cell(&self, kind: Kind, datum: Datum<'_>, column: &str) -> SqlResult<Option<String>> {
        let mut out = Vec::new();
        let has_value = self.write(kind, datum, column, &mut out)?;
        Ok(has_value.then(|| String::from_utf8_lossy(&out).into()))
    }

    /// Fails unless the column holds the value unchanged. `cell` is what `write` made of it.
    pub fn check(&self, kind: Kind, datum: Datum<'_>, column: &Column, cell: &[u8]) -> SqlResult<()> {
        match kind {
            Kind::Plain => self.dialect.check_plain(self, item(datum)?, datum, column, cell),
            _ => self.check_limits(kind, item(datum)?, datum, column, cell),
        }
    }

    /// The part of `check` that is the same for all databases.
    pub fn check_limits(
        &self,
        kind: Kind,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &Column,
        cell: &[u8],
    ) -> SqlResult<()> {
        let check = |text: &str, form| column.limits.check(text, form).map_err(SqlError::bad_row);
        let check_cell = |form| check(String::from_utf8_lossy(cell).trim_matches('\''), form);
        match (kind, item) {
            (Kind::Plain, Item::String(text)) => check(text, ValueForm::Other),
            (Kind::Plain, Item::Bytes(bytes)) => check("", ValueForm::Bytes(bytes.len())),
            (Kind::Plain | Kind::Vector, Item::Array { .. } | Item::Map { .. } | Item::Struct(_)) => {
                check(&json(datum)?, ValueForm::Other)
            }
            (Kind::Plain | Kind::VariableDecimal | Kind::Duration, _) => check_cell(ValueForm::Number),
            _ => check_cell(ValueForm::Other),
        }
    }

    fn uncommon_cell(&self, kind: Kind, item: Item<'_>, datum: Datum<'_>, column: &str) -> SqlResult<String> {
        let dialect = self.dialect;
        Ok(match (kind, item) {
            (Kind::Time(unit), _) => self.time(i128::from(as_integer(item)?) * i128::from(unit)),
            (Kind::Instant(unit), _) => {
                let instant = Timestamp::from_nanosecond(i128::from(as_integer(item)?) * i128::from(unit))
                    .map_err(|_| SqlError::bad_row("the date lies outside the years -9999 to 9999"))?;
                self.instant(instant, column)
            }
            (Kind::ZonedTimestamp | Kind::ZonedTime, Item::String(text)) if self.is_strict && is_text_type(column) => {
                dialect.text_cell(text)
            }
            (Kind::ZonedTimestamp, Item::String("infinity")) => dialect.infinite_timestamp(1)?.into(),
            (Kind::ZonedTimestamp, Item::String("-infinity")) => dialect.infinite_timestamp(-1)?.into(),
            (Kind::ZonedTimestamp, Item::String(text)) => self.zoned_timestamp(text, column)?,
            (Kind::ZonedTime, Item::String(text)) => dialect.zoned_time(self, text, column)?,
            (Kind::Duration, _) => dialect.duration(as_integer(item)?, column),
            (Kind::Bits, _) => dialect.bits(bit_string(datum)?),
            (Kind::VariableDecimal, _) => variable_decimal(datum)?,
            (Kind::Point, _) if let Some(point) = dialect.native_point(self, datum, column)? => point,
            (Kind::Geometry | Kind::Point, _) => {
                let members = Members::of(datum)?;
                let wkb = as_bytes(members.get("wkb"))?;
                dialect.geometry(self::item(members.get("srid"))?.integer().unwrap_or(0), wkb, column)
            }
            (Kind::Vector, _) => dialect.vector(json(datum)?, column),
            (Kind::SparseVector, _) => dialect.text_cell(&sparse_vector(datum)?),
            _ => return Err(SqlError::bad_row(format!("its logical type does not fit {}", item.type_name()))),
        })
    }

    fn write_date(&self, date: Date, later_years: i64, time: Option<Time>, out: &mut Vec<u8>) {
        let printer = DateTimePrinter::new().separator(b' ');
        out.extend(self.date_quote);
        // Writes to memory cannot fail.
        match (i64::from(date.year()) + later_years, time) {
            (1..=9999, Some(time)) => _ = printer.print_datetime(&date.to_datetime(time), &mut *out),
            (1..=9999, None) => _ = printer.print_date(&date, &mut *out),
            (year, _) => {
                let (year, era) = self.dialect.year_and_era(year);
                let time = time.map(|time| format!(" {time}")).unwrap_or_default();
                out.extend(format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day()).bytes());
            }
        }
        out.extend(self.date_quote);
    }

    fn timestamp(&self, at: DateTime) -> String {
        let mut out = Vec::new();
        self.write_date(at.date(), 0, Some(at.time()), &mut out);
        String::from_utf8_lossy(&out).into()
    }

    /// A time from a MySQL source may be negative, or longer than a day.
    fn time(&self, nanoseconds: i128) -> String {
        let sign = if nanoseconds < 0 { "-" } else { "" };
        let seconds = nanoseconds.abs() / i128::from(SECOND);
        let fraction = nanoseconds.abs() % i128::from(SECOND);
        let has_nanoseconds = self.is_strict && fraction % 1000 != 0;
        let fraction = if has_nanoseconds { format!("{fraction:09}") } else { format!("{:06}", fraction / 1000) };
        let time = format!("{sign}{:02}:{:02}:{:02}.{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        self.dialect.text_cell(&time)
    }

    /// Converts an ISO timestamp with an offset.
    pub fn zoned_timestamp(&self, text: &str, column: &str) -> SqlResult<String> {
        if let Ok(instant) = text.parse() {
            return Ok(self.instant(instant, column));
        }
        // The end of the year 9999 often means "never", and is past the range of a `Timestamp`.
        if let Some(utc) = text.strip_suffix('Z').and_then(|local| local.parse().ok()) {
            return Ok(self.timestamp(utc));
        }
        let cell = self.dialect.timestamp_with_signed_year(text);
        cell.ok_or_else(|| SqlError::bad_row("the text is not a timestamp with an offset"))
    }

    /// The session is in UTC, so a column that stores an instant is given UTC. Any other is given the configured zone.
    fn instant(&self, instant: Timestamp, column: &str) -> String {
        let offset = if column == self.dialect.instant_type() { Offset::UTC } else { self.zone.to_offset(instant) };
        self.timestamp(offset.to_datetime(instant))
    }
}
