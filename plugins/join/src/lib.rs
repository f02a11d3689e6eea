//! A transform that adds fields to each record from a table, which it keeps in step with a change topic.
//!
//! As in a star schema, the table is the dimension and the records are facts.

mod columns;
mod dimension;
mod facts;
mod keys;
mod settings;
mod steps;
mod table;
#[cfg(test)]
mod tests;

use ferrule_lib_events::{has_tables_left, is_in_snapshot};
use ferrule_sdk::SideInput;
use ferrule_sdk::model::Batch;
use ferrule_sdk::model::plugin::{Part, Saved, SideRequest};
use ferrule_sdk::prelude::*;

use crate::dimension::Loader;
use crate::facts::Joiner;
use crate::settings::{CONNECTOR, JoinSettings, START, TOPIC};
use crate::steps::{Entry, Step};
use crate::table::Table;

struct LookupJoin {
    settings: JoinSettings,
    table: Table,
    joiner: Joiner,
    is_ready: bool,
}

impl Plugin for LookupJoin {
    const CLASS: &str = "ferrule.LookupJoin";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        JoinSettings::read(config).err().into_iter().collect()
    }
}

impl Transform for LookupJoin {
    fn start(config: &Config) -> Result<Self> {
        let settings = JoinSettings::read(config)?;
        Ok(Self { table: Table::new(&settings), joiner: Joiner::default(), is_ready: false, settings })
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        if !self.is_ready {
            return Err(Error::fatal("a record came before the dimension was loaded"));
        }
        self.joiner.join(&self.settings, &self.table, record, out)
    }

    fn end_batch(&mut self) {
        self.joiner.report_counts(&self.settings);
    }

    fn side_input(&mut self) -> Option<&mut dyn SideInput> {
        Some(self)
    }
}

impl LookupJoin {
    /// Reports progress, and hands the entry to the worker to save.
    fn saved(&self, entry: Entry) -> Result<Saved> {
        let name = format!("{} (table bytes)", self.settings.topic);
        let bytes = self.table.bytes();
        let state = if self.is_ready { "ready" } else { "loading" }.into();
        runtime::report_part(Part { name, state, done: bytes, total: Some(self.settings.max_bytes) });
        if self.is_ready {
            self.table.columns.check_all_seen(&self.settings)?;
        }
        Ok(Saved { entry: entry.into_bytes(), whole_bytes: bytes })
    }
}

impl SideInput for LookupJoin {
    fn request(&self) -> SideRequest {
        let columns = Vec::from_iter(self.settings.fields.iter().map(|field| &field.column));
        SideRequest {
            topics_key: TOPIC.into(),
            connector_key: Some(CONNECTOR.into()),
            identity: json!([self.settings.dimension_key, columns]).to_string(),
            start_offsets: self.settings.start_offsets.clone(),
            remedy: format!(
                "Have the whole table sent again, as by a snapshot signal. Once that has ended, set {START} to these offsets"
            ),
            timeout_ms: self.settings.timeout_ms,
        }
    }

    fn restore(&mut self, entry: &[u8]) -> Result<()> {
        steps::read(entry, |step| self.table.apply(step))
    }

    fn put(&mut self, batch: &Batch, offsets: &[i64]) -> Result<Saved> {
        let mut entry = Entry::default();
        let mut loader = Loader { settings: &self.settings, table: &mut self.table, entry: &mut entry };
        for (record, offset) in batch.iter().zip(offsets) {
            loader.apply(record).map_err(|error| {
                let topic = record.topic();
                let partition = record.descriptor.partition;
                Error::fatal(format!("at offset {offset} of {topic}-{partition}, {error}"))
            })?;
        }
        self.saved(entry)
    }

    fn dump(&mut self, number: u32) -> Option<Vec<u8>> {
        self.table.dump(number).map(Entry::into_bytes)
    }

    fn waits_for(&self, offsets: &[Json]) -> Option<String> {
        let reason = if offsets.is_empty() {
            "it has stored no offset yet"
        } else if offsets.iter().any(is_in_snapshot) {
            "its snapshot is not finished"
        } else if !self.table.was_loaded && offsets.iter().any(has_tables_left) {
            // The first snapshot may be of this kind. A later one only sends again what the table has.
            "its incremental snapshot is not finished"
        } else {
            return None;
        };
        Some(reason.into())
    }

    fn caught_up(&mut self) -> Result<Saved> {
        let mut entry = Entry::default();
        self.table.save_and_apply(Step::Loaded, &mut entry)?;
        self.is_ready = true;
        self.saved(entry)
    }
}

export!(transform LookupJoin);
