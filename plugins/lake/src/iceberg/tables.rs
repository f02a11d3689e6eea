//! Finds or creates a record's table, and turns its change into rows.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_sdk::prelude::*;
use ferrule_sdk::subscription::partition_count;

use super::batch::{Batch, RowKind};
use super::catalog::TableName;
use super::changes::{Change, Operation};
use super::commit::Context;
use super::layout::create_table;
use super::offsets::TopicIds;
use super::table_writer::TableWriter;
use crate::io::jobs::block_on;
use crate::staged::{Origin, Staged};

const MAX_TABLES: usize = 1000;
/// Past these, the largest batch is committed early. The weight keeps the batches' keys within about 20 MiB.
const MAX_WEIGHT: u64 = 900_000;
const MAX_BYTES: u64 = 512 << 20;

/// The tables that a task has had records for.
pub struct Tables {
    context: Rc<Context>,
    pub topic_ids: Rc<TopicIds>,
    pub writers: Vec<TableWriter>,
    positions: BTreeMap<TableName, usize>,
    /// These did not exist earlier in this `put`.
    missing: BTreeSet<TableName>,
    is_listed: bool,
    key: Vec<u8>,
}

impl Tables {
    pub fn new(context: Rc<Context>, is_listed: bool) -> Self {
        let (topic_ids, writers, positions, missing, key) = Default::default();
        Self { context, topic_ids, writers, positions, missing, is_listed, key }
    }

    pub fn begin_batch(&mut self) {
        self.missing.clear();
        self.writers.iter_mut().for_each(|table| table.is_fresh = false);
    }

    /// Returns `None` if the table is missing, and the change would not create it.
    pub fn find(&mut self, name: &TableName, change: &Change<'_>) -> Result<Option<usize>> {
        if let Some(position) = self.positions.get(name) {
            return Ok(Some(*position));
        }
        if self.writers.len() == MAX_TABLES {
            return Err(Error::bad_config(format!(
                "a task may write {MAX_TABLES} tables. Share the topics among more connectors"
            )));
        }
        let Context { settings, catalog } = &*self.context;
        let mut table = if self.missing.contains(name) { None } else { block_on(catalog.load(name))? };
        if let Some(row) = change.new_row().filter(|_| table.is_none() && settings.creates_tables) {
            block_on(create_table(catalog, settings, name, row, change.record.key()))?;
            table = Some(block_on(catalog.load_existing(name))?);
        }
        let Some(table) = table else {
            self.missing.insert(name.clone());
            let remedy = "Create it, or set iceberg.tables.auto-create-enabled=true";
            return match (settings.creates_tables, self.is_listed) {
                (true, _) => Ok(None),
                (_, true) => Err(Error::bad_config(format!("the table {name} does not exist. {remedy}"))),
                _ => Err(Error::bad_record(format!("its table does not exist. {remedy}"))),
            };
        };
        self.writers.push(TableWriter::new(self.context.clone(), &table, change.record.key())?);
        self.positions.insert(name.clone(), self.writers.len() - 1);
        Ok(Some(self.writers.len() - 1))
    }

    /// An earlier task may have ended before it had filled an added column, and no more records may come.
    pub fn resume_filling(&mut self, name: TableName) -> Result<()> {
        let Some(table) = block_on(self.context.catalog.load(&name))? else { return Ok(()) };
        if table.schema.columns.iter().all(|column| column.initial_value.is_none()) {
            return Ok(());
        }
        // If only a record can tell the table's key, the filling waits for one.
        let Ok(mut writer) = TableWriter::new(self.context.clone(), &table, Datum::NULL) else { return Ok(()) };
        let head = table.metadata.head(self.context.settings.branch(&name)).map(|head| head.snapshot_id);
        writer.committer.iter_mut().for_each(|committer| committer.last_snapshot_id = head);
        writer.maintain_at = Some(Duration::ZERO);
        self.positions.insert(name, self.writers.len());
        self.writers.push(writer);
        Ok(())
    }

    fn check_truncate(table: &mut TableWriter, origin: &Origin) -> Result<()> {
        let topic = &origin.partition.topic;
        if partition_count(topic) != Some(1) || origin.is_replayed || table.has_other_topics(topic)? {
            return Err(Error::bad_record(format!(
                "a truncate is in order only with the rows of its own partition, and {} gets those of several. Give the \
                 topic one partition, or set skipped.operations=t in the source",
                table.name
            )));
        }
        Ok(())
    }

    pub fn stage(
        &mut self,
        position: usize,
        origin: &Origin,
        change: &Change<'_>,
        staged: &mut Staged<(usize, RowKind)>,
    ) -> Result<()> {
        let table = &mut self.writers[position];
        let settings = &self.context.settings;
        let start = staged.bytes.len();
        let kind = match &change.operation {
            Operation::Append(row) => table.convert(change, row, &mut staged.bytes).map(|_| RowKind::Append)?,
            Operation::Truncate => Self::check_truncate(table, origin).map(|()| RowKind::Truncate)?,
            Operation::Delete(old) => table
                .layout
                .key_of_delete(settings, change, old.as_ref(), &mut staged.bytes)
                .map(|()| RowKind::Delete)?,
            Operation::Upsert { after, .. } if table.convert(change, after, &mut staged.bytes)? => RowKind::Incomplete,
            Operation::Upsert { .. } => RowKind::Upsert,
        };
        let Operation::Upsert { before, .. } = &change.operation else {
            staged.push(origin.clone(), (position, kind));
            return Ok(());
        };
        self.key.clear();
        table.layout.key_of_row(&staged.bytes[start..], &mut self.key)?;
        staged.push(origin.clone(), (position, kind));
        // If the table's key is not the source's, an update can change it.
        let start = staged.bytes.len();
        let has_old_key =
            before.as_ref().map(|old| table.layout.key_of_fields(settings, old, &mut staged.bytes)).transpose()?;
        match has_old_key == Some(true) && staged.bytes[start..] != self.key {
            true => staged.push(origin.clone(), (position, RowKind::Delete)),
            false => staged.bytes.truncate(start),
        }
        Ok(())
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.writers.iter().flat_map(|table| &table.batch)
    }

    /// Gives the share of the limits that the batches have, in percent.
    pub fn fill(&self) -> u64 {
        self.batches().map(share).sum::<u64>() * 100 / MAX_BYTES
    }
}

/// Gives a batch's bytes, or as large a part of their limit as its weight has of its own.
pub fn share(batch: &Batch) -> u64 {
    batch.bytes.max(batch.weight() as u64 * MAX_BYTES / MAX_WEIGHT)
}
