//! Writes each batch in one transaction, and finds the records that the database rejects.
//!
//! Nothing of a batch with a rejected record is committed at once. The worker first writes the dead letters, and its
//! next call shows how far that went. So no row and no position gets ahead of a record that is stored nowhere.

use std::collections::BTreeMap;

use ferrule_lib_common::counters;
use ferrule_lib_sql::{Client, Endpoint, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::mapping::{Action, Change, Mapping, relax_superseded};
use super::positions::Positions;
use super::statements::{self, Order};
use super::{commit_lag, rejections};
use crate::dialect::Dialect;
use crate::model::Write;
use crate::tables::RequiredColumn;

pub struct Writer {
    endpoint: Endpoint,
    dialect: &'static dyn Dialect,
    client: Option<Box<dyn Client>>,
    pub mapping: Box<dyn Mapping>,
    positions: Positions,
    is_strict: bool,
    /// The last batch, if it had rejected records and so is not committed yet.
    pending: Vec<Change>,
    /// Whether the last call failed on a table's schema. Tables were then read again, so a second such error is fatal.
    had_schema_error: bool,
}

impl Writer {
    pub fn new(
        endpoint: Endpoint,
        dialect: &'static dyn Dialect,
        mapping: Box<dyn Mapping>,
        positions: Positions,
        is_strict: bool,
    ) -> Self {
        Self {
            endpoint,
            dialect,
            client: None,
            mapping,
            positions,
            is_strict,
            pending: Vec::new(),
            had_schema_error: false,
        }
    }

    pub fn start(&mut self) -> Result<()> {
        self.with_client(|this, client| {
            this.positions.start(client)?;
            this.mapping.prepare(client)
        })
    }

    pub fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        if !self.positions.is_exactly_once {
            return Ok(Offsets::new());
        }
        self.with_client(|this, client| this.positions.open(client, partitions))
    }

    pub fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.commit_pending()?;
        self.pending = self.with_client(|this, client| this.commit_or_find_rejections(client, batch))?;
        for (record, change) in batch.iter().zip(&self.pending) {
            if let Action::Reject(reason) = &change.action {
                record.reject(reason);
            }
        }
        Ok(())
    }

    /// Commits the pending changes before `current`, which stops at a rejected record that is not tolerated.
    pub fn flush(&mut self, current: &Offsets) -> Result<()> {
        let is_passed = |change: &Change| current.get(&change.partition).is_some_and(|next| change.offset < *next);
        self.pending.retain(|change| change.is_replayed || is_passed(change));
        self.commit_pending()?;
        let is_stored =
            |(partition, offset): (_, &i64)| self.positions.next_offset(partition).is_some_and(|next| next >= *offset);
        if !self.positions.is_exactly_once || current.iter().all(is_stored) {
            return Ok(());
        }
        // Records that the worker has filtered or skipped must not be read again either.
        self.with_client(|this, client| {
            for (partition, offset) in current {
                this.position(client, partition, *offset)?;
            }
            let moved = this.positions.advance(client, current.clone())?;
            this.positions.mark_committed(moved);
            Ok(())
        })
    }

    pub fn close(&mut self, partitions: &[TopicPartition]) {
        self.pending.retain(|change| !partitions.contains(&change.partition));
        self.positions.close(partitions);
    }

    /// Moves the positions as an operator moves the offsets, while no task runs.
    pub fn alter_offsets(&mut self, changes: &OffsetChanges) -> Result<()> {
        if !self.positions.is_exactly_once && !self.mapping.may_be_keyless() {
            return Ok(());
        }
        self.with_client(|this, client| {
            if !this.positions.table_exists(client)? {
                return Ok(());
            }
            this.positions.prepare(client)?;
            this.mapping.prepare(client)?;
            this.dialect.begin(client)?;
            this.positions.alter(client, changes)?;
            this.mapping.alter_offsets(client, changes)?;
            this.dialect.end_transaction(client, "COMMIT")
        })
    }

    /// After any error the connection is dropped, and with it its transaction.
    fn with_client<T>(&mut self, work: impl FnOnce(&mut Self, &mut dyn Client) -> SqlResult<T>) -> Result<T> {
        let mut client =
            self.client.take().map_or_else(|| self.dialect.connect(&mut self.endpoint, self.is_strict), Ok)?;
        match work(self, &mut *client) {
            Ok(value) => {
                self.client = Some(client);
                self.had_schema_error = false;
                Ok(value)
            }
            Err(error) => Err(self.reset_after(error)),
        }
    }

    /// Drops what may be stale after an error, and returns the error for the worker.
    fn reset_after(&mut self, error: SqlError) -> Error {
        // A commit whose answer was lost may have moved the positions.
        self.positions.forget();
        self.mapping.forget_tables();
        let is_first_schema_error = error.fault == Fault::Schema && !self.had_schema_error;
        self.had_schema_error = error.fault == Fault::Schema;
        if is_first_schema_error { Error::retriable(error.message) } else { error.into() }
    }

    fn map_batch(&mut self, client: &mut dyn Client, batch: &SinkBatch) -> SqlResult<Vec<Change>> {
        let mut changes = Vec::with_capacity(batch.len());
        for record in batch.iter() {
            let action = match self.mapping.map(client, record) {
                Err(SqlError { fault: Fault::BadRow, message }) => Action::Reject(message),
                mapped => mapped?,
            };
            let is_keyless = matches!(&action, Action::Write(Write::Row(target, _)) if target.is_keyless);
            changes.push(Change {
                partition: TopicPartition {
                    topic: record.original_topic().into(),
                    partition: record.original_partition(),
                },
                offset: record.offset(),
                timestamp: record.timestamp(),
                is_replayed: record.is_replayed(),
                has_position: (self.positions.is_exactly_once || is_keyless) && !record.is_replayed(),
                action,
            });
        }
        self.skip_duplicates(client, &mut changes)?;
        relax_superseded(&mut changes);
        Ok(changes)
    }

    fn commit_pending(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut pending = std::mem::take(&mut self.pending);
        let committed = self.with_client(|this, client| {
            this.skip_duplicates(client, &mut pending)?;
            match this.commit(client, &pending, Order::Total) {
                Err(SqlError { fault: Fault::BadRow, message }) => Err(SqlError::fatal(format!(
                    "a row that passed a moment ago is now rejected. Restart the task. {message}"
                ))),
                committed => committed,
            }
        });
        if committed.is_err() {
            self.pending = pending;
        }
        committed
    }

    /// Returns a partition's stored position, which starts at `first_offset` if there is none.
    fn position(&mut self, client: &mut dyn Client, partition: &TopicPartition, first_offset: i64) -> SqlResult<i64> {
        if let Some(known) = self.positions.next_offset(partition) {
            return Ok(known);
        }
        let loaded = self.positions.load(client, partition, first_offset)?;
        self.mapping.open_topic(client, &partition.topic)?;
        Ok(loaded)
    }

    fn skip_duplicates(&mut self, client: &mut dyn Client, changes: &mut [Change]) -> SqlResult<()> {
        for change in changes.iter_mut().filter(|change| change.has_position) {
            if change.offset < self.position(client, &change.partition, change.offset)? {
                change.action = Action::Skip("duplicates");
            }
        }
        Ok(())
    }

    /// Commits the whole batch and returns no changes, or commits nothing and returns them with their rejections.
    fn commit_or_find_rejections(&mut self, client: &mut dyn Client, batch: &SinkBatch) -> SqlResult<Vec<Change>> {
        self.mapping.begin_batch();
        // Each further round follows a column that has lost its NOT NULL.
        loop {
            let changes = self.map_batch(client, batch)?;
            if !changes.iter().any(|change| matches!(change.action, Action::Reject(_))) {
                let refusal = match self.commit(client, &changes, Order::ByTable) {
                    Ok(()) => {
                        commit_lag::report(batch, &changes);
                        return Ok(Vec::new());
                    }
                    Err(SqlError { fault: Fault::BadRow, message }) => message,
                    Err(error) => return Err(error),
                };
                self.dialect.end_transaction(client, "ROLLBACK")?;
                let required = self.mapping.required_columns(client, &changes, &refusal)?;
                if self.allow_nulls(client, &required)? {
                    continue;
                }
            }
            drop(changes);
            // The tables are read again, so that no record is rejected for what a table used to be.
            self.mapping.forget_tables();
            let mut changes = self.map_batch(client, batch)?;
            self.begin(client, Order::Total)?;
            let required = self.mark_rejections(client, &mut changes)?;
            self.dialect.end_transaction(client, "ROLLBACK")?;
            if !self.allow_nulls(client, &required)? {
                return Ok(changes);
            }
        }
    }

    /// Returns whether the first of the columns was changed to take nulls.
    fn allow_nulls(&mut self, client: &mut dyn Client, required: &[RequiredColumn]) -> SqlResult<bool> {
        let Some(column) = required.first().filter(|_| self.mapping.alters_tables()) else { return Ok(false) };
        self.mapping.forget_tables();
        column.allow_nulls(client)
    }

    /// Applies the changes, and halves any that fail until the record at fault is found.
    /// Returns the `NOT NULL` columns that have refused a record.
    fn mark_rejections(&self, client: &mut dyn Client, changes: &mut [Change]) -> SqlResult<Vec<RequiredColumn>> {
        client.run("SAVEPOINT trial")?;
        let failure = match self.apply(client, changes, Order::Total) {
            Ok(_) => None,
            Err(SqlError { fault: Fault::BadRow, message }) => Some(message),
            Err(error) => return Err(error),
        };
        if failure.is_some() {
            client.run("ROLLBACK TO SAVEPOINT trial")?;
        }
        client.run("RELEASE SAVEPOINT trial")?;
        let Some(mut reason) = failure else { return Ok(Vec::new()) };
        if changes.len() == 1 {
            let required = self.mapping.required_columns(client, changes, &reason)?;
            if let Some((target, cells)) = changes[0].row() {
                reason = rejections::explain(client, self.dialect, target, cells, &reason)?;
            }
            if let Some(column) = required.first() {
                reason = format!("{reason}. To let the column be null, run: {}", column.statement(client)?);
            }
            changes[0].action = Action::Reject(reason);
            return Ok(required);
        }
        let (first, second) = changes.split_at_mut(changes.len() / 2);
        let mut required = self.mark_rejections(client, first)?;
        required.extend(self.mark_rejections(client, second)?);
        Ok(required)
    }

    fn begin(&self, client: &mut dyn Client, order: Order) -> SqlResult<()> {
        self.dialect.begin(client)?;
        // A constraint that waits for the commit would not say which record broke it.
        if order == Order::Total
            && let Some(sql) = self.dialect.check_constraints_at_once()
        {
            client.run(sql)?;
        }
        Ok(())
    }

    /// Returns how many changes were outdated.
    fn apply(&self, client: &mut dyn Client, changes: &[Change], order: Order) -> SqlResult<u64> {
        let (writes, outdated) = self.mapping.select_writes(client, changes)?;
        statements::run(client, self.dialect, &writes, order)?;
        Ok(outdated)
    }

    fn commit(&mut self, client: &mut dyn Client, changes: &[Change], order: Order) -> SqlResult<()> {
        self.begin(client, order)?;
        // The positions move first, so that a task which has lost the partition is stopped before it writes.
        let moved = self.positions.advance(client, next_positions(changes))?;
        let outdated = self.apply(client, changes, order)?;
        self.dialect.end_transaction(client, "COMMIT")?;
        self.positions.mark_committed(moved);
        count_committed(changes, outdated);
        Ok(())
    }
}

fn next_positions(changes: &[Change]) -> Offsets {
    let runs = changes.chunk_by(|a, b| a.partition == b.partition);
    let last_changes = runs.filter_map(|run| run.iter().rfind(|change| change.has_position));
    last_changes.map(|last| (last.partition.clone(), last.offset + 1)).collect()
}

fn count_committed(changes: &[Change], outdated: u64) {
    let keeping = changes.iter().filter_map(Change::row).filter(|(target, _)| !target.kept.is_empty()).count();
    if keeping > 0 {
        let what = format_args!("{keeping} changes had the placeholder for a value, so the stored value stayed");
        counters::add("unavailable_values", keeping as u64, Level::Info, what);
    }
    let mut skipped = BTreeMap::from([("outdated_changes", outdated)]);
    for change in changes {
        if let Action::Skip(counter) = change.action {
            *skipped.entry(counter).or_default() += 1;
        }
    }
    for (counter, count) in skipped.into_iter().filter(|(_, count)| *count > 0) {
        counters::add(counter, count, Level::Info, format_args!("{count} records were not written"));
    }
}
