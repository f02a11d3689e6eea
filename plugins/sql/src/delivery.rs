//! Writes each batch in one transaction, and finds the records that the database rejects.
//!
//! Nothing of a batch with a rejected record is committed at once. The worker first writes the dead letters, and its
//! next call shows how far that went. So no row and no position gets ahead of a record that is nowhere.

use ferrule_plugin_lib::sql::{Client, Dialect, Endpoint, Fault, SqlError, SqlResult};
use ferrule_plugin_lib::tally;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::positions::Positions;
use crate::statements::{self, Order, Write};

/// From records to writes.
pub trait Mapping {
    /// Before anything is written.
    fn prepare(&mut self, _client: &mut dyn Client) -> SqlResult<()> {
        Ok(())
    }

    /// Outside any transaction, so it may create tables. A `Fault::Row` rejects the record.
    fn map(&mut self, client: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action>;

    /// Inside the transaction: the writes to make of these changes, and how many of them are outdated.
    fn admit<'a>(&self, _client: &mut dyn Client, changes: &[&'a Change]) -> SqlResult<(Vec<&'a Write>, u64)> {
        Ok((changes.iter().filter_map(|change| change.write()).collect(), 0))
    }

    /// A table is not as it was.
    fn forget_tables(&mut self) {}

    fn keeps_positions(&self) -> bool {
        false
    }
}

pub enum Action {
    Write(Write),
    /// With the counter for it.
    Skip(&'static str),
    Reject(String),
}

pub struct Change {
    pub at: TopicPartition,
    pub offset: i64,
    pub replayed: bool,
    pub action: Action,
}

impl Change {
    pub fn write(&self) -> Option<&Write> {
        if let Action::Write(write) = &self.action { Some(write) } else { None }
    }
}

pub struct Delivery {
    endpoint: Endpoint,
    client: Option<Box<dyn Client>>,
    pub mapping: Box<dyn Mapping>,
    positions: Option<Positions>,
    /// The last batch, if it had rejected records.
    held: Vec<Change>,
    /// Tables were read again after the last error, so another of that kind will not pass.
    has_reread: bool,
}

impl Delivery {
    pub fn start(endpoint: Endpoint, mapping: Box<dyn Mapping>, positions: Option<Positions>) -> Result<Self> {
        let mut delivery = Self { endpoint, client: None, mapping, positions, held: Vec::new(), has_reread: false };
        delivery.connected(|this, client| {
            this.mapping.prepare(client)?;
            this.positions.iter().try_for_each(|positions| positions.create_table(client))
        })?;
        Ok(delivery)
    }

    /// After any error the connection is given up, and with it its transaction.
    fn connected<T>(&mut self, work: impl FnOnce(&mut Self, &mut dyn Client) -> SqlResult<T>) -> Result<T> {
        let mut client = self.client.take().map_or_else(|| self.endpoint.connect(), Ok)?;
        let done = work(self, &mut *client);
        let was_reread = std::mem::take(&mut self.has_reread);
        let Err(error) = done else { return Ok((self.client = Some(client), done?).1) };
        // A commit whose answer was lost may have moved them.
        self.positions.iter_mut().for_each(Positions::forget);
        self.mapping.forget_tables();
        self.has_reread = error.fault == Fault::Shape;
        Err(if self.has_reread && !was_reread { Error::retriable(error.message) } else { error.into() })
    }

    pub fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.write_held()?;
        self.held = self.connected(|this, client| {
            let mut changes = Vec::with_capacity(batch.len());
            for record in batch.iter() {
                let action = match this.mapping.map(client, record) {
                    Err(SqlError { fault: Fault::Row, message }) => Action::Reject(message),
                    mapped => mapped?,
                };
                let at =
                    TopicPartition { topic: record.original_topic().into(), partition: record.original_partition() };
                changes.push(Change { at, offset: record.offset(), replayed: record.is_replayed(), action });
            }
            this.write_or_try(client, changes)
        })?;
        for (record, change) in batch.iter().zip(&self.held) {
            if let Action::Reject(reason) = &change.action {
                record.reject(reason);
            }
        }
        Ok(())
    }

    /// Writes what the worker has passed. It stops short of a rejected record whose failure is not tolerated.
    pub fn flush(&mut self, current: &Offsets) -> Result<()> {
        self.held.retain(|change| change.replayed || current.get(&change.at).is_some_and(|next| change.offset < *next));
        self.write_held()
    }

    pub fn forget(&mut self, partitions: &[TopicPartition]) {
        self.held.retain(|change| !partitions.contains(&change.at));
        self.positions.iter_mut().for_each(Positions::forget);
    }

    fn write_held(&mut self) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let mut held = std::mem::take(&mut self.held);
        let written = self.connected(|this, client| {
            this.mark_duplicates(client, &mut held)?;
            this.commit(client, &held, Order::Strict).map_err(|error| match error.fault {
                Fault::Row => SqlError::new(
                    Fault::Other,
                    format!("a row that passed a moment ago is now rejected. Restart the task. {}", error.message),
                ),
                _ => error,
            })
        });
        written.inspect_err(|_| self.held = held)
    }

    fn mark_duplicates(&mut self, client: &mut dyn Client, changes: &mut [Change]) -> SqlResult<()> {
        let Some(positions) = &mut self.positions else { return Ok(()) };
        for change in changes.iter_mut().filter(|change| !change.replayed) {
            if change.offset < positions.next_offset(client, &change.at)? {
                change.action = Action::Skip("duplicates");
            }
        }
        Ok(())
    }

    /// Returns the changes, with the rejected ones marked, unless all of them are committed.
    fn write_or_try(&mut self, client: &mut dyn Client, mut changes: Vec<Change>) -> SqlResult<Vec<Change>> {
        self.mark_duplicates(client, &mut changes)?;
        let is_rejected = |change: &Change| matches!(change.action, Action::Reject(_));
        if !changes.iter().any(is_rejected) {
            match self.commit(client, &changes, Order::ByTable) {
                Err(SqlError { fault: Fault::Row, .. }) => client.run("ROLLBACK")?,
                committed => return committed.map(|()| Vec::new()),
            };
        }
        self.begin(client, Order::Strict)?;
        self.try_out(client, &mut changes)?;
        client.run("ROLLBACK")?;
        Ok(changes)
    }

    /// Halves what fails until it is one record.
    fn try_out(&self, client: &mut dyn Client, changes: &mut [Change]) -> SqlResult<()> {
        client.run("SAVEPOINT trial")?;
        let failure = match self.apply(client, changes, Order::Strict) {
            Err(SqlError { fault: Fault::Row, message }) => {
                client.run("ROLLBACK TO SAVEPOINT trial").map(|_| Some(message))?
            }
            applied => applied.map(|_| None)?,
        };
        client.run("RELEASE SAVEPOINT trial")?;
        match (failure, changes) {
            (None, _) => {}
            (Some(reason), [only]) => only.action = Action::Reject(reason),
            (Some(_), changes) => {
                let (first, second) = changes.split_at_mut(changes.len() / 2);
                self.try_out(client, first)?;
                self.try_out(client, second)?;
            }
        }
        Ok(())
    }

    fn begin(&self, client: &mut dyn Client, order: Order) -> SqlResult<()> {
        client.run("BEGIN")?;
        // A constraint that waits for the commit would not say which record broke it.
        if order == Order::Strict && self.endpoint.dialect == Dialect::Postgres {
            client.run("SET CONSTRAINTS ALL IMMEDIATE")?;
        }
        Ok(())
    }

    /// Returns how many changes were outdated.
    fn apply(&self, client: &mut dyn Client, changes: &[Change], order: Order) -> SqlResult<u64> {
        let (writes, outdated) = self.mapping.admit(client, &changes.iter().collect::<Vec<_>>())?;
        client.execute(&statements::for_writes(self.endpoint.dialect, &writes, order))?;
        Ok(outdated)
    }

    fn commit(&mut self, client: &mut dyn Client, changes: &[Change], order: Order) -> SqlResult<()> {
        self.begin(client, order)?;
        // First, so that a task which is not the partition's reader any more is stopped before it writes.
        let moved = self.positions.as_ref().map(|positions| positions.advance(client, changes)).transpose()?;
        let outdated = self.apply(client, changes, order)?;
        client.run("COMMIT")?;
        self.positions.iter_mut().zip(moved).for_each(|(positions, moved)| positions.committed(moved));
        let skipped = changes
            .iter()
            .filter_map(|change| if let Action::Skip(counter) = change.action { Some(counter) } else { None });
        let mut counts = std::collections::BTreeMap::from([("outdated_changes", outdated)]);
        skipped.for_each(|counter| *counts.entry(counter).or_default() += 1);
        for (counter, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            tally::add(counter, count, Level::Info, format_args!("{count} records were not written"));
        }
        Ok(())
    }
}
