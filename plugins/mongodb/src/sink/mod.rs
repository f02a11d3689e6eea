//! The sink, with the keys and the strategies of MongoDB's own.
//!
//! A record becomes `documents`. A Debezium event then goes to its `handlers`, and any other record through `ids`,
//! `processors` and `strategies`. Each way ends in `writes`, which the `writer` sends.

mod documents;
mod handlers;
mod ids;
mod mapping;
mod processors;
mod projection;
mod settings;
mod strategies;
mod task;
mod writer;
mod writes;

pub use task::MongoSink;
