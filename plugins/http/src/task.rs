//! The sink task.

use ferrule_lib_common::settings::unknown_settings;
use ferrule_sdk::prelude::*;

use crate::endpoint::Endpoint;
use crate::settings::{self, HEADER_PREFIX};
use crate::target::TargetTemplate;
use crate::writer::Writer;

pub struct HttpSink(Writer);

impl Plugin for HttpSink {
    const CLASS: &str = "ferrule.HttpSinkConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let invalid = [TargetTemplate::new(config).err(), Endpoint::new(config).err()];
        let is_ours = |name: &str| name.starts_with("http.") && !name.starts_with(HEADER_PREFIX);
        invalid.into_iter().flatten().chain(unknown_settings(config, &Self::keys(), is_ours)).collect()
    }
}

impl Sink for HttpSink {
    fn start(config: &Config, _group: &str) -> Result<Self> {
        Writer::new(config).map(Self)
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.0.put(batch)
    }

    /// Nothing is buffered, since `put` returns only once the endpoint has answered.
    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }

    fn close(&mut self, _: &[TopicPartition]) -> Result<()> {
        self.0.forget_batch();
        Ok(())
    }

    fn alter_offsets(_: &Config, _: &OffsetChanges) -> Result<bool> {
        Ok(true)
    }
}
