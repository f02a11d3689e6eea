use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Batch, DataError, Datum, Schema, SchemaRef, Type};

use super::converter::{Context, Converter, ConverterClass, type_key};

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.converters.ByteArrayConverter",
    for_records: true,
    for_headers: true,
    keys: || vec![type_key()],
    build: |_| Ok(Box::new(ByteArrayConverter { schema: Schema::new(Type::Bytes).optional().into() })),
};

struct ByteArrayConverter {
    schema: SchemaRef,
}

impl Converter for ByteArrayConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Context<'_>) -> Result<Encoding, DataError> {
        let wrong = |found: &str| DataError::new(format!("ByteArrayConverter takes bytes, not {found}"));
        if let Some(schema) = datum.schema().filter(|schema| !matches!(schema.ty(), Type::Bytes)) {
            return Err(wrong(schema.ty().name()));
        }
        Reader::whole(datum, |reader| match reader.next(datum.schema(), 0)? {
            Item::Null => Ok(Encoding::Null),
            Item::Bytes(bytes) => {
                out.extend_from_slice(bytes);
                Ok(Encoding::Bytes)
            }
            other => Err(wrong(other.type_name())),
        })
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, _: &mut Context<'_>) -> Result<Slot, DataError> {
        Ok(out.add_datum(Datum::from(bytes).with_schema(&self.schema)))
    }
}
