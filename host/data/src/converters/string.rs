use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::config::{Config, Importance, Key, KeyType, Width};
use ferrule_model::{Batch, DataError, Datum, Error, Schema, SchemaRef, Type, text};

use super::converter::{Context, Converter, ConverterClass, type_key};
use crate::java::charset::Charset;

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.storage.StringConverter",
    for_records: true,
    for_headers: true,
    keys,
    build,
};

fn keys() -> Vec<Key> {
    let encoding = Key::new("converter.encoding", KeyType::String, "The character set of the text on the topic.");
    let encoding = encoding.default("UTF-8").importance(Importance::High);
    vec![type_key(), Key { width: Width::Medium, display_name: "Encoding".into(), ..encoding }]
}

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let name: String = config.get("converter.encoding")?;
    let charset = Charset::named(&name).ok_or_else(|| {
        Error::bad_config(format!("converter.encoding: unknown character set '{name}'. Use a name such as UTF-8"))
    })?;
    Ok(Box::new(StringConverter { charset, schema: Schema::new(Type::String).optional().into() }))
}

struct StringConverter {
    charset: Charset,
    schema: SchemaRef,
}

impl Converter for StringConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        if datum.is_null() {
            return Ok(Encoding::Null);
        }
        let start = out.len();
        text::write_with(context.alterations.into(), datum, out)?;
        if self.charset != Charset::Utf8 {
            let utf8 = out.split_off(start);
            self.charset.encode(&String::from_utf8_lossy(&utf8), out, &mut context.alterations)?;
        }
        Ok(Encoding::Bytes)
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let text = bytes.map(|bytes| self.charset.decode(bytes, &mut context.alterations)).transpose()?;
        Ok(out.add_datum(text.as_deref().map_or(Datum::NULL, Datum::text).with_schema(&self.schema)))
    }
}
