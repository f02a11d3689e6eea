//! What `column.propagate.source.type` says of a column.

use super::definition::Attribute;
use super::{UNLIMITED, base_type, precision_and_scale};

/// Returns the type name, length and scale that Java's driver reports.
pub fn describe(attribute: &Attribute, shadows_standard_type: bool) -> (String, u32, Option<u32>) {
    let (data_type, modifier) = base_type(&attribute.data_type, attribute.modifier);
    let digits = u32::try_from(modifier).unwrap_or(6);
    let with_fraction = |length: u32| (length + digits + digits.min(1), digits);
    let (length, scale) = match data_type.item.as_deref().unwrap_or(data_type).standard_name() {
        "bool" | "char" => (1, 0),
        "int2" => (5, 0),
        "int4" | "oid" => (10, 0),
        "int8" => (19, 0),
        "float4" => (8, 8),
        "float8" => (17, 17),
        "numeric" if modifier < 0 && data_type.item.is_some() => (131_089, 0),
        "numeric" => {
            precision_and_scale(modifier).map_or((0, 0), |(precision, scale)| (precision, scale.max(0) as u32))
        }
        "varchar" | "bpchar" if modifier >= 4 => (modifier as u32 - 4, 0),
        "bit" | "varbit" | "vector" | "halfvec" | "sparsevec" if modifier >= 0 => (modifier as u32, 0),
        "date" => (13, 0),
        "time" => with_fraction(8),
        "timetz" => with_fraction(14),
        "timestamp" => with_fraction(22),
        "timestamptz" => with_fraction(28),
        "interval" => (49, 6),
        _ => (UNLIMITED, 0),
    };
    let is_serial = attribute.default.as_ref().is_some_and(|default| default.contains("nextval("));
    let name = match attribute.data_type.name.as_str() {
        "int2" if is_serial => "smallserial",
        "int4" if is_serial => "serial",
        "int8" if is_serial => "bigserial",
        name => name,
    };
    let name = match &attribute.data_type.schema {
        Some(schema) if shadows_standard_type => format!("{schema}.{}", attribute.data_type.name),
        _ => name.into(),
    };
    (name.to_ascii_uppercase(), length, (length > 0).then_some(scale))
}
