//! The Iceberg sink. It appends records to tables, or keeps tables equal to those of a database.
//!
//! Each task commits by itself, and stores its offsets in the snapshot. A mirror uses only position deletes.

mod batch;
mod catalog;
mod changes;
mod checker;
mod commit;
mod debezium;
mod evolution;
mod format;
mod keys;
mod layout;
mod maintenance;
mod offsets;
mod settings;
mod storage;
mod table_writer;
mod tables;
mod task;
mod writer;

pub use debezium::DebeziumTransform;
pub use task::IcebergSink;

/// The sink and its transform have had two sets of class names.
pub trait Vendor: 'static {
    const SINK: &str;
    const DEBEZIUM_TRANSFORM: &str;
}

pub struct Apache;
pub struct Tabular;

impl Vendor for Apache {
    const SINK: &str = "org.apache.iceberg.connect.IcebergSinkConnector";
    const DEBEZIUM_TRANSFORM: &str = "org.apache.iceberg.connect.transforms.DebeziumTransform";
}

impl Vendor for Tabular {
    const SINK: &str = "io.tabular.iceberg.connect.IcebergSinkConnector";
    const DEBEZIUM_TRANSFORM: &str = "io.tabular.iceberg.connect.transforms.DebeziumTransform";
}

pub type Properties = std::collections::BTreeMap<String, String>;
