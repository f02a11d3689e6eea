//! Values as trees, for code that has to look inside them.

use crate::batch::{Encoding, Slot, Span};
use crate::msgpack::{self, Item, Reader};
use crate::{Batch, DataError, Datum, Decimal, Logical, Schema, SchemaRef, Type};

/// Any of Connect's values.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Int8(i8),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    String(String),
    Bytes(Vec<u8>),
    Decimal(Decimal),
    /// Days since 1970.
    Date(i32),
    /// Milliseconds of the day.
    Time(i32),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// One value per field, in the schema's order.
    Struct(Vec<Value>),
}

impl Value {
    pub fn unpack(datum: Datum<'_>) -> Result<Self, DataError> {
        Reader::whole(datum, |reader| Self::read(reader, datum.schema(), 0))
    }

    fn read<'a>(reader: &mut Reader<'a>, schema: Option<&'a Schema>, depth: usize) -> Result<Self, DataError> {
        let item = reader.next(schema, depth)?;
        let mut child = |schema| Self::read(reader, schema, depth + 1);
        Ok(match item {
            Item::Null => Self::Null,
            Item::Boolean(flag) => Self::Boolean(flag),
            Item::Int8(n) => Self::Int8(n),
            Item::Int16(n) => Self::Int16(n),
            Item::Int32(n) => Self::Int32(n),
            Item::Int64(n) => Self::Int64(n),
            Item::Float32(n) => Self::Float32(n),
            Item::Float64(n) => Self::Float64(n),
            Item::String(text) => Self::String(text.into()),
            Item::Bytes(bytes) => Self::Bytes(bytes.into()),
            Item::Decimal { unscaled, scale } => Self::Decimal(Decimal { unscaled: unscaled.into(), scale }),
            Item::Date(n) => Self::Date(n),
            Item::Time(n) => Self::Time(n),
            Item::Timestamp(n) => Self::Timestamp(n),
            Item::Array { len, items } => Self::Array((0..len).map(|_| child(items)).collect::<Result<_, _>>()?),
            Item::Map { len, keys, values } => {
                // The length is untrusted, so it must not decide how much memory is reserved.
                let mut entries = Vec::with_capacity(len.min(64));
                for _ in 0..len {
                    entries.push((child(keys)?, child(values)?));
                }
                Self::Map(entries)
            }
            Item::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| child(Some(field.schema())).map_err(|error| error.in_field(field.name())))
                    .collect::<Result<_, _>>()?,
            ),
        })
    }

    /// Appends the value in MessagePack. Whoever reads it checks the scalars against the schema.
    pub fn pack(&self, schema: Option<&Schema>, out: &mut Vec<u8>) -> Result<(), DataError> {
        let mut pack = |item| msgpack::pack(item, schema.is_some(), out);
        match self {
            Self::Null => pack(Item::Null),
            Self::Boolean(flag) => pack(Item::Boolean(*flag)),
            Self::Int8(n) => pack(Item::Int8(*n)),
            Self::Int16(n) => pack(Item::Int16(*n)),
            Self::Int32(n) => pack(Item::Int32(*n)),
            Self::Int64(n) => pack(Item::Int64(*n)),
            Self::Float32(n) => pack(Item::Float32(*n)),
            Self::Float64(n) => pack(Item::Float64(*n)),
            Self::String(text) => pack(Item::String(text)),
            Self::Bytes(bytes) => pack(Item::Bytes(bytes)),
            Self::Date(n) => pack(Item::Date(*n)),
            Self::Time(n) => pack(Item::Time(*n)),
            Self::Timestamp(n) => pack(Item::Timestamp(*n)),
            Self::Decimal(Decimal { unscaled, scale }) => {
                // Under a schema the scale is not written, so the reader could not notice a wrong one.
                if schema.is_some_and(|schema| schema.logical() != Some(Logical::Decimal { scale: *scale })) {
                    return Err(DataError::new(format!("the schema is not that of a decimal with scale {scale}")));
                }
                pack(Item::Decimal { unscaled, scale: *scale });
            }
            Self::Array(values) => {
                let items = match schema.map(Schema::ty) {
                    Some(Type::Array(items)) => Some(&**items),
                    Some(other) => return Err(mismatch(other, "array")),
                    None => None,
                };
                pack(Item::Array { len: values.len(), items });
                values.iter().try_for_each(|value| value.pack(items, out))?;
            }
            Self::Map(entries) => {
                let (keys, values) = match schema.map(Schema::ty) {
                    Some(Type::Map(keys, values)) => (Some(&**keys), Some(&**values)),
                    Some(other) => return Err(mismatch(other, "map")),
                    None => (None, None),
                };
                pack(Item::Map { len: entries.len(), keys, values });
                for (key, value) in entries {
                    key.pack(keys, out)?;
                    value.pack(values, out)?;
                }
            }
            Self::Struct(values) => {
                let fields = match schema.map(Schema::ty) {
                    Some(Type::Struct(fields)) if fields.len() == values.len() => fields,
                    _ => return Err(DataError::new(format!("a struct needs a schema of {} fields", values.len()))),
                };
                pack(Item::Struct(fields));
                for (field, value) in fields.iter().zip(values) {
                    value.pack(Some(field.schema()), out).map_err(|error| error.in_field(field.name()))?;
                }
            }
        }
        Ok(())
    }
}

impl Datum<'_> {
    pub fn to_value(self) -> Result<Value, DataError> {
        Value::unpack(self)
    }
}

impl Batch {
    pub fn add_value(&mut self, value: &Value, schema: Option<&SchemaRef>) -> Result<Slot, DataError> {
        let start = self.data.len();
        value.pack(schema.map(|schema| &**schema), &mut self.data)?;
        let span = Span::between(start, self.data.len());
        Ok(Slot { encoding: Encoding::Msgpack, schema: self.schema_number(schema), span })
    }
}

impl Schema {
    /// Returns [`Value::Null`] if the schema has no default.
    pub fn default_value(&self) -> Value {
        let Some(packed) = &self.default else { return Value::Null };
        Value::read(&mut Reader::new(Datum::msgpack(packed)), Some(self), 0).unwrap_or(Value::Null)
    }
}

fn mismatch(expected: &Type, found: &str) -> DataError {
    DataError::new(format!("the schema says {}, but the value is {found}", expected.name()))
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Boolean, i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, f32 => Float32, f64 => Float64,
    String => String, &str => String, Decimal => Decimal
);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
