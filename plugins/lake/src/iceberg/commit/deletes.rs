//! Position deletes. Each delete file is for one data file, and a data file has only a few.

use std::collections::BTreeSet;
use std::rc::Rc;

use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use roaring::RoaringBitmap;

use super::contents::{Contents, Positions};
use super::files::{NewFile, Target};
use super::snapshot::SnapshotChange;
use crate::iceberg::format::manifest::{Content, ContentFile};
use crate::iceberg::format::statistics::{MetricsMode, Statistics};
use crate::io::jobs;
use crate::parquet_file::ParquetWriter;
use crate::rows::columns::{Column, ColumnType};
use crate::rows::{put, put_array};

/// A data file's earlier positions are written again with the new ones, if they are this few or in this many files.
const FEW_POSITIONS: u64 = 10_000;
const MAX_FILES_OF_ONE: usize = 3;

pub fn delete_columns() -> [Column; 2] {
    [
        Column::new("file_path", true, ColumnType::String).with_id(2_147_483_546),
        Column::new("pos", true, ColumnType::Long).with_id(2_147_483_545),
    ]
}

async fn write_delete_file(target: Target<'_>, data_file: &ContentFile, positions: &RoaringBitmap) -> Result<NewFile> {
    let _memory = jobs::lock_memory().await;
    let columns = delete_columns();
    let mut writer = ParquetWriter::new(&columns, target.compression())?;
    let mut row = Vec::new();
    put_array(&mut row, 2);
    put(&mut row, Item::Bytes(data_file.path.as_bytes()));
    let path_end = row.len();
    for position in positions {
        row.truncate(path_end);
        put(&mut row, Item::Int64(position.into()));
        writer.push(&row).await?;
    }
    let parquet = writer.finish().await?;
    // Readers see from the whole bounds of the path that the file concerns no other.
    let mut statistics = Statistics::of(&parquet, |_| MetricsMode::FULL);
    statistics.referenced_data_file = Some(data_file.path.to_string());
    Ok(target.new_file(Content::PositionDeletes, (data_file.spec_id, &data_file.partition), parquet, &statistics))
}

/// Adds the deletion of further rows to a change. It also removes the delete files that the change leaves with no use.
pub async fn delete_rows(
    target: Target<'_>,
    contents: &Contents,
    rows: Vec<(Rc<ContentFile>, RoaringBitmap)>,
    change: &mut SnapshotChange,
) -> Result<()> {
    let mut new_files = Vec::new();
    let mut merged = BTreeSet::new();
    for (data_file, mut positions) in rows {
        let earlier = contents.deleted_rows(&data_file.path);
        if earlier.union_len(&positions) >= data_file.rows {
            change.removed.insert(data_file.path.clone());
            continue;
        }
        if earlier.len() <= FEW_POSITIONS || contents.delete_files_of(&data_file.path).len() >= MAX_FILES_OF_ONE {
            positions |= earlier;
            merged.insert(data_file.path.clone());
        }
        let new = write_delete_file(target, &data_file, &positions).await?;
        change.added.push(new.file.clone());
        change.positions.push((new.file.path.clone(), Positions::from([(data_file.path.clone(), positions)])));
        new_files.push(new);
    }
    let is_settled = |data_file: &Rc<str>| {
        merged.contains(data_file)
            || change.removed.contains(data_file)
            || contents.is_whole && !contents.data_files.contains_key(data_file)
    };
    let unused = Vec::from_iter(
        contents
            .delete_files
            .iter()
            .filter(|(_, positions)| positions.keys().all(is_settled))
            .map(|(path, _)| path.clone()),
    );
    change.removed.extend(unused);
    target.upload(&mut new_files).await
}
