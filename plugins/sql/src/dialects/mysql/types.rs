//! MySQL's column types.

use ferrule_sdk::prelude::*;

use super::MySql;
use crate::dialect::{DeclaredType, FieldType, SourceColumn, Types, joined, standard_number_type};
use crate::model::{Kind, LengthUnit, Limits};

const MAX_DECIMAL_DIGITS: i32 = 65;
const MAX_DECIMAL_SCALE: i32 = 30;
const MAX_KEY_LENGTH: u32 = 255;

/// Reads the labels of an enum or a set, from a list such as `'a','it''s'`.
fn parse_labels(list: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut letters = list.chars().peekable();
    while letters.any(|letter| letter == '\'') {
        let mut label = String::new();
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => label.extend(letters.next().map(|escaped| match escaped {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                })),
                _ => label.push(letter),
            }
        }
        labels.push(label);
    }
    labels
}

/// Quotes a label as the server shows it in a type. The session takes backslashes for escapes.
fn quote_label(label: &str) -> String {
    format!("'{}'", label.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}

/// Debezium joins the labels by commas, and puts a backslash before a comma inside one.
fn source_labels(schema: &Schema) -> Option<String> {
    let all = schema.parameter("allowed")?.replace(r"\,", "\0");
    Some(joined(all.split(','), ",", |label| quote_label(&label.replace('\0', ","))))
}

fn number_type(ty: &Type) -> Option<&'static str> {
    match ty {
        Type::Int8 => Some("tinyint"),
        Type::Float32 => Some("float"),
        _ => standard_number_type(ty),
    }
}

fn text_type(field: &FieldType<'_>, source: &SourceColumn) -> String {
    let (name, length) = source.character_type();
    let max_length = if name == "char" { 255 } else { 16_383 };
    match length {
        _ if field.is_key => format!("{name}({})", length.unwrap_or(MAX_KEY_LENGTH).min(MAX_KEY_LENGTH)),
        Some(length) if length <= max_length => format!("{name}({length})"),
        _ => "longtext".into(),
    }
}

fn bytes_type(field: &FieldType<'_>, source: SourceColumn) -> String {
    match source.length.or(field.is_key.then_some(MAX_KEY_LENGTH)) {
        _ if matches!(source.ty.as_str(), "tinyblob" | "blob" | "mediumblob") && !field.is_key => source.ty,
        Some(length @ ..65_000) => format!("varbinary({length})"),
        _ => "longblob".into(),
    }
}

/// The type for a field whose values need no conversion.
fn plain_type(field: &FieldType<'_>, source: SourceColumn) -> Option<String> {
    if let Some(Logical::Decimal { scale }) = field.schema.logical() {
        return Some(field.decimal_type(scale, MAX_DECIMAL_DIGITS, MAX_DECIMAL_SCALE));
    }
    Some(match (field.logical_name(), field.schema.ty()) {
        ("data.Json", _) => "json".into(),
        ("data.Enum", _) => format!("enum({})", source_labels(field.schema)?),
        ("data.EnumSet", _) => format!("set({})", source_labels(field.schema)?),
        ("time.Year", _) => "year".into(),
        (_, Type::Boolean) => "boolean".into(),
        _ if matches!(source.ty.as_str(), "tinyint" | "mediumint") => source.with_length(&source.ty),
        (_, Type::String) => text_type(field, &source),
        (_, Type::Bytes) => bytes_type(field, source),
        (_, Type::Map(..)) => "json".into(),
        (_, other) => number_type(other)?.into(),
    })
}

impl Types for MySql {
    fn limits(&self, declared: &str) -> Limits {
        let ty = DeclaredType::parse(declared);
        let digits = ty.size().unwrap_or(0);
        let integer = if declared.contains(" unsigned") { Limits::unsigned } else { Limits::signed };
        let text = |length| Limits::Text { length, unit: LengthUnit::CharsetBytes, is_padded: false };
        let blob = |length| Limits::Bytes { length, is_padded: false };
        match ty.name {
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" | "integer" => integer(32),
            "bigint" => integer(64),
            "bit" => Limits::unsigned(ty.size().unwrap_or(1).min(64) as u32),
            "tinytext" => text(0xff),
            "text" => text(0xffff),
            "mediumtext" => text(0xff_ffff),
            "longtext" => text(usize::MAX),
            "binary" | "varbinary" => Limits::Bytes { length: ty.size().unwrap_or(1), is_padded: ty.name == "binary" },
            "tinyblob" => blob(0xff),
            "blob" => blob(0xffff),
            "mediumblob" => blob(0xff_ffff),
            "longblob" => blob(usize::MAX),
            "time" => Limits::Time { digits, has_zone: false },
            // Both move a value with an offset to the session's zone.
            "timestamp" | "datetime" => {
                Limits::Timestamp { digits, has_zone: ty.name == "timestamp", applies_offset: true }
            }
            "year" => Limits::Year,
            "enum" | "set" => Limits::Labels { labels: parse_labels(ty.arguments), is_set: ty.name == "set" },
            "json" => Limits::JsonWithDoubles,
            "vector" => Limits::Vector { is_half: false },
            _ => ty.standard_limits(),
        }
    }

    fn debezium_type(&self, field: &FieldType<'_>) -> Option<String> {
        let source = SourceColumn::of(field.schema);
        Some(match field.kind() {
            Kind::Plain => plain_type(field, source)?,
            Kind::Date => "date".into(),
            Kind::Time(_) => source.with_precision("time"),
            Kind::Timestamp(_) | Kind::Instant(_) => source.with_precision("datetime"),
            // No temporal type keeps an offset.
            Kind::ZonedTime if field.is_strict => "varchar(32)".into(),
            Kind::ZonedTimestamp | Kind::ZonedTime => source.with_precision("timestamp"),
            Kind::Duration => "bigint".into(),
            Kind::Bits => format!("bit({})", field.bit_length()?),
            Kind::VariableDecimal if field.is_strict => "decimal(65,30)".into(),
            Kind::VariableDecimal => "double precision".into(),
            Kind::Point => "point".into(),
            Kind::Geometry => "geometry".into(),
            Kind::Vector => source.with_length("vector"),
            Kind::SparseVector => return None,
        })
    }

    fn confluent_type(&self, field: &FieldType<'_>) -> Option<String> {
        let name = match (field.schema.logical(), field.schema.ty()) {
            (Some(Logical::Decimal { scale }), _) => &format!("decimal(65,{})", scale.clamp(0, MAX_DECIMAL_SCALE)),
            (Some(Logical::Date), _) => "date",
            // A header may bring the microseconds.
            (Some(Logical::Time), _) if field.is_strict => "time(6)",
            (Some(Logical::Timestamp), _) if field.is_strict => "datetime(6)",
            (Some(Logical::Time), _) => "time(3)",
            (Some(Logical::Timestamp), _) => "datetime(3)",
            (_, Type::Boolean) => "tinyint",
            (_, Type::String) if field.is_key => "varchar(256)",
            (_, Type::String) => "text",
            (_, Type::Bytes) => "varbinary(1024)",
            (_, other) => number_type(other)?,
        };
        Some(name.into())
    }

    /// In JSON, items with any other logical type would be bare numbers or bytes.
    fn array_type(&self, items: &FieldType<'_>, _: Option<String>) -> Option<String> {
        let is_plain = items.kind() == Kind::Plain && !matches!(items.schema.ty(), Type::Bytes);
        (is_plain || matches!(items.schema.logical(), Some(Logical::Decimal { .. }))).then(|| "json".into())
    }

    fn type_with(&self, limits: &Limits) -> Option<String> {
        Some(match *limits {
            Limits::Decimal { whole_digits, scale } if whole_digits + scale <= MAX_DECIMAL_DIGITS.into() => {
                format!("decimal({},{scale})", whole_digits + scale)
            }
            Limits::Time { digits, .. } => format!("time({digits})"),
            Limits::Timestamp { digits, has_zone: true, .. } => format!("timestamp({digits})"),
            Limits::Timestamp { digits, .. } => format!("datetime({digits})"),
            Limits::Labels { ref labels, is_set } => {
                format!("{}({})", if is_set { "set" } else { "enum" }, joined(labels, ",", |label| quote_label(label)))
            }
            _ => return None,
        })
    }
}
