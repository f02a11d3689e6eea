//! Debezium's BinaryDataConverter, which passes bytes through and gives anything else to another converter.

use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::config::{Config, Key, KeyType, Settings, with_prefix};
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{Batch, DataError, Datum, Error, Type};

use super::converter::{Context, Converter, ConverterClass, TYPE_KEY, type_key};
use super::registry::SchemaRegistry;
use super::{CLASSES, byte_array};

const DELEGATE: &str = "delegate.converter.type";

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.debezium.converters.BinaryDataConverter",
    for_records: true,
    for_headers: true,
    keys: || {
        let about = "The converter for what is not bytes, such as heartbeats. Its options follow this key and a dot.";
        vec![type_key(), Key::new(DELEGATE, KeyType::Class, about)]
    },
    build,
};

pub const BYTE_ARRAY_CLASS: ConverterClass =
    ConverterClass { name: "io.debezium.converters.ByteArrayConverter", ..CLASS };

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let part: String = config.get(TYPE_KEY)?;
    let delegate = |name: &str| {
        // Only a converter that is part of the worker can run inside this one.
        let class = CLASSES.iter().find(|class| class.name == name && class.for_records);
        let class =
            class.ok_or_else(|| Error::bad_config(format!("{DELEGATE} must be a built-in converter's full name")))?;
        let built = class.build_with(&part, with_prefix(config.settings(), &format!("{DELEGATE}.")));
        built.map_err(|error| Error::bad_config(format!("{DELEGATE}: {error}")))
    };
    // Debezium gives the delegate no headers.
    let name = config.text(DELEGATE).filter(|name| !name.is_empty() && part != "header");
    Ok(Box::new(BinaryDataConverter {
        bytes: byte_array::CLASS.build_with(&part, Settings::new())?,
        delegate: name.map(delegate).transpose()?,
    }))
}

struct BinaryDataConverter {
    bytes: Box<dyn Converter>,
    delegate: Option<Box<dyn Converter>>,
}

impl Converter for BinaryDataConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        let is_bytes = match datum.schema() {
            Some(schema) => matches!(schema.ty(), Type::Bytes) && schema.logical().is_none(),
            None => matches!(Reader::new(datum).next(None, 0)?, Item::Null | Item::Bytes(_)),
        };
        match &mut self.delegate {
            _ if is_bytes => self.bytes.write(datum, out, context),
            Some(delegate) => delegate.write(datum, out, context),
            None => Err(DataError::new(format!("this is not bytes. Set the converter's {DELEGATE}"))),
        }
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        self.bytes.read(bytes, out, context)
    }

    fn registry(&mut self) -> Option<&mut SchemaRegistry> {
        self.delegate.as_mut()?.registry()
    }
}
