//! Maps PostgreSQL's types to Debezium's.

mod declaration;
pub mod definition;
pub mod fallbacks;

use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, Column, Kind, temporal};
use ferrule_lib_events::{logical, optional};
use ferrule_sdk::prelude::*;

use self::definition::{Attribute, DataType};
use crate::values::{Codec, Shape};

/// Java's `Integer.MAX_VALUE`, which its driver gives as the length of what has none.
pub const UNLIMITED: u32 = i32::MAX as u32;

/// What becomes of a column whose type Debezium does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownTypes {
    Text,
    Bytes,
    /// The column is left out, unless it is in the primary key.
    LeftOut,
}

pub struct TypeMapping {
    /// Where Debezium's form loses part of a value, another is used.
    pub is_exact: bool,
    pub intervals_are_text: bool,
    pub times_are_structured: bool,
    pub hstores_are_maps: bool,
    pub unknown: UnknownTypes,
    pub money_scale: Option<i32>,
}

fn named(name: &str, ty: Type) -> Kind {
    Kind::Fixed(logical(name, Schema::new(ty)).into())
}

fn named_struct<const N: usize>(name: &str, doc: &str, fields: [(&str, Schema); N]) -> Kind {
    Kind::Fixed(logical(name, Schema::structure(fields)).with_doc(doc).into())
}

fn structured(name: &str, fields: &str) -> Kind {
    Kind::Fixed(temporal::structured_schema(name, fields).into())
}

/// The rest of an interval's modifier says which fields it has.
fn interval_digits(modifier: i32) -> u8 {
    u8::try_from(modifier & 0xffff).unwrap_or(6)
}

/// The scale has 11 bits, and a sign.
pub fn precision_and_scale(modifier: i32) -> Option<(u32, i32)> {
    (modifier >= 4).then(|| ((modifier - 4) as u32 >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024))
}

/// Resolves a domain, however deeply it is nested.
pub fn base_type(data_type: &DataType, modifier: i32) -> (&DataType, i32) {
    data_type.base.as_ref().map_or((data_type, modifier), |(inner, own)| base_type(inner, modifier.max(*own)))
}

impl TypeMapping {
    /// Returns `None` if the type is unknown.
    fn scalar(&self, data_type: &DataType, modifier: i32, money_scale: usize) -> Option<(Kind, Codec)> {
        if let Some(labels) = &data_type.labels {
            let labels = Vec::from_iter(labels.iter().map(|label| label.replace(',', r"\,")));
            return Some((Kind::Enum(labels.join(",")), Codec::Text));
        }

        let text = |name| (named(name, Type::String), Codec::Text);

        Some(match data_type.standard_name() {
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
            "money" => {
                let scale = self.money_scale.unwrap_or(if self.is_exact { money_scale.max(2) as i32 } else { 2 });
                (Kind::Decimal { precision: None, scale }, Codec::Money(money_scale))
            }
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
            // Bytes would not tell how many bits a value has.
            "varbit" if self.is_exact => (Kind::Text, Codec::Text),
            "bit" if self.is_exact && modifier < 0 => (Kind::Text, Codec::Text),
            "bit" | "varbit" if modifier == 1 => (Kind::Boolean, Codec::Boolean),
            "bit" | "varbit" => (Kind::Bits(modifier.try_into().unwrap_or(UNLIMITED)), Codec::Bits),
            "hstore" if self.hstores_are_maps => (
                Kind::Fixed(
                    Schema::new(Type::Map(Schema::new(Type::String).into(), optional(Type::String).into())).into(),
                ),
                Codec::HstoreMap,
            ),
            "hstore" => (Kind::Json, Codec::HstoreJson),
            name => return self.temporal(name, modifier).or_else(|| geometric(name)).or_else(|| vector(name)),
        })
    }

    fn temporal(&self, name: &str, modifier: i32) -> Option<(Kind, Codec)> {
        let digits = u8::try_from(modifier).unwrap_or(6);
        Some(match name {
            "date" => (Kind::Temporal(Temporal::Date), Codec::DateTime),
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
            "timestamp" => (Kind::Temporal(Temporal::Local(digits)), Codec::DateTime),
            "timestamptz" => (Kind::Temporal(Temporal::Instant(digits)), Codec::DateTime),
            "timetz" if self.is_exact => (named("time.ZonedTime", Type::String), Codec::OffsetTime),
            "timetz" => (named("time.ZonedTime", Type::String), Codec::ZonedTime),
            "interval" if self.intervals_are_text => (named("time.Interval", Type::String), Codec::IntervalText),
            "interval" => (named("time.MicroDuration", Type::Int64), Codec::Interval),
            _ => return None,
        })
    }

    fn known(&self, attribute: &Attribute, money_scale: usize) -> Option<(Kind, Codec)> {
        let (data_type, modifier) = base_type(&attribute.data_type, attribute.modifier);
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
            _ if self.is_exact && attribute.dimensions > 1 => Some((Kind::Text, Codec::Text)),
            (kind, codec) => {
                let has_nulls = item.labels.is_none() || attribute.has_null_items;
                Some((Kind::Array { item: kind.into(), has_nulls }, Codec::Array(codec.into())))
            }
        }
    }

    pub fn knows(&self, attribute: &Attribute) -> bool {
        self.known(attribute, 0).is_some()
    }

    /// `is_text` says that the config asks for the server's text.
    pub fn column(&self, attribute: &Attribute, money_scale: usize, is_text: bool) -> (Column, Codec) {
        let known = self.known(attribute, money_scale).filter(|_| !is_text);
        let default = known.as_ref().map_or(Cell::Null, |(kind, codec)| fallbacks::default(attribute, kind, codec));
        let (kind, codec) = known.unwrap_or(if is_text || self.unknown == UnknownTypes::Text {
            (Kind::Text, Codec::Text)
        } else {
            (Kind::Bytes, Codec::Unknown)
        });
        let standard_type = DataType { name: attribute.data_type.name.clone(), ..DataType::default() };
        let shadows_standard_type = self.scalar(&standard_type, -1, 0).is_some();
        let (type_name, length, scale) = declaration::describe(attribute, shadows_standard_type);
        let column = Column {
            name: attribute.name.clone(),
            former_names: Vec::new(),
            initial_value: fallbacks::initial_value(attribute, &kind, &codec),
            kind,
            is_optional: !attribute.is_required,
            default,
            comment: attribute.comment.clone(),
            type_name,
            // The declared length is not that of the text.
            length: Some(if is_text { UNLIMITED } else { length }),
            scale,
        };
        (column, codec)
    }
}

fn double() -> Schema {
    Schema::new(Type::Float64)
}

fn geometric(name: &str) -> Option<(Kind, Codec)> {
    let (kind, shape) = match name {
        "point" => (Kind::Point, Shape::Point),
        "box" => (Kind::Geometry, Shape::Box),
        "lseg" => (Kind::Geometry, Shape::Segment),
        "path" => (Kind::Geometry, Shape::Path),
        "polygon" => (Kind::Geometry, Shape::Polygon),
        "geometry" => (Kind::Geometry, Shape::Spatial),
        "geography" => (Kind::Geography, Shape::Spatial),
        "line" => {
            let fields = ["a", "b", "c"].map(|name| (name, double()));
            (named_struct("data.geometry.Line", "Geometry (LINE)", fields), Shape::Line)
        }
        "circle" => {
            let point =
                [("x", double()), ("y", double()), ("wkb", optional(Type::Bytes)), ("srid", optional(Type::Int32))];
            let center = logical("data.geometry.Point", Schema::structure(point)).with_doc("Geometry (POINT)");
            let fields = [("center", center), ("radius", double())];
            (named_struct("data.geometry.Circle", "Geometry (CIRCLE)", fields), Shape::Circle)
        }
        _ => return None,
    };
    Some((kind, Codec::Shape(shape)))
}

/// Maps the types of pgvector.
fn vector(name: &str) -> Option<(Kind, Codec)> {
    Some(match name {
        "vector" => (named("data.DoubleVector", Type::Array(double().into())), Codec::Vector),
        "halfvec" => (Kind::FloatVector, Codec::HalfVector),
        "sparsevec" => {
            let vector = Schema::new(Type::Map(Schema::new(Type::Int16).into(), double().into()));
            let fields = [("dimensions", Schema::new(Type::Int16)), ("vector", vector)];
            (named_struct("data.SparseDoubleVector", "Sparse double vector", fields), Codec::SparseVector)
        }
        _ => return None,
    })
}
