//! Commits a batch exactly once.
//!
//! The catalog takes a snapshot only if its parent is still the branch's head. Before each attempt, the task checks that
//! the offsets in that head are those which its batch follows. So of two tasks with the same records, one must lose.

mod contents;
mod deletes;
mod files;
mod snapshot;
mod unchanged;

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_sdk::prelude::*;
use roaring::RoaringBitmap;

pub use self::contents::{Contents, READS_AT_ONCE, read_list, read_manifest};
pub use self::deletes::delete_rows;
pub use self::files::{NewFile, Target};
pub use self::snapshot::{Conflict, SnapshotChange, commit, new_snapshot_id};
pub use self::unchanged::Unfillable;
use super::batch::{Batch, RowHeader};
use super::catalog::{Catalog, Table, TableName};
use super::format::manifest::Content;
use super::keys::{FileKeys, KeyIndex};
use super::layout::Layout;
use super::offsets::StoredOffsets;
use super::settings::SinkSettings;
use crate::io::jobs;
use crate::parquet_file::ParquetWriter;

/// After this many conflicts in a row, the task shows that it is retrying.
pub const MAX_ATTEMPTS: usize = 20;

/// What the tables of a task share.
pub struct Context {
    pub settings: SinkSettings,
    pub catalog: Catalog,
}

/// What a task has read of a table. One job at a time has it.
pub struct Committer {
    pub context: Rc<Context>,
    pub name: TableName,
    pub contents: Contents,
    pub index: KeyIndex,
    pub last_snapshot_id: Option<i64>,
}

/// A batch, with what earlier attempts to commit it have done.
pub struct PendingCommit {
    pub batch: Batch,
    snapshot_id: i64,
    data_files: Option<Vec<NewFile>>,
    /// The catalog was asked, and its answer is not known.
    is_uncertain: bool,
}

pub enum Outcome {
    /// The table is as it was just before.
    Committed(Box<Table>),
    /// The batch must be dropped, and its records read again.
    Stale(String),
    Unfillable(Vec<Unfillable>),
}

impl PendingCommit {
    pub fn new(batch: Batch) -> Self {
        Self { batch, snapshot_id: new_snapshot_id(), data_files: None, is_uncertain: false }
    }
}

/// Writes the rows that no later change has replaced.
async fn write_data_files(target: Target<'_>, batch: &mut Batch) -> Result<Vec<NewFile>> {
    let _memory = jobs::lock_memory().await;
    let is_last = batch.key_set().last_numbers();
    let Layout { schema, spec, key, .. } = &*batch.layout;
    let file_bytes = target.file_bytes();
    let mut files = Vec::new();
    for (partition, spool) in &batch.rows.partitions {
        let mut entries = spool.entries();
        let mut has_more = true;
        while has_more {
            let mut writer = ParquetWriter::new(&schema.columns, target.compression())?;
            let mut keys = FileKeys::default();
            has_more = false;
            while !has_more && let Some(entry) = entries.next_entry()? {
                match (!key.is_empty()).then(|| RowHeader::split(entry)) {
                    None => writer.push(entry).await?,
                    Some((header, _)) if !is_last[header.number as usize] => continue,
                    Some((header, row)) => {
                        keys.push(header.key)?;
                        writer.push(row).await?;
                    }
                }
                has_more = writer.stored_bytes() >= file_bytes.max(1024);
            }
            if writer.rows() > 0 {
                let parquet = writer.finish().await?;
                let statistics = target.statistics(&parquet, &schema.columns);
                keys.seal()?;
                let file = files.push_mut(target.new_file(
                    Content::Data,
                    (spec.json.spec_id, partition),
                    parquet,
                    &statistics,
                ));
                file.keys = (!key.is_empty()).then_some(keys);
            }
        }
    }
    Ok(files)
}

impl Committer {
    pub fn new(context: Rc<Context>, name: TableName) -> Self {
        Self { context, name, contents: Contents::default(), index: KeyIndex::default(), last_snapshot_id: None }
    }

    pub fn remember(&mut self, snapshot_id: i64, files: Vec<NewFile>) {
        self.last_snapshot_id = Some(snapshot_id);
        self.index.0.extend(files.into_iter().filter_map(|new| Some((new.file.path.clone(), new.keys?))));
    }

    /// Gives the removal of the rows that the batch replaces or deletes.
    async fn removals(&self, target: Target<'_>, batch: &mut Batch) -> Result<SnapshotChange> {
        let mut change = SnapshotChange::default();
        let mut replaced = BTreeMap::<Rc<str>, RoaringBitmap>::new();
        if batch.truncates {
            change.removed.extend(self.contents.data_files.keys().cloned());
        } else {
            let note = |path: &Rc<str>, position, _: &_| _ = replaced.entry(path.clone()).or_default().insert(position);
            self.index.find(&batch.key_set(), &self.contents, note).await?;
        }
        let replaced = replaced.into_iter().map(|(path, rows)| (self.contents.data_files[&path].clone(), rows));
        delete_rows(target, &self.contents, replaced.collect(), &mut change).await?;
        Ok(change)
    }

    /// After an error it can be called again.
    pub async fn commit(&mut self, pending: &mut PendingCommit) -> Result<Outcome> {
        let context = self.context.clone();
        let Context { settings, catalog } = &*context;
        let PendingCommit { batch, snapshot_id, data_files, is_uncertain } = pending;
        let mut refused_files = Vec::new();
        for _ in 0..MAX_ATTEMPTS {
            let table = catalog.load_existing(&self.name).await?;
            let target = Target { table: &table, settings };
            if table.metadata.snapshot(*snapshot_id).is_some() {
                self.remember(*snapshot_id, data_files.take().unwrap_or_default());
                return Ok(Outcome::Committed(table.into()));
            }
            let mut offsets = StoredOffsets::of(&table, &settings.group, target.branch())?;
            let follows =
                batch.spans.iter().all(|(partition, span)| offsets.get(partition, &batch.topic_ids) == span.stored);
            if !follows || batch.is_damaged || table.metadata.table_uuid != batch.layout.table_uuid {
                if !*is_uncertain {
                    table
                        .discard(data_files.iter().flatten().map(|new| new.file.path.clone()).chain(refused_files))
                        .await;
                }
                return Ok(Outcome::Stale(format!(
                    "{} was written by another task, rolled back or replaced",
                    self.name
                )));
            }
            table.discard(std::mem::take(&mut refused_files)).await;
            self.contents.update(&table, target.branch(), settings.is_mirror).await?;
            if settings.is_mirror && !batch.truncates {
                self.index.update(&table, &self.contents, &batch.layout).await?;
            }
            let files = match data_files {
                Some(files) => files,
                None => {
                    let unfillable = unchanged::fill(&table, &self.contents, &self.index, batch).await?;
                    if !unfillable.is_empty() {
                        return Ok(Outcome::Unfillable(unfillable));
                    }
                    let files = data_files.insert(write_data_files(target, batch).await?);
                    batch.rows = Default::default();
                    files
                }
            };
            target.upload(files).await?;
            let mut change = self.removals(target, batch).await?;
            change.added.extend(files.iter().map(|new| new.file.clone()));
            batch.spans.iter().for_each(|(partition, span)| offsets.set(partition, Some(span.next), &batch.topic_ids));
            let was_uncertain = std::mem::replace(is_uncertain, true);
            match commit(catalog, target, &mut self.contents, *snapshot_id, change, &offsets).await? {
                Ok(()) => {
                    self.remember(*snapshot_id, std::mem::take(files));
                    return Ok(Outcome::Committed(table.into()));
                }
                Err(Conflict(files)) => refused_files = files,
            }
            *is_uncertain = was_uncertain;
        }
        Err(Error::retriable(format!(
            "other writers have committed to {} first, {MAX_ATTEMPTS} times in a row",
            self.name
        )))
    }
}
