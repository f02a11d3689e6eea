//! What the dialects share in reading and choosing the names of types.

use ferrule_sdk::prelude::*;

use crate::model::{Flavour, Kind, LengthUnit, Limits, logical_name};

/// A type as SQL writes it, such as `decimal(10,2) unsigned`.
pub struct DeclaredType<'a> {
    /// The first word.
    pub name: &'a str,
    /// What is between the parentheses.
    pub arguments: &'a str,
    text: &'a str,
}

impl<'a> DeclaredType<'a> {
    pub fn parse(text: &'a str) -> Self {
        let arguments = text.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |pair| pair.0);
        Self { name: text.split(['(', ' ']).next().unwrap_or_default(), arguments, text }
    }

    fn argument(&self, index: usize) -> Option<i64> {
        self.arguments.split(',').nth(index)?.trim().parse().ok()
    }

    /// The first argument: a length, or the digits of a second.
    pub fn size(&self) -> Option<usize> {
        self.argument(0).map(|size| size as usize)
    }

    /// The limits of the standard's types for fractions, characters and dates. Any other is left to the server.
    pub fn standard_limits(&self) -> Limits {
        let length = self.size().unwrap_or(usize::MAX);
        match self.name {
            "numeric" | "decimal" => self.argument(0).map_or(Limits::AnyDecimal, |precision| {
                let scale = self.argument(1).unwrap_or(0);
                Limits::Decimal { whole_digits: precision - scale, scale }
            }),
            "real" | "float" | "double" => Limits::Float { is_single: self.name != "double", scale: self.argument(1) },
            "varchar" | "char" | "character" => {
                let is_padded = self.name != "varchar" && !self.text.contains("varying");
                Limits::Text { length, unit: LengthUnit::Characters, is_padded }
            }
            "date" => Limits::Date,
            _ => Limits::CheckedByServer,
        }
    }
}

/// What Debezium's `column.propagate.source.type` says about the column that a field came from.
pub struct SourceColumn {
    /// The type in lower case. It is empty if the source does not say.
    pub ty: String,
    pub length: Option<u32>,
    scale: Option<u32>,
}

impl SourceColumn {
    pub fn of(schema: &Schema) -> Self {
        let get = |name: &str| schema.parameter(&format!("__debezium.source.column.{name}"));
        let number = |name| get(name)?.parse().ok();
        Self {
            ty: get("type").unwrap_or_default().to_ascii_lowercase(),
            length: number("length").filter(|length| *length > 0),
            scale: number("scale"),
        }
    }

    /// Adds the source's length to a type, if it has one.
    pub fn with_length(&self, name: &str) -> String {
        self.length.map_or(name.into(), |length| format!("{name}({length})"))
    }

    /// Adds the source's digits of a second to a type.
    pub fn with_precision(&self, name: &str) -> String {
        let digits = self.scale.or(self.length).filter(|digits| (1..=6).contains(digits)).unwrap_or(6);
        format!("{name}({digits})")
    }

    /// Returns `char` or `varchar`, and the length if there is a limit.
    pub fn character_type(&self) -> (&'static str, Option<u32>) {
        match self.ty.as_str() {
            "char" | "character" | "bpchar" | "nchar" => ("char", self.length.or(Some(1))),
            "varchar" | "varchar2" | "character varying" | "nvarchar" | "nvarchar2" => ("varchar", self.length),
            _ => ("varchar", None),
        }
    }
}

/// All that decides the type of a field's column.
#[derive(Clone, Copy)]
pub struct FieldType<'a> {
    pub schema: &'a Schema,
    pub flavour: Flavour,
    pub is_key: bool,
    pub is_strict: bool,
    /// The schema in which the database has its geometry types.
    pub spatial_schema: &'a str,
}

impl FieldType<'_> {
    pub fn kind(&self) -> Kind {
        Kind::of(self.schema, self.flavour)
    }

    pub fn logical_name(&self) -> &str {
        logical_name(self.schema, self.flavour)
    }

    pub fn bit_length(&self) -> Option<i32> {
        self.schema.parameter("length")?.parse().ok()
    }

    /// The type for Connect's `Decimal` of this scale, within the database's limits.
    pub fn decimal_type(&self, scale: i32, max_digits: i32, max_scale: i32) -> String {
        let precision = self.schema.parameter("connect.decimal.precision").and_then(|text| text.parse::<i32>().ok());
        // In a PostgreSQL source, the scale may be negative or above the precision.
        let whole_digits = precision.filter(|digits| *digits > 0).unwrap_or(38).saturating_sub(scale).max(0);
        let scale = scale.clamp(0, max_scale);
        format!("decimal({},{scale})", whole_digits.saturating_add(scale).clamp(1, max_digits))
    }
}

pub fn standard_number_type(ty: &Type) -> Option<&'static str> {
    Some(match ty {
        Type::Boolean => "boolean",
        Type::Int8 | Type::Int16 => "smallint",
        Type::Int32 => "integer",
        Type::Int64 => "bigint",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        _ => return None,
    })
}
