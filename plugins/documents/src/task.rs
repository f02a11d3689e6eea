//! The sink task.

use ferrule_lib_common::settings::unknown_settings;
use ferrule_sdk::prelude::*;

use crate::changes::ChangeReader;
use crate::embedder::Embedder;
use crate::writer::Writer;
use crate::{policy, settings, stores};

pub struct DocumentSink {
    reader: ChangeReader,
    writer: Writer,
}

impl Plugin for DocumentSink {
    const CLASS: &str = "ferrule.DocumentSinkConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let policies = ChangeReader::new(config).and_then(|_| policy::check_exclusions_apply(config));
        let invalid = [stores::new(config).err(), Embedder::new(config).err(), policies.err()];
        let is_ours = |name: &str| name.starts_with("store.") || name.starts_with("embedding.");
        invalid.into_iter().flatten().chain(unknown_settings(config, &Self::keys(), is_ours)).collect()
    }
}

impl Sink for DocumentSink {
    /// Without transactions, nothing would keep two tasks from overwriting each other.
    fn task_configs(config: Settings, max_tasks: u32) -> Result<Vec<Settings>> {
        let has_transactions = stores::has_transactions(&Config::new(&Self::keys(), config.clone())?);
        Ok(vec![config; if has_transactions { max_tasks as usize } else { 1 }])
    }

    fn start(config: &Config, _group: &str) -> Result<Self> {
        let reader = ChangeReader::new(config)?;
        reader.policies.warn_of_unread_tables(&config.list("topics"));
        Ok(Self { reader, writer: Writer::start(stores::new(config)?, Embedder::new(config)?)? })
    }

    fn keeps_positions(&self) -> bool {
        true
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.writer.put(&mut self.reader, batch)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        Ok(current)
    }

    fn alter_offsets(_: &Config, _: &OffsetChanges) -> Result<bool> {
        Ok(true)
    }
}
