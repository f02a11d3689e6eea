//! PostgreSQL's column types.

use ferrule_lib_sql::Quoting;
use ferrule_sdk::prelude::*;

use super::{MAX_NAME_BYTES, Postgres};
use crate::dialect::{DeclaredType, FieldType, SourceColumn, Types, standard_number_type};
use crate::model::{Kind, LengthUnit, Limits};

const MAX_DECIMAL_DIGITS: i32 = 1000;
const MAX_TEXT_LENGTH: u32 = 10_485_760;
/// These types arrive as plain text or numbers, and are known only by `column.propagate.source.type`.
const PROPAGATED: &str = "bigserial cidr citext daterange inet int4range int8range macaddr money numrange oid serial \
                          smallserial tsrange tstzrange xml";

/// The type for a field whose values need no conversion.
fn plain_type(field: &FieldType<'_>, source: SourceColumn) -> Option<String> {
    if let Some(Logical::Decimal { scale }) = field.schema.logical() {
        return Some(field.decimal_type(scale, MAX_DECIMAL_DIGITS, MAX_DECIMAL_DIGITS));
    }
    Some(match (field.logical_name(), field.schema.ty()) {
        ("data.Json", _) if matches!(source.ty.as_str(), "jsonb" | "hstore") => source.ty,
        ("data.Json", _) => "json".into(),
        ("time.Interval", _) => "interval".into(),
        (name @ ("data.Uuid" | "data.Xml" | "data.Ltree"), _) => name["data.".len()..].into(),
        (_, Type::Boolean) if source.ty == "bit" => source.ty,
        _ if PROPAGATED.split(' ').any(|name| name == source.ty) => source.ty,
        (_, Type::String) => match source.character_type() {
            (name, Some(length @ ..=MAX_TEXT_LENGTH)) => format!("{name}({length})"),
            _ => "text".into(),
        },
        (_, Type::Bytes) => "bytea".into(),
        (_, Type::Map(..)) => "hstore".into(),
        (_, other) => standard_number_type(other)?.into(),
    })
}

impl Types for Postgres {
    fn limits(&self, declared: &str) -> Limits {
        let declared = declared.trim_end_matches("[]");
        let ty = DeclaredType::parse(declared);
        let digits = ty.size().unwrap_or(6);
        let has_zone = ty.name.ends_with("tz") || declared.ends_with("with time zone");
        let text = |length| Limits::Text { length, unit: LengthUnit::Utf8Bytes, is_padded: false };
        match ty.name {
            "smallint" => Limits::signed(16),
            "integer" => Limits::signed(32),
            "bigint" => Limits::signed(64),
            "text" => text(usize::MAX),
            "name" => text(MAX_NAME_BYTES),
            "\"char\"" => text(1),
            "time" | "timetz" => Limits::Time { digits, has_zone },
            "timestamp" | "timestamptz" => Limits::Timestamp { digits, has_zone, applies_offset: has_zone },
            "interval" => Limits::Interval(match declared.rsplit(' ').next() {
                Some("minute") => 60_000_000,
                Some("hour") => 3_600_000_000,
                Some("day" | "month" | "year") => i64::MAX,
                _ => 10i64.pow(6 - digits.min(6) as u32),
            }),
            // An extension's types may be in a schema of their own.
            name if name.ends_with("halfvec") => Limits::Vector { is_half: true },
            name if name == "vector" || name.ends_with(".vector") => Limits::Vector { is_half: false },
            _ => ty.standard_limits(),
        }
    }

    fn debezium_type(&self, field: &FieldType<'_>) -> Option<String> {
        let source = SourceColumn::of(field.schema);
        let name = field.logical_name();
        Some(match field.kind() {
            Kind::Plain => plain_type(field, source)?,
            Kind::Date => "date".into(),
            Kind::Time(_) => source.with_precision("time"),
            Kind::Timestamp(_) | Kind::Instant(_) => source.with_precision("timestamp"),
            Kind::ZonedTimestamp => source.with_precision("timestamptz"),
            Kind::ZonedTime => source.with_precision("timetz"),
            Kind::Duration => "interval".into(),
            Kind::Bits => match field.bit_length()? {
                i32::MAX => "varbit".into(),
                length if source.ty == "varbit" => format!("varbit({length})"),
                length => format!("bit({length})"),
            },
            Kind::VariableDecimal if field.is_strict => "numeric".into(),
            Kind::VariableDecimal => "double precision".into(),
            Kind::Point => "point".into(),
            Kind::Geometry => format!("{}.{}", self.identifier(field.spatial_schema), name.rsplit('.').next()?),
            Kind::Vector => {
                let is_half = name == "data.FloatVector" && (source.ty == "halfvec" || !field.is_strict);
                source.with_length(if is_half { "halfvec" } else { "vector" })
            }
            Kind::SparseVector => source.with_length("sparsevec"),
        })
    }

    fn confluent_type(&self, field: &FieldType<'_>) -> Option<String> {
        let name = match (field.schema.logical(), field.schema.ty()) {
            (Some(Logical::Decimal { .. }), _) => "decimal",
            (Some(Logical::Date), _) => "date",
            (Some(Logical::Time), _) => "time",
            (Some(Logical::Timestamp), _) => "timestamp",
            (_, Type::String) => "text",
            (_, Type::Bytes) => "bytea",
            (_, other) => standard_number_type(other)?,
        };
        Some(name.into())
    }

    fn array_type(&self, _: &FieldType<'_>, item_type: Option<String>) -> Option<String> {
        Some(item_type? + "[]")
    }

    fn type_with(&self, limits: &Limits) -> Option<String> {
        let zone = |has_zone| if has_zone { "tz" } else { "" };
        match *limits {
            Limits::Decimal { whole_digits, scale } if whole_digits + scale <= MAX_DECIMAL_DIGITS.into() => {
                Some(format!("decimal({},{scale})", whole_digits + scale))
            }
            Limits::Time { digits, has_zone } => Some(format!("time{}({digits})", zone(has_zone))),
            Limits::Timestamp { digits, has_zone, .. } => Some(format!("timestamp{}({digits})", zone(has_zone))),
            _ => None,
        }
    }
}
