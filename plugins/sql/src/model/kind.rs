//! What a field's values mean, by its logical type.

use ferrule_sdk::prelude::*;

/// Which of the two Java sinks is being matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    /// This one knows envelopes and Debezium's logical types.
    Debezium,
    Confluent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The value is what its Connect type says. That covers decimals, and text such as JSON, enums and UUIDs.
    Plain,
    Date,
    /// These three have the length of their unit in nanoseconds.
    Time(i64),
    Timestamp(i64),
    /// A time since 1970, to be written in the configured zone.
    Instant(i64),
    /// Text with an offset.
    ZonedTimestamp,
    ZonedTime,
    /// Microseconds.
    Duration,
    Bits,
    VariableDecimal,
    Geometry,
    Point,
    Vector,
    SparseVector,
}

const MILLI: i64 = 1_000_000;
const MICRO: i64 = 1000;

/// Returns what follows `io.debezium.` in the name of a Debezium type. It is empty for any other type.
pub fn logical_name(schema: &Schema, flavour: Flavour) -> &str {
    schema
        .name()
        .and_then(|name| name.strip_prefix("io.debezium."))
        .filter(|_| flavour == Flavour::Debezium)
        .unwrap_or_default()
}

impl Kind {
    /// Returns `None` unless this is a kind of milliseconds.
    pub fn in_micros(self) -> Option<Self> {
        match self {
            Self::Time(MILLI) => Some(Self::Time(MICRO)),
            Self::Timestamp(MILLI) => Some(Self::Timestamp(MICRO)),
            Self::Instant(MILLI) => Some(Self::Instant(MICRO)),
            _ => None,
        }
    }

    pub fn of(schema: &Schema, flavour: Flavour) -> Self {
        match (schema.logical(), logical_name(schema, flavour)) {
            (Some(Logical::Date), _) | (_, "time.Date") => Self::Date,
            (Some(Logical::Time), _) | (_, "time.Time") => Self::Time(MILLI),
            (_, "time.MicroTime") => Self::Time(MICRO),
            (_, "time.NanoTime") => Self::Time(1),
            (Some(Logical::Timestamp), _) if flavour == Flavour::Confluent => Self::Instant(MILLI),
            (Some(Logical::Timestamp), _) | (_, "time.Timestamp") => Self::Timestamp(MILLI),
            (_, "time.MicroTimestamp") => Self::Timestamp(MICRO),
            (_, "time.NanoTimestamp") => Self::Timestamp(1),
            (_, "time.ZonedTimestamp") => Self::ZonedTimestamp,
            (_, "time.ZonedTime") => Self::ZonedTime,
            (_, "time.MicroDuration") => Self::Duration,
            (_, "data.Bits") => Self::Bits,
            (_, "data.VariableScaleDecimal") => Self::VariableDecimal,
            (_, "data.geometry.Geometry" | "data.geometry.Geography") => Self::Geometry,
            (_, "data.geometry.Point") => Self::Point,
            (_, "data.FloatVector" | "data.DoubleVector") => Self::Vector,
            (_, "data.SparseVector" | "data.SparseDoubleVector") => Self::SparseVector,
            _ => Self::Plain,
        }
    }
}
