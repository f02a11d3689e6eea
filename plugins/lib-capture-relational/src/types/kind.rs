//! What a column holds, and how the handling modes turn that into Connect's types.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::{logical, optional, put, put_struct};
use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::cell::{Cell, CellError, WRONG_TYPE};
use super::fast_path::{self, Encoding};
use super::temporal::{self, Temporal, TimeMode};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    /// A cell holds the same bits as a signed number.
    UInt64,
    Year,
    Float32,
    Float64,
    Decimal {
        precision: Option<u32>,
        scale: i32,
    },
    /// Each value has its own scale.
    VariableDecimal,
    Text,
    Json,
    /// The labels are joined by commas.
    Enum(String),
    /// The labels are joined by commas.
    Set(String),
    Bytes,
    /// This many bits. A cell is an integer, or little-endian bytes.
    Bits(u32),
    Temporal(Temporal),
    Geometry,
    /// A cell must be [`Cell::Packed`].
    Geography,
    Point,
    FloatVector,
    Array {
        item: Box<Kind>,
        has_nulls: bool,
    },
    /// A type that no handling mode changes. A cell is text, or [`Cell::Packed`].
    Fixed(SchemaRef),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DecimalMode {
    Precise,
    String,
    Double,
}

/// The config's `decimal.handling.mode`, `binary.handling.mode` and `time.precision.mode`.
#[derive(Clone, Copy)]
pub struct Modes {
    decimal: DecimalMode,
    /// How bytes become text. With `None` they are sent as they are.
    binary: Option<fn(&[u8]) -> String>,
    time: TimeMode,
    /// Whether 1.50 stays 1.50 in a column with no fixed scale.
    keeps_scale: bool,
    /// Of Debezium's connectors, only PostgreSQL's pads the fraction of an instant that is a column's default.
    pads_default_instants: bool,
}

impl Modes {
    pub fn read(config: &Config, connector: &str) -> Self {
        let decimal = match config.chosen("decimal.handling.mode").as_str() {
            "string" => DecimalMode::String,
            "double" => DecimalMode::Double,
            _ => DecimalMode::Precise,
        };
        let binary: Option<fn(&[u8]) -> String> = match config.chosen("binary.handling.mode").as_str() {
            "base64" => Some(|bytes| BASE64_STANDARD.encode(bytes)),
            "base64-url-safe" => Some(|bytes| BASE64_URL_SAFE.encode(bytes)),
            "hex" => Some(|bytes| hex::encode(bytes)),
            _ => None,
        };
        let is_postgres = connector == "postgresql";
        let time = TimeMode::named(&config.chosen("time.precision.mode"), is_postgres);
        Self { decimal, binary, time, keeps_scale: config.is_strict(), pads_default_instants: is_postgres }
    }

    /// Numbers that are equal must make equal keys.
    pub fn for_keys(self) -> Self {
        Self { keeps_scale: false, ..self }
    }
}

impl Kind {
    pub(crate) fn schema(&self, modes: Modes) -> Schema {
        let named = |name, ty| logical(name, Schema::new(ty));
        let decimal = |precision: Option<u32>, scale| {
            let schema = Schema::of(Logical::Decimal { scale });
            match precision {
                Some(digits) => schema.with_parameter("connect.decimal.precision", digits.to_string()),
                None => schema,
            }
        };
        match self {
            Self::Boolean => Schema::new(Type::Boolean),
            Self::Int8 => Schema::new(Type::Int8),
            Self::Int16 => Schema::new(Type::Int16),
            Self::Int32 => Schema::new(Type::Int32),
            Self::Int64 => Schema::new(Type::Int64),
            Self::UInt64 => decimal(Some(20), 0),
            Self::Year => named("time.Year", Type::Int32),
            Self::Float32 => Schema::new(Type::Float32),
            Self::Float64 => Schema::new(Type::Float64),
            Self::Decimal { .. } | Self::VariableDecimal if modes.decimal == DecimalMode::String => {
                Schema::new(Type::String)
            }
            Self::Decimal { .. } | Self::VariableDecimal if modes.decimal == DecimalMode::Double => {
                Schema::new(Type::Float64)
            }
            Self::Decimal { precision, scale } => decimal(*precision, *scale),
            Self::VariableDecimal => {
                let fields = [("scale", Schema::new(Type::Int32)), ("value", Schema::new(Type::Bytes))];
                logical("data.VariableScaleDecimal", Schema::structure(fields)).with_doc("Variable scaled decimal")
            }
            Self::Array { item, has_nulls: true } => Schema::new(Type::Array(item.schema(modes).optional().into())),
            Self::Array { item, .. } => Schema::new(Type::Array(item.schema(modes).into())),
            Self::Fixed(schema) => Schema::clone(schema),
            Self::Text => Schema::new(Type::String),
            Self::Json => named("data.Json", Type::String),
            Self::Enum(labels) => named("data.Enum", Type::String).with_parameter("allowed", labels),
            Self::Set(labels) => named("data.EnumSet", Type::String).with_parameter("allowed", labels),
            Self::Bytes => Schema::new(if modes.binary.is_some() { Type::String } else { Type::Bytes }),
            Self::Bits(length) => named("data.Bits", Type::Bytes).with_parameter("length", length.to_string()),
            Self::Temporal(temporal) => temporal.schema(modes.time),
            Self::Geometry => spatial_schema("Geometry"),
            Self::Geography => spatial_schema("Geography"),
            Self::Point => {
                let [x, y] = ["x", "y"].map(|axis| (axis, Schema::new(Type::Float64)));
                let fields = [x, y, ("wkb", optional(Type::Bytes)), ("srid", optional(Type::Int32))];
                logical("data.geometry.Point", Schema::structure(fields)).with_doc("Geometry (POINT)")
            }
            Self::FloatVector => named("data.FloatVector", Type::Array(Schema::new(Type::Float32).into())),
        }
    }

    /// The setting under which this type holds values that its other modes cannot.
    pub(crate) fn widest_mode(&self) -> Option<&'static str> {
        match self {
            Self::Decimal { .. } | Self::VariableDecimal => Some("decimal.handling.mode=string"),
            Self::Temporal(Temporal::Time(_)) => Some("time.precision.mode=microseconds"),
            Self::Temporal(Temporal::Local(_)) => Some("time.precision.mode=isostring"),
            Self::Array { item, .. } => item.widest_mode(),
            _ => None,
        }
    }

    pub(crate) fn zero(&self) -> Cell<'static> {
        match self {
            Self::Float32 | Self::Float64 => Cell::Float(0.0),
            Self::Decimal { .. } | Self::VariableDecimal => Cell::Decimal("0".into()),
            Self::Text | Self::Enum(_) | Self::Set(_) | Self::Fixed(_) => Cell::Text("".into()),
            Self::Array { .. } => Cell::Array(Vec::new()),
            Self::Json => Cell::Text("{}".into()),
            Self::Bytes => Cell::Bytes(Vec::new().into()),
            Self::Temporal(Temporal::Time(_)) => Cell::Micros(0),
            Self::Temporal(_) => Cell::DateTime(temporal::EPOCH),
            Self::FloatVector => Cell::Floats(Vec::new()),
            _ => Cell::Int(0),
        }
    }

    pub(crate) fn encoding(&self, modes: Modes) -> Encoding {
        match self {
            Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 => Encoding::Integer,
            Self::Float64 => Encoding::Float64,
            Self::Text => Encoding::Text,
            Self::Decimal { scale, .. } if modes.decimal == DecimalMode::Precise => Encoding::Unscaled(*scale),
            Self::Temporal(temporal) => temporal.encoding(modes.time),
            _ => Encoding::Other,
        }
    }

    /// Appends a column's default, for its schema.
    pub(crate) fn pack_default(&self, modes: Modes, default: &Cell<'_>, out: &mut Vec<u8>) -> Result<(), CellError> {
        match self {
            Self::Temporal(Temporal::Instant(_)) if !modes.pads_default_instants => {
                Self::Temporal(Temporal::Instant(0)).pack(modes, default, out)
            }
            _ => self.pack(modes, default, out),
        }
    }

    /// Appends the cell as MessagePack. If that fails, nothing is appended.
    #[inline]
    pub(crate) fn pack(&self, modes: Modes, cell: &Cell<'_>, out: &mut Vec<u8>) -> Result<(), CellError> {
        let srid = |srid: i32| if srid == 0 { Item::Null } else { Item::Int32(srid) };
        match (self, cell) {
            (Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 | Self::Year, Cell::Int(n)) => {
                put(out, Item::Int64(*n))
            }
            (Self::Text | Self::Json | Self::Enum(_) | Self::Set(_) | Self::Fixed(_), Cell::Text(text)) => {
                put(out, Item::String(text))
            }
            (Self::Boolean, Cell::Int(n)) => put(out, Item::Boolean(*n != 0)),
            (Self::UInt64, Cell::Int(bits)) => put_unscaled((*bits as u64).into(), out),
            (Self::Float32, Cell::Float(n)) => put(out, Item::Float32(*n as f32)),
            (Self::Float64, Cell::Float(n)) => put(out, Item::Float64(*n)),
            (Self::Decimal { .. } | Self::VariableDecimal, Cell::Decimal(text)) => {
                self.pack_decimal(modes, text, out)?
            }
            (_, Cell::Packed(packed)) => out.extend_from_slice(packed),
            (Self::Bits(_), Cell::Bytes(bytes)) => put(out, Item::Bytes(bytes)),
            (Self::Array { item, has_nulls }, Cell::Array(cells)) => {
                let start = out.len();
                put_struct(out, cells.len());
                for cell in cells {
                    if *has_nulls && matches!(cell, Cell::Null) {
                        put(out, Item::Null);
                    } else if let Err(reason) = item.pack(modes, cell, out) {
                        out.truncate(start);
                        return Err(reason);
                    }
                }
            }
            (Self::Bytes, Cell::Bytes(bytes)) => match modes.binary {
                Some(encode) => put(out, Item::String(&encode(bytes))),
                None => put(out, Item::Bytes(bytes)),
            },
            (Self::Bits(length), Cell::Int(bits)) => {
                put(out, Item::Bytes(&bits.to_le_bytes()[..length.div_ceil(8).min(8) as usize]))
            }
            (Self::Temporal(temporal), _) => temporal.pack(modes.time, cell, out)?,
            (Self::Geometry, Cell::Geometry { srid: id, wkb }) => {
                put_struct(out, 3);
                [Item::Bytes(wkb), srid(*id), Item::Null].into_iter().for_each(|item| put(out, item));
            }
            // The first five bytes say that it is little-endian, and a point.
            (Self::Point, Cell::Geometry { srid: id, wkb })
                if let [1, 1, 0, 0, 0, axes @ ..] = &**wkb
                    && axes.len() == 16 =>
            {
                put_struct(out, 4);
                axes.as_chunks().0.iter().for_each(|axis| put(out, Item::Float64(f64::from_le_bytes(*axis))));
                [Item::Bytes(wkb), srid(*id)].into_iter().for_each(|item| put(out, item));
            }
            (Self::FloatVector, Cell::Floats(numbers)) => {
                put_struct(out, numbers.len());
                numbers.iter().for_each(|number| put(out, Item::Float32(*number)));
            }
            _ => return Err(WRONG_TYPE),
        }
        Ok(())
    }

    fn pack_decimal(&self, modes: Modes, text: &str, out: &mut Vec<u8>) -> Result<(), CellError> {
        match (modes.decimal, self) {
            (DecimalMode::Double, _) => put(out, Item::Float64(text.parse().map_err(|_| "it is not a number")?)),
            (DecimalMode::String, _) => {
                let spelled = match text {
                    "NaN" => "NAN",
                    "Infinity" => "POSITIVE_INFINITY",
                    "-Infinity" => "NEGATIVE_INFINITY",
                    number => number,
                };
                put(out, Item::String(spelled));
            }
            // Only "NaN" and the infinities end in these letters.
            _ if text.ends_with(['N', 'y']) => return Err("a precise decimal has no NaN or infinity"),
            (_, Self::Decimal { scale, .. }) => {
                put_decimal(text, *scale, out).ok_or("it has more digits than its column")?
            }
            _ => {
                let is_trimmed = !modes.keeps_scale && text.contains('.');
                let digits = if is_trimmed { text.trim_end_matches('0').trim_end_matches('.') } else { text };
                let Decimal { unscaled, scale } = digits.parse().map_err(|_| "it has too many digits")?;
                put_struct(out, 2);
                put(out, Item::Int32(scale));
                put(out, Item::Bytes(&unscaled));
            }
        }
        Ok(())
    }
}

fn spatial_schema(name: &str) -> Schema {
    let extensions = Type::Map(Schema::new(Type::String).into(), Schema::new(Type::String).into());
    let fields =
        [("wkb", Schema::new(Type::Bytes)), ("srid", optional(Type::Int32)), ("extensions", optional(extensions))];
    logical(&format!("data.geometry.{name}"), Schema::structure(fields)).with_version(2).with_doc(name)
}

/// Appends the number in as few bytes as Java's `BigInteger` uses.
fn put_unscaled(number: i128, out: &mut Vec<u8>) {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    put(out, Item::Bytes(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..]));
}

fn put_decimal(text: &str, scale: i32, out: &mut Vec<u8>) -> Option<()> {
    match fast_path::parse_unscaled(text.as_bytes(), scale) {
        Some(number) => fast_path::put_unscaled(out, number),
        None => put(out, Item::Bytes(&text.parse::<Decimal>().ok()?.rescale(scale)?.unscaled)),
    }
    Some(())
}
