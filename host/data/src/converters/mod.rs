//! The converters, and how a task applies them.

mod avro;
mod batch;
mod byte_array;
mod converter;
mod fixed;
mod json;
mod registry;
mod simple_header;
mod string;

pub use self::batch::{ConfiguredConverter, Converters, Direction};
pub use self::converter::{ConverterClass, RecordPart, TYPE_KEY};
pub use self::registry::{RegistryRequest, RegistryResponse};

pub const AVRO: &ConverterClass = &avro::CLASS;
pub const JSON: &ConverterClass = &json::CLASS;
pub const SIMPLE_HEADER: &ConverterClass = &simple_header::CLASS;

/// Every converter, in the order of the class names.
pub const CLASSES: &[&ConverterClass] = &[
    AVRO,
    &fixed::BOOLEAN,
    &byte_array::CLASS,
    &fixed::DOUBLE,
    &fixed::FLOAT,
    &fixed::INTEGER,
    &fixed::LONG,
    &fixed::SHORT,
    JSON,
    SIMPLE_HEADER,
    &string::CLASS,
];
