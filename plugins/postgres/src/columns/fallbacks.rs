//! The values that are sent where a row has none: the column's default, a zero, or the placeholder.

use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, Column, InitialValue, Kind, Rules, temporal};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::prelude::*;

use super::definition::{Attribute, Filling};
use crate::values::Codec;

/// Returns null if the column has no default. As in Debezium, one that the server computes is a zero.
pub fn default(attribute: &Attribute, kind: &Kind, codec: &Codec) -> Cell<'static> {
    let default = match attribute.default.as_deref().map(literal) {
        _ if matches!(codec, Codec::Array(_) | Codec::Bytes | Codec::Unknown) => Cell::Null,
        None | Some(Literal::Null) => Cell::Null,
        Some(Literal::Text(text)) => codec.cell(&text).map_or(Cell::Null, Cell::into_owned),
        Some(Literal::Computed) if *codec == Codec::Uuid => Cell::Text("00000000-0000-0000-0000-000000000000".into()),
        Some(Literal::Computed) if *kind == Kind::Json && *codec == Codec::Text => Cell::Text("{}".into()),
        Some(Literal::Computed) => zero(codec),
    };
    padded(kind, default)
}

pub fn initial_value(attribute: &Attribute, kind: &Kind, codec: &Codec) -> Option<InitialValue> {
    let value = match attribute.filling.as_ref()? {
        Filling::Null => Literal::Null,
        Filling::Text(text) => Literal::Text(text.clone()),
        Filling::Default => attribute.default.as_deref().map_or(Literal::Computed, literal),
        Filling::Computed => Literal::Computed,
    };
    let cell = match value {
        Literal::Null => Some(Cell::Null),
        Literal::Text(text) => codec.cell(&text).ok().map(|cell| padded(kind, cell.into_owned())),
        Literal::Computed => None,
    };
    Some(cell.map_or(InitialValue::Unknown, InitialValue::Known))
}

/// Pads a decimal to its column's scale.
fn padded(kind: &Kind, cell: Cell<'static>) -> Cell<'static> {
    match (kind, &cell) {
        (Kind::Decimal { scale: scale @ 1.., .. }, Cell::Decimal(text))
            if text.ends_with(|last: char| last.is_ascii_digit()) =>
        {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            Cell::Decimal(format!("{whole}.{fraction:0<0$}", *scale as usize).into())
        }
        _ => cell,
    }
}

#[derive(Debug, PartialEq)]
enum Literal {
    Null,
    Text(String),
    Computed,
}

/// Parses a default, as the server prints it.
fn literal(expression: &str) -> Literal {
    let is_only_casts = |rest: &str| {
        let rest = rest.trim_start_matches(')');
        rest.is_empty() || (rest.starts_with("::") && !rest.contains(['\'', '+', '-', '*', '/', '|']))
    };
    let start = expression.trim_start_matches('(');
    let (value, rest) = match start.strip_prefix('\'').and_then(|quoted| quoted.rsplit_once('\'')) {
        Some((text, rest)) if !text.replace("''", "").contains('\'') => (Literal::Text(text.replace("''", "'")), rest),
        _ => match start.split_at(start.find([')', ':']).unwrap_or(start.len())) {
            ("NULL", rest) => (Literal::Null, rest),
            (word, rest) if matches!(word, "true" | "false") || word.parse::<f64>().is_ok() => {
                (Literal::Text(word.into()), rest)
            }
            _ => return Literal::Computed,
        },
    };
    if is_only_casts(rest) { value } else { Literal::Computed }
}

/// An optional field gets null. A required one gets what Debezium sends: the default, or else a zero.
pub fn unlogged_value(rules: &Rules, column: &Column, codec: &Codec) -> Cell<'static> {
    let unpadded = if let Kind::Temporal(Temporal::Instant(_)) = column.kind {
        &Kind::Temporal(Temporal::Instant(0))
    } else {
        &column.kind
    };
    let value =
        rules.packed(&column.kind, &column.default).or_else(|| rules.packed(unpadded, &padded(unpadded, zero(codec))));
    value.filter(|_| !column.is_optional).unwrap_or(Cell::Null)
}

fn zero(codec: &Codec) -> Cell<'static> {
    let text = match codec {
        Codec::DateTime => return Cell::DateTime(temporal::EPOCH),
        Codec::Shape(shape) => return shape.zero(),
        Codec::Boolean | Codec::Integer | Codec::Float32 | Codec::Float64 | Codec::Decimal | Codec::Money(_) => "0",
        Codec::Text | Codec::Uuid | Codec::Unknown | Codec::Bits | Codec::HstoreJson | Codec::HstoreMap => "",
        Codec::Bytes => "\\x",
        Codec::Time | Codec::ZonedTime | Codec::OffsetTime | Codec::TimeParts { .. } => "00:00:00",
        Codec::Interval | Codec::IntervalText | Codec::IntervalParts(_) => "PT0S",
        Codec::Vector | Codec::HalfVector => "[]",
        Codec::SparseVector => "{}/0",
        Codec::Array(_) => "{}",
    };
    codec.cell(text).map_or(Cell::Null, Cell::into_owned)
}

/// Returns `None` if the type cannot hold the placeholder.
pub fn placeholder(rules: &Rules, kind: &Kind, codec: &Codec, placeholder: &Placeholder) -> Option<Cell<'static>> {
    let Placeholder { text, bytes, uuid, .. } = placeholder;
    let each_byte = |cell: fn(u8) -> Cell<'static>| Some(Cell::Array(bytes.iter().copied().map(cell).collect()));
    match (kind, codec) {
        (_, Codec::Text) => Some(Cell::Text(text.clone().into())),
        (Kind::Bytes, _) if matches!(rules.schema(kind).ty(), Type::String) => {
            rules.packed(&Kind::Text, &Cell::Text(text.into()))
        }
        (_, Codec::Bytes | Codec::Unknown) => Some(Cell::Bytes(bytes.clone().into())),
        (_, Codec::HstoreJson | Codec::HstoreMap) => {
            let quoted = json!(text);
            codec.cell(&format!("{quoted}=>{quoted}")).ok().map(Cell::into_owned)
        }
        (Kind::Array { item, .. }, Codec::Array(codec)) => match (&**item, &**codec) {
            (_, Codec::Uuid) => Some(Cell::Array(vec![Cell::Text(uuid.clone().into())])),
            (_, Codec::Integer) => each_byte(|byte| Cell::Int(byte.into())),
            (_, Codec::Float32 | Codec::Float64) => each_byte(|byte| Cell::Float(byte.into())),
            (Kind::Temporal(Temporal::Date), _) => each_byte(|byte| {
                Cell::DateTime(temporal::EPOCH + jiff::SignedDuration::from_hours(24 * i64::from(byte)))
            }),
            (item, codec) => Some(Cell::Array(vec![self::placeholder(rules, item, codec, placeholder)?])),
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_constant_is_taken_for_one() {
        for (expression, value) in
            [("'it''s'::text", "it's"), ("'-5'::integer", "-5"), ("(1.5)::numeric(4,1)", "1.5"), ("true", "true")]
        {
            assert_eq!(literal(expression), Literal::Text(value.into()));
        }
        for expression in
            ["now()", "('a'::text || 'b'::text)", "(1 + 2)", "nextval('s'::regclass)", "('1'::integer + 2)"]
        {
            assert_eq!(literal(expression), Literal::Computed, "{expression}");
        }
        assert_eq!(literal("NULL::character varying"), Literal::Null);
    }
}
