//! Change capture from PostgreSQL, with the keys and events of Debezium's connector.
//!
//! The modules are grouped from the top down, and none imports from an earlier group.

mod connector;
mod handover;
mod leftovers;
mod task;
mod verification;

mod resume;
mod snapshot;
mod stream;

mod capture;
mod state;

mod catalogue;
mod server;

mod columns;
mod offset;
mod settings;
mod values;
mod wire;

pub type Connector = ferrule_lib_capture_driver::CaptureSource<connector::PostgresConnector>;

ferrule_sdk::export!(source Connector);
