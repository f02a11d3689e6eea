//! What each converter implements.

use ferrule_model::batch::{Encoding, Record, Slot};
pub use ferrule_model::bytes::check_size;
use ferrule_model::config::{Config, Importance, Key, KeyType, Settings};
use ferrule_model::{Alterations, Batch, DataError, Datum, Error};

use super::registry::SchemaRegistry;
use crate::stage::Stage;
use crate::values::members::last_header;

/// The worker sets this key, from whether the converter is named for keys, values or headers.
pub const TYPE_KEY: &str = "converter.type";

pub fn type_key() -> Key {
    Key::new(TYPE_KEY, KeyType::String, "Whether this converts keys, values or headers. The worker sets it.")
        .required()
        .one_of(&["key", "value", "header"])
        .importance(Importance::Low)
}

/// The part of a record that a converter is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordPart {
    Key,
    Value,
    Header,
}

impl RecordPart {
    pub const ALL: [Self; 3] = [Self::Key, Self::Value, Self::Header];

    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
            Self::Header => "header",
        }
    }

    pub fn stage(self) -> Stage {
        match self {
            Self::Key => Stage::KeyConverter,
            Self::Value => Stage::ValueConverter,
            Self::Header => Stage::HeaderConverter,
        }
    }
}

pub struct ConverterClass {
    pub name: &'static str,
    /// Whether it converts keys and values.
    pub for_records: bool,
    pub for_headers: bool,
    pub keys: fn() -> Vec<Key>,
    pub(super) build: fn(&Config) -> Result<Box<dyn Converter>, Error>,
}

impl ConverterClass {
    pub fn serves(&self, part: RecordPart) -> bool {
        if part == RecordPart::Header { self.for_headers } else { self.for_records }
    }

    /// `part` is the name of a [`RecordPart`].
    pub(super) fn build_with(&self, part: &str, mut settings: Settings) -> Result<Box<dyn Converter>, Error> {
        settings.insert(TYPE_KEY.into(), part.into());
        (self.build)(&Config::new(&(self.keys)(), settings)?)
    }
}

/// What a converter is given with each value.
pub struct Context<'a> {
    pub topic: &'a str,
    pub alterations: Alterations,
    /// The record as it was before any of it was converted.
    pub record: Record<'a>,
    /// These are added to the record on its way to a topic.
    pub added_headers: &'a mut Vec<(&'static str, Vec<u8>)>,
}

impl<'a> Context<'a> {
    pub fn header(&self, name: &str) -> Option<Datum<'a>> {
        last_header(self.record, name)
    }
}

pub trait Converter: Send {
    /// Appends the bytes for the topic, and returns [`Encoding::Bytes`] or [`Encoding::Null`].
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError>;

    /// Adds the value that the topic's bytes stand for to the data of `out`.
    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError>;

    /// Returns `None` if the converter does not use Schema Registry.
    fn registry(&mut self) -> Option<&mut SchemaRegistry> {
        None
    }
}
