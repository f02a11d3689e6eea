//! Confluent's S3 sink, with each record in exactly one object.

mod files;
mod formats;
mod ledger;
mod names;
mod partitioner;
mod path_format;
mod prepared;
mod replay;
mod rotation;
mod settings;
mod task;
mod writer;

pub use task::S3Sink;
