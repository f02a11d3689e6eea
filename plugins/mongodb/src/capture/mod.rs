//! Change capture, with the events of Debezium's connector.

mod catalogue;
mod chunks;
mod connector;
mod events;
mod fields;
mod offset;
mod pipeline;
mod settings;
mod snapshot;
mod state;
mod stream;
mod task;

pub use connector::MongoDbConnector;
