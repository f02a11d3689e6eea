//! Rewrites small files, and those with many deleted rows or without an added column, as files that have only live rows.

use std::cell::Cell;
use std::rc::Rc;

use ferrule_sdk::prelude::*;
use roaring::RoaringBitmap;

use super::selection;
use crate::iceberg::commit::{
    self, Committer, Conflict, Contents, MAX_ATTEMPTS, NewFile, READS_AT_ONCE, SnapshotChange, Target,
};
use crate::iceberg::format::manifest::{Content, ContentFile};
use crate::iceberg::keys::{FileKeys, KeyDigest};
use crate::iceberg::layout::Layout;
use crate::iceberg::offsets::StoredOffsets;
use crate::io::jobs;
use crate::parquet_file::ParquetWriter;

/// A file that was read into a new one.
struct Input {
    file: Rc<ContentFile>,
    /// The rows that were left out.
    deleted: RoaringBitmap,
    /// The position of its first row in the new file.
    start: u32,
}

/// Returns `None` if it was told to stop.
async fn rewrite(
    target: Target<'_>,
    contents: &Contents,
    layout: &Layout,
    files: &[Rc<ContentFile>],
    must_stop: &Cell<bool>,
) -> Result<Option<(NewFile, Vec<Input>)>> {
    let _memory = jobs::lock_memory().await;
    let columns = &layout.schema.columns;
    let mut writer = ParquetWriter::new(columns, target.compression())?;
    let mut keys = (!layout.key.is_empty()).then(FileKeys::default);
    let mut key = Vec::new();
    let mut inputs = Vec::new();
    for some in files.chunks(READS_AT_ONCE) {
        let readers = jobs::all(some.len(), some.iter().map(|file| target.table.read_rows(file, columns))).await?;
        for (file, mut reader) in some.iter().zip(readers) {
            let input = inputs.push_mut(Input {
                file: file.clone(),
                deleted: contents.deleted_rows(&file.path),
                start: writer.rows() as u32,
            });
            let mut deleted = input.deleted.iter().peekable();
            while let Some((position, row)) = reader.next_row().await? {
                if must_stop.get() {
                    return Ok(None);
                }
                if deleted.next_if_eq(&(position as u32)).is_some() {
                    continue;
                }
                if let Some(keys) = &mut keys {
                    key.clear();
                    layout.key_of_row(row, &mut key)?;
                    keys.push(KeyDigest::of(&key))?;
                }
                writer.push(row).await?;
            }
        }
    }
    keys.iter_mut().try_for_each(FileKeys::seal)?;
    let parquet = writer.finish().await?;
    let statistics = target.statistics(&parquet, columns);
    let mut new = target.new_file(Content::Data, (files[0].spec_id, &files[0].partition), parquet, &statistics);
    new.keys = keys;
    Ok(Some((new, inputs)))
}

/// Gives the rows of the new file that other tasks have deleted since it was written. It returns `None` if another writer
/// has rewritten an input, or brought rows back.
fn deleted_meanwhile(contents: &Contents, inputs: &[Input]) -> Option<RoaringBitmap> {
    let mut moved = RoaringBitmap::new();
    for Input { file, deleted, start } in inputs {
        contents.data_files.get(&file.path)?;
        let now = Some(contents.deleted_rows(&file.path)).filter(|now| now.is_superset(deleted))?;
        moved.extend((now - deleted).iter().map(|position| start + position - deleted.rank(position) as u32));
    }
    Some(moved)
}

/// Returns whether it has compacted anything.
pub async fn compact(
    committer: &mut Committer,
    target: Target<'_>,
    layout: &Layout,
    is_quiet: bool,
    must_stop: &Cell<bool>,
) -> Result<bool> {
    let context = committer.context.clone();
    let settings = target.settings;
    // With a schema that is not the latest, the rewrite would drop columns.
    let Some(layout) = layout.followed_by(target.table)? else { return Ok(false) };
    committer.contents.update(target.table, target.branch(), settings.is_mirror).await?;
    if committer.contents.has_unknown_deletes() {
        return Ok(false);
    }
    let mut new_files = Vec::new();
    let mut inputs = Vec::new();
    for files in selection::groups(&committer.contents, &layout.schema.columns, target.file_bytes(), is_quiet) {
        let Some((file, own)) = rewrite(target, &committer.contents, &layout, &files, must_stop).await? else {
            return Ok(true);
        };
        new_files.push(file);
        inputs.push(own);
    }
    if new_files.is_empty() {
        return Ok(false);
    }
    target.upload(&mut new_files).await?;

    let snapshot_id = commit::new_snapshot_id();
    let mut refused_files = Vec::new();
    for attempt in 0..=MAX_ATTEMPTS {
        let table = context.catalog.load_existing(&committer.name).await?;
        let target = Target { table: &table, settings };
        if table.metadata.snapshot(snapshot_id).is_some() {
            break;
        }
        table.discard(std::mem::take(&mut refused_files)).await;
        let contents = &mut committer.contents;
        contents.update(&table, target.branch(), settings.is_mirror).await?;
        let moved = inputs.iter().map(|inputs| deleted_meanwhile(contents, inputs)).collect::<Option<Vec<_>>>();
        let Some(moved) = moved.filter(|_| attempt < MAX_ATTEMPTS && !contents.has_unknown_deletes()) else {
            table.discard(new_files.iter().map(|new| new.file.path.clone())).await;
            return Ok(false);
        };
        let mut change = SnapshotChange { is_compaction: true, ..SnapshotChange::default() };
        change.removed.extend(inputs.iter().flatten().map(|input| input.file.path.clone()));
        let live = Vec::from_iter(
            new_files.iter().map(|new| new.file.clone()).zip(moved).filter(|(file, moved)| moved.len() < file.rows),
        );
        change.added.extend(live.iter().map(|(file, _)| file.clone()));
        commit::delete_rows(
            target,
            contents,
            live.into_iter().filter(|(_, moved)| !moved.is_empty()).collect(),
            &mut change,
        )
        .await?;
        let offsets = StoredOffsets::of(&table, &settings.group, target.branch())?;
        match commit::commit(&context.catalog, target, contents, snapshot_id, change, &offsets).await? {
            Ok(()) => break,
            Err(Conflict(files)) => refused_files = files,
        }
    }
    runtime::count("files_compacted", inputs.iter().flatten().count() as u64);
    committer.remember(snapshot_id, new_files);
    Ok(true)
}
