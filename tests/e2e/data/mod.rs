//! Converters, transforms and bad records.

mod avro;
mod cases;
mod classes;
mod comparison;
mod content;
mod errors;
mod join;
