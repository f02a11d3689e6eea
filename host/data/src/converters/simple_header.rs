use ferrule_model::batch::Slot;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Batch, DataError, Datum, Schema, SchemaRef, Type, text};

use super::{Converter, ConverterClass};

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.storage.SimpleHeaderConverter",
    for_records: false,
    for_headers: true,
    keys: Vec::new,
    build: |_| Ok(Box::new(SimpleHeader { schema: Schema::new(Type::String).into() })),
};

struct SimpleHeader {
    schema: SchemaRef,
}

impl Converter for SimpleHeader {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<bool, DataError> {
        match Reader::new(datum).next(datum.schema(), 0)? {
            Item::Null => Ok(false),
            item @ (Item::Date(_) | Item::Time(_) | Item::Timestamp(_))
            | item @ (Item::Array { .. } | Item::Map { .. } | Item::Struct(_)) => {
                Err(DataError::new(format!("a {} header needs JsonConverter as header.converter", item.type_name())))
            }
            _ => text::write(datum, out).map(|()| true),
        }
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, _: &mut u64) -> Result<Slot, DataError> {
        let text = bytes.map(String::from_utf8_lossy);
        Ok(out.add_datum(text.as_deref().map_or(Datum::NULL, |text| Datum::text(text).with_schema(&self.schema))))
    }
}
