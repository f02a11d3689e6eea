//! Converters, transforms and bad records.

mod avro;
mod cases;
mod comparison;
mod errors;
mod join;
