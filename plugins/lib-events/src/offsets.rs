//! Reads a capture connector's offset. Debezium's offsets and ours have the same form.

use ferrule_sdk::prelude::*;

/// The member in which Debezium lists the tables that incremental snapshots have yet to read.
pub const TABLES_LEFT: &str = "incremental_snapshot_collections";
/// The member that counts those tables when they are too many to list.
pub const TABLES_LEFT_COUNT: &str = "snapshot_tables_left";

/// Whether an initial snapshot has begun and not ended.
pub fn is_in_snapshot(offset: &Json) -> bool {
    let has_begun = match offset["snapshot"].as_str() {
        Some(kind) => matches!(kind, "INITIAL" | "true"),
        None => offset["snapshot"] == true || offset["initsync"] == true,
    };
    has_begun && offset["snapshot_completed"] != true && offset["last_snapshot_record"] != true
}

/// Whether incremental snapshots have yet to read some table.
pub fn has_tables_left(offset: &Json) -> bool {
    offset[TABLES_LEFT].as_str().is_some_and(|left| left != "[]") || !offset[TABLES_LEFT_COUNT].is_null()
}

/// Reads a whole number from an offset, in which an operator may have written it as text.
pub fn offset_number(offset: &Json, key: &str) -> Result<Option<u64>> {
    let value = &offset[key];
    if value.is_null() {
        return Ok(None);
    }
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.map(Some).ok_or_else(|| Error::bad_config(format!("the offset's {key} must be a whole number")))
}
