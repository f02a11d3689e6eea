//! What a connector class tells the writer about each record.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use ferrule_lib_sql::{Client, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use crate::model::{Cells, Target, Write};
use crate::tables::RequiredColumn;

/// Maps records to writes.
pub trait Mapping {
    /// Runs before anything is written.
    fn prepare(&mut self, _client: &mut dyn Client) -> SqlResult<()> {
        Ok(())
    }

    /// Runs before a partition's first record is written, outside any transaction.
    fn open_topic(&mut self, _client: &mut dyn Client, _topic: &str) -> SqlResult<()> {
        Ok(())
    }

    fn begin_batch(&mut self) {}

    /// Runs outside any transaction, so it may create tables. A `Fault::BadRow` rejects the record.
    fn map(&mut self, client: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action>;

    /// Runs inside the transaction. Returns the writes to make, and how many changes were left out as outdated.
    fn select_writes<'a>(&self, _client: &mut dyn Client, changes: &'a [Change]) -> SqlResult<(Vec<&'a Write>, u64)> {
        Ok((changes.iter().filter_map(Change::write).collect(), 0))
    }

    /// Finds the `NOT NULL` columns for which the server may have refused these changes, given its `message`.
    fn required_columns(
        &self,
        _client: &mut dyn Client,
        _changes: &[Change],
        _message: &str,
    ) -> SqlResult<Vec<RequiredColumn>> {
        Ok(Vec::new())
    }

    /// Whether a table's definition may be changed to fit its records.
    fn alters_tables(&self) -> bool {
        false
    }

    /// Makes the mapping fail where it would create or change a table. Returns false if its rows cannot be verified.
    fn make_read_only(&mut self) -> bool {
        false
    }

    /// Drops what is cached about tables, since one may have changed.
    fn forget_tables(&mut self) {}

    /// See [`Sink::keeps_positions`].
    fn keeps_positions(&self) -> bool {
        false
    }

    /// Whether it may write to a table with no key, for which positions are stored even without exactly-once.
    fn may_be_keyless(&self) -> bool {
        false
    }

    /// Runs inside the transaction that moves the positions for an operator.
    fn alter_offsets(&self, _client: &mut dyn Client, _changes: &OffsetChanges) -> SqlResult<()> {
        Ok(())
    }
}

pub enum Action {
    Write(Write),
    /// Writes nothing, and adds to the counter of this name.
    Skip(&'static str),
    Reject(String),
}

/// A record, with what is to be done for it.
pub struct Change {
    pub partition: TopicPartition,
    pub offset: i64,
    pub timestamp: Option<i64>,
    /// Whether the record is a dead letter that an operator has sent again.
    pub is_replayed: bool,
    /// Whether it moves its partition's stored position, and is skipped if that is already past it.
    pub has_position: bool,
    pub action: Action,
}

impl Change {
    pub fn write(&self) -> Option<&Write> {
        if let Action::Write(write) = &self.action { Some(write) } else { None }
    }

    pub fn row(&self) -> Option<(&Target, &Cells)> {
        if let Action::Write(Write::Row(target, cells)) = &self.action { Some((target, cells)) } else { None }
    }
}

/// Lets a change with placeholders do without a stored row, if a later change of the batch deletes or replaces the row.
/// That happens when records come again after a crash, and when the row was gone before its source could read it.
pub fn relax_superseded(changes: &mut [Change]) {
    let needs_stored_row = |change: &Change| change.row().is_some_and(|(target, _)| target.needs_stored_row);
    if !changes.iter().any(needs_stored_row) {
        return;
    }
    let mut later_rows = HashSet::new();
    let mut superseded = Vec::new();
    for (index, change) in changes.iter().enumerate().rev() {
        let Some((target, cells)) = change.row() else { continue };
        let row = (&target.table, cells.key(target.key_len));
        if !target.needs_stored_row {
            later_rows.insert(row);
        } else if later_rows.contains(&row) {
            superseded.push(index);
        }
    }
    // Rows that shared a target go on sharing one, and so a statement.
    // The map holds each old target too, so that no new one gets its address.
    let mut relaxed = HashMap::new();
    for index in superseded {
        if let Action::Write(Write::Row(target, _)) = &mut changes[index].action {
            let old_and_new = || (target.clone(), Rc::new(Target { needs_stored_row: false, ..Target::clone(target) }));
            let (_, new) = relaxed.entry(Rc::as_ptr(target)).or_insert_with(old_and_new);
            *target = new.clone();
        }
    }
}
