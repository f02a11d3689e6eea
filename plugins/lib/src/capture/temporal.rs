//! Dates and times under each `time.precision.mode`.

use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::plain::Form;
use super::{Cell, Unfit, logical, optional, put, put_struct};

pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
pub const DAY_MICROS: i64 = 86_400_000_000;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// What Debezium sends for PostgreSQL's infinities, the earlier one first.
pub const INFINITE_DAYS: [i64; 2] = [-2_147_472_691, 2_146_033_979];
const INFINITE_MILLIS: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];

/// Each but the first with the digits of its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    /// It may be negative, or longer than a day.
    Time(u8),
    Local(u8),
    Instant(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeMode {
    Adaptive,
    AdaptiveMicroseconds,
    Connect,
    Iso,
    Microseconds,
    Nanoseconds,
    /// With whether a precision of 0 is stated.
    Structured(bool),
}

impl TimeMode {
    pub(super) fn named(mode: &str, is_postgres: bool) -> Self {
        match mode {
            "adaptive" => Self::Adaptive,
            "connect" => Self::Connect,
            "isostring" => Self::Iso,
            "microseconds" => Self::Microseconds,
            "nanoseconds" => Self::Nanoseconds,
            "structured" => Self::Structured(is_postgres),
            _ => Self::AdaptiveMicroseconds,
        }
    }
}

fn structured(temporal: Temporal) -> Schema {
    let (name, fields) = match temporal {
        Temporal::Date => ("Date", "year month day specialValue"),
        Temporal::Time(_) => ("Duration", "years months days hours minutes seconds nanos precision"),
        Temporal::Local(_) => ("Timestamp", "year month day hour minute second nanos specialValue precision"),
        Temporal::Instant(_) => {
            ("ZonedTimestamp", "year month day hour minute second nanos offsetSeconds zoneId specialValue precision")
        }
    };
    structured_schema(name, fields)
}

/// `fields` has spaces between the names.
pub fn structured_schema(name: &str, fields: &str) -> Schema {
    let ty = |field| match field {
        "month" | "day" | "hour" | "minute" | "second" => Type::Int8,
        "seconds" => Type::Int64,
        "zoneId" | "specialValue" => Type::String,
        _ => Type::Int32,
    };
    logical(
        &format!("time.Structured{name}"),
        Schema::structure(fields.split(' ').map(|field| (field, optional(ty(field))))),
    )
}

fn precision(mode: TimeMode, digits: u8) -> Item<'static> {
    if digits == 0 && mode != TimeMode::Structured(true) { Item::Null } else { Item::Int32(digits.into()) }
}

fn put_structured(numbers: &[i64], rest: &[Item<'_>], out: &mut Vec<u8>) {
    put_struct(out, numbers.len() + rest.len());
    numbers.iter().map(|number| Item::Int64(*number)).chain(rest.iter().copied()).for_each(|item| put(out, item));
}

#[inline]
fn micros_since_epoch(at: DateTime) -> i64 {
    let since = at.duration_since(EPOCH);
    since.as_secs() * 1_000_000 + i64::from(since.subsec_nanos().div_euclid(1000))
}

impl Temporal {
    fn adapted(self, mode: TimeMode) -> TimeMode {
        match (self, mode) {
            (Self::Local(7..), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => TimeMode::Nanoseconds,
            _ => mode,
        }
    }

    pub(super) fn schema(self, mode: TimeMode) -> Schema {
        let mode = self.adapted(mode);
        let (name, ty) = match (self, mode) {
            (_, TimeMode::Structured(_)) => return structured(self),
            (Self::Instant(_), _) => ("ZonedTimestamp", Type::String),
            (Self::Date, TimeMode::Connect) => return Schema::of(Logical::Date),
            (Self::Time(_), TimeMode::Connect) => return Schema::of(Logical::Time),
            (Self::Local(_), TimeMode::Connect) => return Schema::of(Logical::Timestamp),
            (Self::Date, TimeMode::Iso) => ("IsoDate", Type::String),
            (Self::Time(_), TimeMode::Iso) => ("IsoTime", Type::String),
            (Self::Local(_), TimeMode::Iso) => ("IsoTimestamp", Type::String),
            (Self::Date, _) => ("Date", Type::Int32),
            (Self::Time(_), TimeMode::Nanoseconds) => ("NanoTime", Type::Int64),
            (Self::Time(..=3), TimeMode::Adaptive) => ("Time", Type::Int32),
            (Self::Time(_), _) => ("MicroTime", Type::Int64),
            (Self::Local(_), TimeMode::Nanoseconds) => ("NanoTimestamp", Type::Int64),
            (Self::Local(..=3), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => ("Timestamp", Type::Int64),
            (Self::Local(_), _) => ("MicroTimestamp", Type::Int64),
        };
        logical(&format!("time.{name}"), Schema::new(ty))
    }

    pub(super) fn form(self, mode: TimeMode) -> Form {
        match (self, self.adapted(mode)) {
            (_, TimeMode::Structured(_) | TimeMode::Iso) | (Self::Time(_) | Self::Instant(_), _) => Form::Other,
            (Self::Date, _) => Form::Days,
            (_, TimeMode::Connect) | (Self::Local(..=3), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => {
                Form::Millis
            }
            (_, TimeMode::Nanoseconds) => Form::Other,
            _ => Form::Micros,
        }
    }

    pub(super) fn pack(self, mode: TimeMode, cell: &Cell<'_>, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let mode = self.adapted(mode);
        match (self, cell) {
            (Self::Time(digits), Cell::Micros(micros)) => pack_time(mode, *micros, digits, out),
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::DateTime(at)) => {
                self.pack_date_time(mode, *at, 0, out)
            }
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::Distant(at, spans)) => {
                self.pack_date_time(mode, *at, (*spans).into(), out)
            }
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::Infinite(is_later)) => {
                (self.pack_infinity(mode, (*is_later).into(), out), Ok(())).1
            }
            _ => Err("it is not of its column's type"),
        }
    }

    fn pack_infinity(self, mode: TimeMode, end: usize, out: &mut Vec<u8>) {
        match (self, mode) {
            (_, TimeMode::Structured(_)) => {
                let part = |field: &ferrule_sdk::model::Field| match (field.name(), self) {
                    ("specialValue", _) => Item::String(["NEGATIVE_INFINITY", "POSITIVE_INFINITY"][end]),
                    ("precision", Self::Local(digits) | Self::Instant(digits)) => precision(mode, digits),
                    _ => Item::Null,
                };
                put_structured(&[], &Vec::from_iter(structured(self).fields().iter().map(part)), out);
            }
            (Self::Instant(_), _) => put(out, Item::String(["-infinity", "infinity"][end])),
            (Self::Date, TimeMode::Iso) => put(out, Item::String(["-5877611-06-22Z", "+5877611-06-21Z"][end])),
            (_, TimeMode::Iso) => {
                put(out, Item::String(["-292275055-05-16T23:00:00Z", "+292278994-08-16T23:00:00Z"][end]))
            }
            (Self::Date, _) => put(out, Item::Int64(INFINITE_DAYS[end])),
            (_, TimeMode::Connect) | (Self::Local(..=3), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => {
                put(out, Item::Int64(INFINITE_MILLIS[end]))
            }
            _ => put(out, Item::Int64([i64::MIN, i64::MAX][end])),
        }
    }

    #[inline]
    fn pack_date_time(self, mode: TimeMode, at: DateTime, spans: i64, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let (year, days_later) = (i64::from(at.year()) + spans * 400, spans * DAYS_IN_400_YEARS);
        let micros = || days_later.checked_mul(DAY_MICROS)?.checked_add(micros_since_epoch(at));
        // Java gives a sign to a year that four digits do not hold.
        let put_text = |out: &mut Vec<u8>, text: String| {
            put(out, Item::String(&if spans == 0 { text } else { format!("{year:+05}{}", &text[4..]) }))
        };
        let parts = || {
            [
                year,
                at.month().into(),
                at.day().into(),
                at.hour().into(),
                at.minute().into(),
                at.second().into(),
                at.subsec_nanosecond().into(),
            ]
        };
        match (self, mode) {
            (Self::Date, TimeMode::Structured(_)) => put_structured(&parts()[..3], &[Item::Null], out),
            (Self::Local(digits), TimeMode::Structured(_)) => {
                put_structured(&parts(), &[Item::Null, precision(mode, digits)], out)
            }
            (Self::Instant(digits), TimeMode::Structured(_)) => {
                put_structured(
                    &parts(),
                    &[Item::Int32(0), Item::String("Z"), Item::Null, precision(mode, digits)],
                    out,
                );
            }
            (Self::Instant(digits @ 1..), _) => put_text(out, format!("{at:.*}Z", digits.into())),
            (Self::Instant(_), _) | (Self::Local(_), TimeMode::Iso) => put_text(out, format!("{at}Z")),
            (Self::Date, TimeMode::Iso) => put_text(out, format!("{}Z", at.date())),
            (Self::Date, _) => put(out, Item::Int64(micros_since_epoch(at).div_euclid(DAY_MICROS) + days_later)),
            (_, TimeMode::Connect) | (Self::Local(..=3), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => {
                put(out, Item::Int64(micros_since_epoch(at).div_euclid(1000) + days_later * 86_400_000))
            }
            (_, TimeMode::Nanoseconds) => {
                let nanos = micros().map(|micros| i128::from(micros) * 1000 + i128::from(at.nanosecond()));
                let nanos = nanos.and_then(|nanos| nanos.try_into().ok());
                put(out, Item::Int64(nanos.ok_or("nanoseconds reach only from 1677 to 2262")?));
            }
            _ => put(out, Item::Int64(micros().ok_or("microseconds reach only to the year 294247")?)),
        }
        Ok(())
    }
}

fn pack_time(mode: TimeMode, micros: i64, digits: u8, out: &mut Vec<u8>) -> Result<(), Unfit> {
    let seconds = micros / 1_000_000;
    match mode {
        TimeMode::Connect | TimeMode::Iso
            if !(0..DAY_MICROS + i64::from(mode == TimeMode::Connect)).contains(&micros) =>
        {
            return Err("this time.precision.mode has only times of the day");
        }
        TimeMode::Connect => put(out, Item::Int64(micros / 1000)),
        TimeMode::Adaptive if digits <= 3 => put(out, Item::Int64(micros / 1000)),
        TimeMode::Iso => put(out, Item::String(&format!("{}Z", (EPOCH + SignedDuration::from_micros(micros)).time()))),
        TimeMode::Nanoseconds => put(out, Item::Int64(micros * 1000)),
        TimeMode::Structured(_) => put_structured(
            &[0, 0, 0, seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000 * 1000],
            &[precision(mode, digits)],
            out,
        ),
        _ => put(out, Item::Int64(micros)),
    }
    Ok(())
}
