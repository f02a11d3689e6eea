//! One table within a task: the conversion of its rows, the batch that is being filled, and its next job.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_common::values::Members;
use ferrule_sdk::prelude::*;
use ferrule_sdk::sink_control;

use super::batch::{Batch, Span};
use super::catalog::{Table, TableName};
use super::changes::Change;
use super::commit::{Committer, Context, MAX_ATTEMPTS, PendingCommit};
use super::evolution::{Evolution, commit_schema};
use super::layout::Layout;
use super::offsets::{StoredOffsets, TopicIds};
use crate::io::jobs::{Failure, block_on};
use crate::rows::convert::UnknownFields;
use crate::staged::Origin;

struct Position {
    /// The table had the records before this offset when the task got the partition.
    written_before: Option<i64>,
    /// What the table will have stored once the batches so far are committed.
    stored: Option<i64>,
}

/// What is known of a batch while a job has it.
#[derive(Default)]
pub struct InJob {
    pub first_offsets: Vec<(Rc<TopicPartition>, i64)>,
    pub has_replayed: bool,
}

pub struct TableWriter {
    context: Rc<Context>,
    pub name: TableName,
    pub layout: Rc<Layout>,
    /// These are the table's offsets as of the last time that the task got partitions.
    offsets: Option<StoredOffsets>,
    positions: BTreeMap<Rc<TopicPartition>, Position>,
    /// Whether the table was loaded during this `put`.
    pub is_fresh: bool,
    has_rows: bool,
    pub batch: Option<Batch>,
    /// A commit that has failed, and is to be tried again.
    pub retry: Option<Box<PendingCommit>>,
    pub failure: Option<Failure>,
    /// A job has this while it runs.
    pub committer: Option<Box<Committer>>,
    pub in_job: InJob,
    pub committed_at: Duration,
    /// When its next round of maintenance is due.
    pub maintain_at: Option<Duration>,
    pub must_stop_maintenance: Rc<Cell<bool>>,
}

impl TableWriter {
    pub fn new(context: Rc<Context>, table: &Table, key: Datum<'_>) -> Result<Self> {
        let settings = &context.settings;
        Ok(Self {
            name: table.name.clone(),
            layout: Layout::new(table, settings, key)?.into(),
            offsets: Some(StoredOffsets::of(table, &settings.group, settings.branch(&table.name))?),
            positions: BTreeMap::new(),
            is_fresh: true,
            has_rows: !table.metadata.snapshots.is_empty(),
            batch: None,
            retry: None,
            failure: None,
            committer: Some(Committer::new(context.clone(), table.name.clone()).into()),
            in_job: InJob::default(),
            committed_at: Duration::ZERO,
            maintain_at: None,
            must_stop_maintenance: Rc::default(),
            context,
        })
    }

    /// Takes over the changes that the table's schema has had. A state that is older than the layout changes nothing.
    pub fn follow(&mut self, table: &Table) -> Result<()> {
        let is_known = table.metadata.schemas.iter().any(|schema| schema["schema-id"] == self.layout.schema.id);
        if !is_known && table.metadata.table_uuid == self.layout.table_uuid {
            return Ok(());
        }
        let changed = || {
            sink_control::restart(
                format!("another writer has changed the columns or the partitions of {}", self.name),
                "",
            )
        };
        self.layout = self.layout.followed_by(table)?.ok_or_else(changed)?.into();
        if let Some(batch) = &mut self.batch {
            batch.layout = self.layout.clone();
        }
        Ok(())
    }

    fn reload(&mut self) -> Result<Table> {
        let table = block_on(self.context.catalog.load_existing(&self.name))?;
        self.is_fresh = true;
        self.follow(&table).map(|()| table)
    }

    /// Says that the task has got partitions, which another task may have written since the table was loaded.
    pub fn forget_offsets(&mut self) {
        self.offsets = None;
    }

    pub fn holds(&self, partition: &TopicPartition) -> bool {
        self.first_held().any(|(own, _)| own == partition)
    }

    pub fn forget_partition(&mut self, partition: &TopicPartition) {
        self.positions.remove(partition);
    }

    pub fn drop_held(&mut self) {
        (self.batch, self.retry, self.failure, self.in_job, self.positions) = Default::default();
        self.committer.get_or_insert_with(|| Committer::new(self.context.clone(), self.name.clone()).into());
    }

    pub fn first_held(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        let spans =
            self.batch.iter().flat_map(|batch| &batch.spans).map(|(partition, span)| (&**partition, span.first));
        spans.chain(self.in_job.first_offsets.iter().map(|(partition, first)| (&**partition, *first)))
    }

    /// Returns whether the table has the record already.
    pub fn is_written(&mut self, origin: &Origin, ids: &TopicIds) -> Result<bool> {
        if origin.is_replayed {
            return Ok(false);
        }
        if let Some(position) = self.positions.get(&origin.partition) {
            return Ok(Some(origin.offset) < position.written_before);
        }
        let stored = self.stored_offsets()?.get(&origin.partition, ids);
        self.positions.insert(origin.partition.clone(), Position { written_before: stored, stored });
        Ok(Some(origin.offset) < stored)
    }

    fn stored_offsets(&mut self) -> Result<&StoredOffsets> {
        let offsets = match self.offsets.take() {
            Some(offsets) => offsets,
            None => StoredOffsets::of(
                &self.reload()?,
                &self.context.settings.group,
                self.context.settings.branch(&self.name),
            )?,
        };
        Ok(self.offsets.insert(offsets))
    }

    /// Whether the table gets records from any other topic.
    pub fn has_other_topics(&mut self, topic: &str) -> Result<bool> {
        Ok(self.positions.keys().any(|partition| partition.topic != topic)
            || self.stored_offsets()?.topics().any(|own| own != topic))
    }

    fn evolution(&self, change: &Change<'_>) -> Evolution<'_> {
        let settings = &self.context.settings;
        Evolution { settings, has_mirrored_rows: settings.is_strict && self.has_rows && change.is_of_source_table() }
    }

    /// Converts a row, and changes the table's schema first if it may and must. It returns whether a value is unchanged.
    pub fn convert(&mut self, change: &Change<'_>, row: &Members<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        for _ in 0..MAX_ATTEMPTS {
            let settings = &self.context.settings;
            let columns = &self.layout.schema.columns;
            let error = match settings.converter.row(columns, row, out) {
                Ok(has_unchanged) => {
                    if settings.is_strict && change.record.headers().len() > 0 {
                        settings.converter.add_extra_micros(columns, change.record, out, start)?;
                    }
                    self.has_rows = true;
                    return Ok(has_unchanged);
                }
                Err(error) => Error::bad_record(format!("it does not fit {}: {error}", self.name)),
            };
            out.truncate(start);
            let evolves = settings.converter.unknown_fields == UnknownFields::Added;
            if self.is_fresh && !(evolves && self.evolution(change).schema_for(&self.layout.schema, row)?.is_some()) {
                return Err(error);
            }
            let table = self.reload()?;
            if evolves && let Some(schema) = self.evolution(change).schema_for(&table.schema, row)? {
                block_on(commit_schema(&self.context.catalog, &table, schema))?;
                self.reload()?;
            }
        }
        Err(Error::retriable(format!("other writers keep changing the schema of {}", self.name)))
    }

    /// Extends the batch's span to a record, and gives the batch.
    pub fn batch_up_to(&mut self, origin: &Origin, ids: &Rc<TopicIds>) -> &mut Batch {
        let due_at = || runtime::monotonic() + self.context.settings.commit_interval;
        let batch = self.batch.get_or_insert_with(|| Batch::new(self.layout.clone(), ids.clone(), due_at()));
        if let Some(position) = self.positions.get_mut(&origin.partition).filter(|_| !origin.is_replayed) {
            let next = origin.offset + 1;
            let stored = position.stored.replace(next);
            match batch.spans.get_mut(&origin.partition) {
                Some(span) => span.next = next,
                None => {
                    batch.spans.insert(origin.partition.clone(), Span { stored, first: origin.offset, next });
                    batch.topic_ids = ids.clone();
                }
            }
        }
        batch
    }
}
