//! The form of what is stored beside the offset: a format number, and a value for each table.

use std::collections::BTreeMap;

use ferrule_lib_capture_relational::Events;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;

const FORMAT_KEY: &str = "format";
const FORMAT: &[u8] = b"1";
const TABLE_PREFIX: &str = "table:";

#[derive(Default)]
pub struct StoredPosition {
    pub offset: Option<Json>,
    /// Each table's value. It is `None` if there is no offset, or if someone else has set the offset.
    pub tables: Option<BTreeMap<String, Vec<u8>>>,
    /// The connector's other entries. There are none if `tables` is `None`.
    pub others: BTreeMap<String, Vec<u8>>,
}

impl StoredPosition {
    /// It also restores the tables' topics in `events`.
    pub fn read(events: &mut Events) -> Result<Self> {
        let Some(position) = position(&events.rules.partition())? else { return Ok(Self::default()) };
        events.restore_topics(&position)?;
        let offset = Some(position.offset);
        let mut state = position.state;
        if position.stale || state.is_empty() {
            return Ok(Self { offset, ..Self::default() });
        }
        if state.get(FORMAT_KEY).is_none_or(|format| format != FORMAT) {
            return Err(Error::fatal("the stored state is from a newer release. Run that, or reset the offsets"));
        }
        let tables = state.extract_if(.., |key, _| key.starts_with(TABLE_PREFIX));
        let tables = tables.map(|(key, value)| (key[TABLE_PREFIX.len()..].into(), value)).collect();
        Ok(Self { offset, tables: Some(tables), others: state })
    }
}

/// The key of a table's value.
pub fn table_key(table: &str) -> String {
    format!("{TABLE_PREFIX}{table}")
}

/// A state that holds anything must hold this too.
pub fn store_format(checkpoint: NewCheckpoint<'_>) -> NewCheckpoint<'_> {
    checkpoint.put(FORMAT_KEY, FORMAT)
}
