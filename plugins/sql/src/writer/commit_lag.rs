//! Reports, for each table, the time from the source's commit to the sink's.

use ferrule_lib_common::values::Members;
use ferrule_sdk::prelude::*;
use foldhash::HashSet;

use super::mapping::Change;

/// Returns `None` for a row of a snapshot, and for a record that does not say when its change was committed.
fn source_commit_ms(value: Datum<'_>) -> Option<i64> {
    let members = Members::of(value).ok()?;
    if members.text("op").or(members.text("__op")) == Some("r") {
        return None;
    }
    let in_envelope = || Members::of(members.get("source")).ok()?.integer("ts_ms");
    members.integer("__source_ts_ms").or_else(in_envelope)
}

/// Call it once the batch is committed. Each table's first change is measured, since that has waited longest.
pub fn report(batch: &SinkBatch, changes: &[Change]) {
    let mut tables = HashSet::default();
    let mut last_target = std::ptr::null();
    for (record, change) in batch.iter().zip(changes).filter(|(_, change)| !change.is_replayed) {
        let Some((target, _)) = change.row().filter(|(target, _)| !std::ptr::eq(*target, last_target)) else {
            continue;
        };
        last_target = target;
        if tables.insert(&target.table)
            && let Some(committed) = source_commit_ms(record.value())
        {
            let millis = runtime::now_ms().saturating_sub(committed).max(0);
            runtime::set_gauge("commit_lag_seconds", &target.table, millis as f64 / 1000.0);
        }
    }
}
