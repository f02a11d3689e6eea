//! Numbers and booleans, as big-endian bytes of a fixed length.

use ferrule_model::batch::{Encoding, Slot, Span};
use ferrule_model::msgpack::{self, Item, Reader};
use ferrule_model::{Batch, DataError, Datum, Error, Schema, SchemaRef, Type};

use super::converter::{Context, Converter, ConverterClass, type_key};

macro_rules! class {
    ($name:literal, $ty:ident) => {
        ConverterClass {
            name: concat!("org.apache.kafka.connect.converters.", $name, "Converter"),
            for_records: true,
            for_headers: true,
            keys: || vec![type_key()],
            build: |_| build(Type::$ty),
        }
    };
}

pub const BOOLEAN: ConverterClass = class!("Boolean", Boolean);
pub const SHORT: ConverterClass = class!("Short", Int16);
pub const INTEGER: ConverterClass = class!("Integer", Int32);
pub const LONG: ConverterClass = class!("Long", Int64);
pub const FLOAT: ConverterClass = class!("Float", Float32);
pub const DOUBLE: ConverterClass = class!("Double", Float64);

fn build(ty: Type) -> Result<Box<dyn Converter>, Error> {
    Ok(Box::new(FixedWidthConverter { schema: Schema::new(ty).optional().into() }))
}

struct FixedWidthConverter {
    schema: SchemaRef,
}

impl Converter for FixedWidthConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Context<'_>) -> Result<Encoding, DataError> {
        let ty = self.schema.ty();
        let wrong = |found: &str| DataError::new(format!("this converter takes {}, not {found}", ty.name()));
        // Of these converters, only Connect's BooleanConverter checks the schema as well as the value.
        if let (Type::Boolean, Some(schema)) = (ty, datum.schema())
            && !matches!(schema.ty(), Type::Boolean)
        {
            return Err(wrong(schema.ty().name()));
        }
        Reader::whole(datum, |reader| {
            match (ty, reader.next(datum.schema(), 0)?) {
                (_, Item::Null) => return Ok(Encoding::Null),
                (Type::Boolean, Item::Boolean(flag)) => out.push(flag.into()),
                (Type::Int16, Item::Int16(n)) => out.extend(n.to_be_bytes()),
                (Type::Int32, Item::Int32(n)) => out.extend(n.to_be_bytes()),
                (Type::Int64, Item::Int64(n)) => out.extend(n.to_be_bytes()),
                (Type::Float32, Item::Float32(n)) => out.extend(n.to_be_bytes()),
                (Type::Float64, Item::Float64(n)) => out.extend(n.to_be_bytes()),
                (_, other) => return Err(wrong(other.type_name())),
            }
            Ok(Encoding::Bytes)
        })
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, _: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(out.add_datum(Datum::NULL.with_schema(&self.schema))) };
        let ty = self.schema.ty();
        let item = match (ty, bytes) {
            (Type::Boolean, [flag @ (0 | 1)]) => Some(Item::Boolean(*flag == 1)),
            (Type::Int16, _) => bytes.try_into().ok().map(i16::from_be_bytes).map(Item::Int16),
            (Type::Int32, _) => bytes.try_into().ok().map(i32::from_be_bytes).map(Item::Int32),
            (Type::Int64, _) => bytes.try_into().ok().map(i64::from_be_bytes).map(Item::Int64),
            (Type::Float32, _) => bytes.try_into().ok().map(f32::from_be_bytes).map(Item::Float32),
            (Type::Float64, _) => bytes.try_into().ok().map(f64::from_be_bytes).map(Item::Float64),
            _ => None,
        };
        let item =
            item.ok_or_else(|| DataError::new(format!("these {} bytes are not a valid {}", bytes.len(), ty.name())))?;
        let start = out.data.len();
        msgpack::pack(item, true, &mut out.data);
        let span = Span::between(start, out.data.len());
        Ok(Slot { encoding: Encoding::Msgpack, schema: out.schema_number(Some(&self.schema)), span })
    }
}
