//! Change capture from Db2's SQL replication tables, with the keys and events of Debezium's connector.
//!
//! IBM's Capture program reads the log, and copies each registered table's changes to a change table. Its register
//! says how far it has come. The connector polls the register, and merges the change tables.

mod capture;
mod catalogue;
mod connector;
mod dialect;
mod error;
mod offset;
mod resume;
mod settings;
mod snapshot;
mod state;
mod stream;
mod task;

ferrule_sdk::export!(source ferrule_lib_capture_driver::CaptureSource<connector::Db2Connector>);
