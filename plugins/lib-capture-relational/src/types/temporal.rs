//! Dates and times under each `time.precision.mode`.

use ferrule_lib_events::{INFINITE_DAYS, logical, optional, put, put_struct};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::cell::{Cell, CellError, WRONG_TYPE};
pub use super::fast_path::DAY_MICROS;
use super::fast_path::Encoding;

pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const DAYS_IN_400_YEARS: i64 = 146_097;
/// What Debezium sends for PostgreSQL's `-infinity` and `infinity`.
const INFINITE_MILLIS: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];

/// A type of date or time. The number is how many digits its fraction of a second has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    /// A time may be negative, or longer than a day.
    Time(u8),
    /// A timestamp with no time zone.
    Local(u8),
    /// A timestamp with a time zone.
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
    /// A precision of 0 is sent as null, unless it is stated.
    Structured {
        states_zero_precision: bool,
    },
}

impl TimeMode {
    pub(super) fn named(mode: &str, states_zero_precision: bool) -> Self {
        match mode {
            "adaptive" => Self::Adaptive,
            "connect" => Self::Connect,
            "isostring" => Self::Iso,
            "microseconds" => Self::Microseconds,
            "nanoseconds" => Self::Nanoseconds,
            "structured" => Self::Structured { states_zero_precision },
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

/// One of the structs of `time.precision.mode=structured`. `fields` has spaces between the names.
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
    let states_zero = matches!(mode, TimeMode::Structured { states_zero_precision: true });
    if digits == 0 && !states_zero { Item::Null } else { Item::Int32(digits.into()) }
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
    /// The adaptive modes count nanoseconds for a timestamp that has more than six digits.
    fn adapted(self, mode: TimeMode) -> TimeMode {
        match (self, mode) {
            (Self::Local(7..), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => TimeMode::Nanoseconds,
            _ => mode,
        }
    }

    pub(super) fn schema(self, mode: TimeMode) -> Schema {
        let mode = self.adapted(mode);
        let (name, ty) = match (self, mode) {
            (_, TimeMode::Structured { .. }) => return structured(self),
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

    pub(super) fn encoding(self, mode: TimeMode) -> Encoding {
        match (self, self.adapted(mode)) {
            (_, TimeMode::Structured { .. } | TimeMode::Iso) | (Self::Time(_) | Self::Instant(_), _) => Encoding::Other,
            (Self::Date, _) => Encoding::Days,
            (_, TimeMode::Connect) | (Self::Local(..=3), TimeMode::Adaptive | TimeMode::AdaptiveMicroseconds) => {
                Encoding::Millis
            }
            (_, TimeMode::Nanoseconds) => Encoding::Other,
            _ => Encoding::Micros,
        }
    }

    pub(super) fn pack(self, mode: TimeMode, cell: &Cell<'_>, out: &mut Vec<u8>) -> Result<(), CellError> {
        let mode = self.adapted(mode);
        match (self, cell) {
            (Self::Time(digits), Cell::Micros(micros)) => pack_time(mode, *micros, digits, out),
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::DateTime(at)) => {
                self.pack_date_time(mode, *at, 0, out)
            }
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::Distant(at, cycles)) => {
                self.pack_date_time(mode, *at, (*cycles).into(), out)
            }
            (Self::Date | Self::Local(_) | Self::Instant(_), Cell::Infinite(is_positive)) => {
                self.pack_infinity(mode, usize::from(*is_positive), out);
                Ok(())
            }
            _ => Err(WRONG_TYPE),
        }
    }

    /// `end` is 0 for `-infinity`, and 1 for `infinity`.
    fn pack_infinity(self, mode: TimeMode, end: usize, out: &mut Vec<u8>) {
        match (self, mode) {
            (_, TimeMode::Structured { .. }) => {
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

    /// The time is `cycles` times 400 years after `at`.
    #[inline]
    fn pack_date_time(self, mode: TimeMode, at: DateTime, cycles: i64, out: &mut Vec<u8>) -> Result<(), CellError> {
        let year = i64::from(at.year()) + cycles * 400;
        let days_later = cycles * DAYS_IN_400_YEARS;
        let micros = || days_later.checked_mul(DAY_MICROS)?.checked_add(micros_since_epoch(at));
        // Java gives a sign to a year that four digits do not hold.
        let put_text = |out: &mut Vec<u8>, text: String| {
            let text = if cycles == 0 { text } else { format!("{year:+05}{}", &text[4..]) };
            put(out, Item::String(&text));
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
            (Self::Date, TimeMode::Structured { .. }) => put_structured(&parts()[..3], &[Item::Null], out),
            (Self::Local(digits), TimeMode::Structured { .. }) => {
                put_structured(&parts(), &[Item::Null, precision(mode, digits)], out)
            }
            (Self::Instant(digits), TimeMode::Structured { .. }) => {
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

fn pack_time(mode: TimeMode, micros: i64, digits: u8, out: &mut Vec<u8>) -> Result<(), CellError> {
    let seconds = micros / 1_000_000;
    const NO_TIME_OF_DAY: CellError = "this time.precision.mode has only times of the day";
    match mode {
        TimeMode::Connect if !(0..=DAY_MICROS).contains(&micros) => return Err(NO_TIME_OF_DAY),
        TimeMode::Iso if !(0..DAY_MICROS).contains(&micros) => return Err(NO_TIME_OF_DAY),
        TimeMode::Connect => put(out, Item::Int64(micros / 1000)),
        TimeMode::Adaptive if digits <= 3 => put(out, Item::Int64(micros / 1000)),
        TimeMode::Iso => put(out, Item::String(&format!("{}Z", (EPOCH + SignedDuration::from_micros(micros)).time()))),
        TimeMode::Nanoseconds => put(out, Item::Int64(micros * 1000)),
        TimeMode::Structured { .. } => put_structured(
            &[0, 0, 0, seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000 * 1000],
            &[precision(mode, digits)],
            out,
        ),
        _ => put(out, Item::Int64(micros)),
    }
    Ok(())
}
