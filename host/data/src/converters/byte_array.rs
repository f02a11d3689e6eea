use ferrule_model::batch::Slot;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Batch, DataError, Datum, Schema, SchemaRef, Type};

use super::{Call, Converter, ConverterClass, type_key};

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.converters.ByteArrayConverter",
    for_records: true,
    for_headers: true,
    keys: || vec![type_key()],
    build: |_| Ok(Box::new(ByteArray { schema: Schema::new(Type::Bytes).optional().into() })),
};

struct ByteArray {
    schema: SchemaRef,
}

impl Converter for ByteArray {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Call<'_>) -> Result<bool, DataError> {
        let wrong = |found: &str| DataError::new(format!("ByteArrayConverter takes bytes, not {found}"));
        if let Some(schema) = datum.schema().filter(|schema| !matches!(schema.ty(), Type::Bytes)) {
            return Err(wrong(schema.ty().name()));
        }
        Reader::whole(datum, |reader| match reader.next(datum.schema(), 0)? {
            Item::Null => Ok(false),
            Item::Bytes(bytes) => {
                out.extend_from_slice(bytes);
                Ok(true)
            }
            other => Err(wrong(other.type_name())),
        })
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, _: &mut Call<'_>) -> Result<Slot, DataError> {
        Ok(out.add_datum(Datum::from(bytes).with_schema(&self.schema)))
    }
}
