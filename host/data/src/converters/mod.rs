//! The converters, and how a task applies them.

mod avro;
mod batch;
mod binary_data;
mod byte_array;
mod cloud_events;
mod converter;
mod ext_json;
mod fixed;
mod json;
mod protobuf;
pub mod registry;
mod simple_header;
mod string;

pub use self::batch::{ConfiguredConverter, Converters, Direction};
pub use self::converter::{ConverterClass, RecordPart, TYPE_KEY};

pub const APICURIO_AVRO: &ConverterClass = &avro::APICURIO_CLASS;
pub const AVRO: &ConverterClass = &avro::CLASS;
pub const CLOUD_EVENTS: &ConverterClass = &cloud_events::CLASS;
pub const EXT_JSON: &ConverterClass = &ext_json::CLASS;
pub const JSON: &ConverterClass = &json::CLASS;
pub const PROTOBUF: &ConverterClass = &protobuf::CLASS;
pub const SIMPLE_HEADER: &ConverterClass = &simple_header::CLASS;

/// Every converter, in the order of the class names.
pub const CLASSES: &[&ConverterClass] = &[
    APICURIO_AVRO,
    EXT_JSON,
    AVRO,
    PROTOBUF,
    &binary_data::CLASS,
    &binary_data::BYTE_ARRAY_CLASS,
    CLOUD_EVENTS,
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
