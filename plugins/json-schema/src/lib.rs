//! Confluent's JsonSchemaConverter: a zero byte, the schema's id in the registry, and the value in JSON.

mod converter;
mod from_connect;
mod keywords;
mod read;
mod references;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod to_connect;
mod write;

pub use converter::JsonSchemaConverter;

ferrule_sdk::export!(converter JsonSchemaConverter);
