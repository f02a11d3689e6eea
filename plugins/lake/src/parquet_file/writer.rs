//! Splits rows into their primitive columns, and writes those in row groups.

use std::sync::Arc;

use bytes::Bytes;
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::prelude::*;
use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};
use parquet::column::page::PageWriter;
use parquet::column::writer::{ColumnCloseResult, get_column_writer};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};

use super::leaf::{DICTIONARY_BYTES, Leaf, Metrics};
use super::zstd_pages::ZstdPageWriter;
use super::{from_parquet, plain_pages, schema};
use crate::io::jobs;
use crate::io::spool::Spool;
use crate::rows::columns::{Column, ColumnType};

/// This is about the memory that a row group takes. Its buffers may have room for as much again.
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Each value takes this much memory besides its bytes.
const VALUE_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Snappy,
    Gzip,
    Lz4,
    Zstd { level: u8 },
}

impl Compression {
    pub const NAMES: [&str; 6] = ["snappy", "none", "uncompressed", "gzip", "lz4", "zstd"];

    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "none" | "uncompressed" => Self::None,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "lz4" => Self::Lz4,
            "zstd" => Self::Zstd { level: 1 },
            _ => return None,
        })
    }
}

pub struct ParquetFile {
    /// The spool is sealed.
    pub content: Spool,
    pub rows: u64,
    pub metrics: Vec<Metrics>,
    /// Where each row group starts.
    pub split_offsets: Vec<i64>,
}

pub struct ParquetWriter<'a> {
    columns: &'a [Column],
    compression: Compression,
    file: SerializedFileWriter<Spool>,
    leaves: Vec<Leaf>,
    rows: u64,
    buffered_bytes: usize,
}

/// The levels that the values so far have reached, in Parquet's terms.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    /// How many lists and maps the value is within.
    depth: i16,
}

type Leaves<'a> = std::slice::IterMut<'a, Leaf>;

fn split_null(column: &Column, levels: Levels, leaves: &mut Leaves<'_>) {
    leaves.take(column.leaf_count()).for_each(|leaf| leaf.push_levels(levels.definition, levels.repetition));
}

fn split_struct(
    columns: &[Column],
    len: usize,
    row: &mut Reader<'_>,
    levels: Levels,
    leaves: &mut Leaves<'_>,
) -> Result<(), DataError> {
    let (present, added) = columns.split_at_checked(len).ok_or_else(|| DataError::new("a row has too many values"))?;
    for column in present {
        split(column, row, levels, leaves)?;
    }
    for column in added {
        match &column.initial_value {
            Some(value) => split(column, &mut crate::rows::reader(value), levels, leaves)?,
            None => split_null(column, levels, leaves),
        }
    }
    Ok(())
}

#[inline(always)]
fn split(column: &Column, row: &mut Reader<'_>, outer: Levels, leaves: &mut Leaves<'_>) -> Result<(), DataError> {
    let levels = Levels { definition: outer.definition + i16::from(!column.is_required), ..outer };
    match row.next(None, 0)? {
        Item::Null if column.is_required => return Err(DataError::new("a required column has a null")),
        Item::Null => split_null(column, outer, leaves),
        Item::Array { len, .. } | Item::Map { len, .. } => split_nested(column, len, row, levels, leaves)?,
        item => {
            let leaf = leaves.next().expect("each primitive column has a leaf");
            leaf.push_levels(levels.definition, levels.repetition);
            leaf.push_value(item)?;
        }
    }
    Ok(())
}

/// This is apart from [`split`], so that a primitive value costs no call.
#[inline(never)]
fn split_nested(
    column: &Column,
    len: usize,
    row: &mut Reader<'_>,
    levels: Levels,
    leaves: &mut Leaves<'_>,
) -> Result<(), DataError> {
    if let ColumnType::Struct(fields) = &column.ty {
        return split_struct(fields, len, row, levels, leaves);
    }
    if len == 0 {
        split_null(column, levels, leaves);
        return Ok(());
    }
    let (own, rest) = std::mem::take(leaves).into_slice().split_at_mut(column.leaf_count());
    *leaves = rest.iter_mut();
    let mut inner = Levels { definition: levels.definition + 1, depth: levels.depth + 1, ..levels };
    for _ in 0..len {
        let mut own = own.iter_mut();
        column.ty.children().iter().try_for_each(|child| split(child, row, inner, &mut own))?;
        inner.repetition = inner.depth;
    }
    Ok(())
}

fn primitives<'a>(columns: &'a [Column], found: &mut Vec<&'a Column>) {
    for column in columns {
        if column.ty.is_nested() { primitives(column.ty.children(), found) } else { found.push(column) }
    }
}

fn encode(
    leaf: &mut Leaf,
    properties: WriterPropertiesPtr,
    compression: Compression,
) -> parquet::errors::Result<(Bytes, ColumnCloseResult)> {
    let mut chunk = TrackedWrite::new(Vec::new());
    let pages = SerializedPageWriter::new(&mut chunk);
    let mut pages: Box<dyn PageWriter + '_> = match compression {
        Compression::Zstd { level } => Box::new(ZstdPageWriter { inner: pages, level }),
        _ => Box::new(pages),
    };
    let bounds = leaf.update_metrics();
    let is_compressed_by_crate = !matches!(compression, Compression::None | Compression::Zstd { .. });
    let mut closed = if !is_compressed_by_crate && leaf.has_distinct_strings() {
        let closed = plain_pages::write(leaf, bounds, &mut *pages)?;
        drop(pages);
        closed
    } else {
        let mut writer = get_column_writer(leaf.descriptor.clone(), properties, pages);
        leaf.write(&mut writer)?;
        writer.close()?
    };
    leaf.clear();
    if let Compression::Zstd { .. } = compression {
        closed.metadata = closed.metadata.into_builder().set_compression(Codec::ZSTD(ZstdLevel::default())).build()?;
    }
    leaf.metrics.stored_bytes += closed.metadata.compressed_size();
    Ok((chunk.into_inner()?.into(), closed))
}

impl<'a> ParquetWriter<'a> {
    pub fn new(columns: &'a [Column], compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::None | Compression::Zstd { .. } => Codec::UNCOMPRESSED,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Gzip => Codec::GZIP(GzipLevel::default()),
            Compression::Lz4 => Codec::LZ4_RAW,
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let message = schema::message(columns).map_err(from_parquet)?;
        let file =
            SerializedFileWriter::new(Spool::default(), message, Arc::new(properties.build())).map_err(from_parquet)?;
        let mut found = Vec::new();
        primitives(columns, &mut found);
        let leaves = file
            .schema_descr()
            .columns()
            .iter()
            .zip(found)
            .map(|(descriptor, column)| Leaf::new(descriptor.clone(), column));
        Ok(Self { columns, compression, leaves: leaves.collect(), file, rows: 0, buffered_bytes: 0 })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// This grows only when a row group is written.
    pub fn stored_bytes(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    pub async fn push(&mut self, row: &[u8]) -> Result<()> {
        let (len, mut reader) = crate::rows::open(row)?.ok_or_else(|| Error::fatal("a row is no struct"))?;
        split_struct(self.columns, len, &mut reader, Levels::default(), &mut self.leaves.iter_mut())
            .map_err(Error::fatal)?;
        self.rows += 1;
        self.buffered_bytes += row.len() + self.leaves.len() * VALUE_BYTES;
        if self.buffered_bytes >= ROW_GROUP_BYTES {
            // The future is large, and seldom needed.
            Box::pin(self.write_row_group()).await?;
        }
        if self.rows.is_multiple_of(4096) {
            jobs::pause().await;
        }
        Ok(())
    }

    async fn write_row_group(&mut self) -> Result<()> {
        let properties = self.file.properties().clone();
        let mut group = self.file.next_row_group().map_err(from_parquet)?;
        for leaf in &mut self.leaves {
            let (chunk, closed) = encode(leaf, properties.clone(), self.compression).map_err(from_parquet)?;
            group.append_column(&chunk, closed).map_err(from_parquet)?;
            jobs::pause().await;
        }
        self.buffered_bytes = 0;
        group.close().map(drop).map_err(from_parquet)
    }

    pub async fn finish(mut self) -> Result<ParquetFile> {
        if self.buffered_bytes > 0 {
            self.write_row_group().await?;
        }
        let split_offsets =
            self.file.flushed_row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect();
        let mut content = self.file.into_inner().map_err(from_parquet)?;
        content.seal()?;
        let metrics = self.leaves.into_iter().map(|leaf| leaf.metrics).collect();
        Ok(ParquetFile { content, rows: self.rows, metrics, split_offsets })
    }
}
