//! MongoDB: Debezium's change capture, and MongoDB's own sink. Both use the `client`.

mod capture;
mod client;
mod sink;

use ferrule_lib_capture_driver::CaptureSource;

ferrule_sdk::export!(source CaptureSource<capture::MongoDbConnector>, sink sink::MongoSink);
