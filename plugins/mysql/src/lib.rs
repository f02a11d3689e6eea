//! Change capture from MySQL and MariaDB, with the keys and events of Debezium's connectors.
//!
//! The modules are grouped from the top down, and none imports from an earlier group.

mod connector;
mod handover;
mod task;
mod verification;

mod backlog;
mod recovery;
mod resume;
mod snapshot;
mod stream;

mod capture;

mod binlog;
mod catalogue;
mod ddl;
mod server;
mod state;

mod columns;
mod offset;
mod settings;
mod values;
mod wire;

pub use connector::{MariaDb, MySql};

pub type Connector<F> = ferrule_lib_capture_driver::CaptureSource<connector::BinlogConnector<F>>;

ferrule_sdk::export!(source Connector<MySql>, source Connector<MariaDb>);
