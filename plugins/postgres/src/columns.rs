//! From PostgreSQL's types to Debezium's.

use ferrule_plugin_lib::capture::temporal::{self, Temporal};
use ferrule_plugin_lib::capture::{Cell, Column, Kind, Placeholder, Rules, logical, optional};
use ferrule_sdk::prelude::*;

use crate::catalogue::{Attribute, DataType};
use crate::values::{Codec, Shape};

/// Java's `Integer.MAX_VALUE`, which its driver gives as the length of what has none.
const UNLIMITED: u32 = i32::MAX as u32;

pub struct Typing {
    pub intervals_are_text: bool,
    pub times_are_structured: bool,
    pub hstores_are_maps: bool,
    pub includes_unknown: bool,
    pub money_scale: i32,
}

fn named(name: &str, ty: Type) -> Kind {
    Kind::Fixed(logical(name, Schema::new(ty)).into())
}

fn record<const N: usize>(name: &str, doc: &str, fields: [(&str, Schema); N]) -> Kind {
    Kind::Fixed(logical(name, Schema::structure(fields)).with_doc(doc).into())
}

fn structured(name: &str, fields: &str) -> Kind {
    Kind::Fixed(temporal::structured_schema(name, fields).into())
}

/// The rest of its modifier says which fields it has.
fn interval_digits(modifier: i32) -> u8 {
    u8::try_from(modifier & 0xffff).unwrap_or(6)
}

/// A decimal, with all the digits of its column's scale.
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

/// The scale has 11 bits, and a sign.
fn precision_and_scale(modifier: i32) -> Option<(u32, i32)> {
    (modifier >= 4).then(|| ((modifier - 4) as u32 >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024))
}

/// Through its domains.
fn base(data_type: &DataType, modifier: i32) -> (&DataType, i32) {
    data_type.base.as_ref().map_or((data_type, modifier), |(inner, own)| base(inner, modifier.max(*own)))
}

impl Typing {
    /// `None` if the type is unknown.
    fn scalar(&self, data_type: &DataType, modifier: i32, money_scale: usize) -> Option<(Kind, Codec)> {
        if let Some(labels) = &data_type.labels {
            return Some((Kind::Enum(labels.join(",")), Codec::Text));
        }
        let (digits, double) = (u8::try_from(modifier).unwrap_or(6), || Schema::new(Type::Float64));
        let text = |name| (named(name, Type::String), Codec::Text);
        let shape = |shape| (Kind::Geometry, Codec::Shape(shape));
        Some(match data_type.name.as_str() {
            "bool" => (Kind::Boolean, Codec::Boolean),
            "int2" => (Kind::Int16, Codec::Integer),
            "int4" => (Kind::Int32, Codec::Integer),
            "int8" | "oid" => (Kind::Int64, Codec::Integer),
            "float4" => (Kind::Float32, Codec::Float32),
            "float8" => (Kind::Float64, Codec::Float64),
            "numeric" => match precision_and_scale(modifier) {
                Some((precision, scale)) => (Kind::Decimal { precision: Some(precision), scale }, Codec::Decimal),
                None => (Kind::VariableDecimal, Codec::Decimal),
            },
            "money" => (Kind::Decimal { precision: None, scale: self.money_scale }, Codec::Money(money_scale)),
            "text" | "varchar" | "bpchar" | "char" | "name" | "citext" | "inet" | "cidr" | "macaddr" | "macaddr8"
            | "int4range" | "int8range" | "numrange" | "tsrange" | "tstzrange" | "daterange" | "isbn" | "isbn13" => {
                (Kind::Text, Codec::Text)
            }
            "json" | "jsonb" => (Kind::Json, Codec::Text),
            "uuid" => (named("data.Uuid", Type::String), Codec::Uuid),
            "xml" => text("data.Xml"),
            "ltree" => text("data.Ltree"),
            "tsvector" => text("data.Tsvector"),
            "bytea" => (Kind::Bytes, Codec::Bytes),
            "bit" | "varbit" if modifier == 1 => (Kind::Boolean, Codec::Boolean),
            "bit" | "varbit" => (Kind::Bits(modifier.try_into().unwrap_or(UNLIMITED)), Codec::Bits),
            "date" => (Kind::Temporal(Temporal::Date), Codec::Moment),
            "time" if self.times_are_structured => {
                (structured("Time", "hour minute second nanos precision"), Codec::TimeParts { digits, has_zone: false })
            }
            "timetz" if self.times_are_structured => (
                structured("ZonedTime", "hour minute second nanos offsetSeconds precision"),
                Codec::TimeParts { digits, has_zone: true },
            ),
            "interval" if self.times_are_structured => (
                structured("Duration", "years months days hours minutes seconds nanos precision"),
                Codec::IntervalParts(interval_digits(modifier)),
            ),
            "time" => (Kind::Temporal(Temporal::Time(digits)), Codec::Time),
            "timestamp" => (Kind::Temporal(Temporal::Local(digits)), Codec::Moment),
            "timestamptz" => (Kind::Temporal(Temporal::Instant(digits)), Codec::Moment),
            "timetz" => (named("time.ZonedTime", Type::String), Codec::ZonedTime),
            "interval" if self.intervals_are_text => (named("time.Interval", Type::String), Codec::IntervalText),
            "interval" => (named("time.MicroDuration", Type::Int64), Codec::Interval),
            "hstore" if self.hstores_are_maps => (
                Kind::Fixed(
                    Schema::new(Type::Map(Schema::new(Type::String).into(), optional(Type::String).into())).into(),
                ),
                Codec::HstoreMap,
            ),
            "hstore" => (Kind::Json, Codec::HstoreJson),
            "point" => (Kind::Point, Codec::Shape(Shape::Point)),
            "box" => shape(Shape::Box),
            "lseg" => shape(Shape::Segment),
            "path" => shape(Shape::Path),
            "polygon" => shape(Shape::Polygon),
            "geometry" => shape(Shape::Spatial),
            "geography" => (Kind::Geography, Codec::Shape(Shape::Spatial)),
            "line" => (
                record("data.geometry.Line", "Geometry (LINE)", ["a", "b", "c"].map(|name| (name, double()))),
                Codec::Shape(Shape::Line),
            ),
            "circle" => {
                let fields =
                    [("x", double()), ("y", double()), ("wkb", optional(Type::Bytes)), ("srid", optional(Type::Int32))];
                let center = logical("data.geometry.Point", Schema::structure(fields)).with_doc("Geometry (POINT)");
                (
                    record("data.geometry.Circle", "Geometry (CIRCLE)", [("center", center), ("radius", double())]),
                    Codec::Shape(Shape::Circle),
                )
            }
            "vector" => (named("data.DoubleVector", Type::Array(double().into())), Codec::Vector),
            "halfvec" => (Kind::FloatVector, Codec::HalfVector),
            "sparsevec" => {
                let vector = Schema::new(Type::Map(Schema::new(Type::Int16).into(), double().into()));
                (
                    record(
                        "data.SparseDoubleVector",
                        "Sparse double vector",
                        [("dimensions", Schema::new(Type::Int16)), ("vector", vector)],
                    ),
                    Codec::SparseVector,
                )
            }
            _ => return None,
        })
    }

    fn known(&self, attribute: &Attribute, money_scale: usize) -> Option<(Kind, Codec)> {
        let (data_type, modifier) = base(&attribute.data_type, attribute.modifier);
        let Some(item) = &data_type.item else { return self.scalar(data_type, modifier, money_scale) };
        match self.scalar(item, modifier, money_scale)? {
            (
                _,
                Codec::Money(_)
                | Codec::Interval
                | Codec::IntervalText
                | Codec::IntervalParts(_)
                | Codec::Shape(_)
                | Codec::Bits,
            ) => None,
            (kind, codec) => {
                let has_nulls = item.labels.is_none() || attribute.has_null_items;
                Some((Kind::Array { item: kind.into(), has_nulls }, Codec::Array(codec.into())))
            }
        }
    }

    pub fn knows(&self, attribute: &Attribute) -> bool {
        self.known(attribute, 0).is_some()
    }

    /// An unknown type is its text, in binary.
    pub fn column(&self, attribute: &Attribute, money_scale: usize) -> (Column, Codec) {
        let (kind, codec) = self.known(attribute, money_scale).unwrap_or((Kind::Bytes, Codec::Unknown));
        let default = match attribute.default.as_deref().map(literal) {
            _ if matches!(codec, Codec::Array(_) | Codec::Bytes | Codec::Unknown) => Cell::Null,
            None | Some(Literal::Null) => Cell::Null,
            Some(Literal::Text(text)) => codec.cell(&text).map_or(Cell::Null, Cell::into_owned),
            Some(Literal::Computed) if codec == Codec::Uuid => {
                Cell::Text("00000000-0000-0000-0000-000000000000".into())
            }
            Some(Literal::Computed) if kind == Kind::Json && codec == Codec::Text => Cell::Text("{}".into()),
            Some(Literal::Computed) => zero(&codec),
        };
        let (type_name, length, scale) = declaration(attribute);
        let (name, default) = (attribute.name.clone(), padded(&kind, default));
        (
            Column {
                name,
                kind,
                is_optional: !attribute.is_required,
                default,
                comment: None,
                type_name,
                length: Some(length),
                scale,
            },
            codec,
        )
    }
}

/// The name, length and scale that Java's driver reports.
fn declaration(attribute: &Attribute) -> (String, u32, Option<u32>) {
    let (data_type, modifier) = base(&attribute.data_type, attribute.modifier);
    let digits = u32::try_from(modifier).unwrap_or(6);
    let with_fraction = |length: u32| (length + digits + digits.min(1), digits);
    let (length, scale) = match data_type.item.as_deref().unwrap_or(data_type).name.as_str() {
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
    (name.to_ascii_uppercase(), length, (length > 0).then_some(scale))
}

#[derive(Debug, PartialEq)]
enum Literal {
    Null,
    Text(String),
    Computed,
}

/// Of a default, as the server prints it.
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

/// What Debezium puts in a required field whose value it does not have: the default, or else a zero.
pub fn filler(rules: &Rules, column: &Column, codec: &Codec) -> Cell<'static> {
    let unpadded = if let Kind::Temporal(Temporal::Instant(_)) = column.kind {
        &Kind::Temporal(Temporal::Instant(0))
    } else {
        &column.kind
    };
    let filler =
        rules.packed(&column.kind, &column.default).or_else(|| rules.packed(unpadded, &padded(unpadded, zero(codec))));
    filler.filter(|_| !column.is_optional).unwrap_or(Cell::Null)
}

fn zero(codec: &Codec) -> Cell<'static> {
    let text = match codec {
        Codec::Moment => return Cell::DateTime(temporal::EPOCH),
        Codec::Shape(shape) => return shape.zero(),
        Codec::Boolean | Codec::Integer | Codec::Float32 | Codec::Float64 | Codec::Decimal | Codec::Money(_) => "0",
        Codec::Text | Codec::Uuid | Codec::Unknown | Codec::Bits | Codec::HstoreJson | Codec::HstoreMap => "",
        Codec::Bytes => "\\x",
        Codec::Time | Codec::ZonedTime | Codec::TimeParts { .. } => "00:00:00",
        Codec::Interval | Codec::IntervalText | Codec::IntervalParts(_) => "PT0S",
        Codec::Vector | Codec::HalfVector => "[]",
        Codec::SparseVector => "{}/0",
        Codec::Array(_) => "{}",
    };
    codec.cell(text).map_or(Cell::Null, Cell::into_owned)
}

/// `None` if the type has no room for one.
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
