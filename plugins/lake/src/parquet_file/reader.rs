//! Reads the rows of a Parquet file. It fetches only the wanted columns, a row group at a time, into spools.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ferrule_sdk::prelude::*;
use parquet::basic::Compression as Codec;
use parquet::column::page::PageReader;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::assemble::{Cursor, Plan};
use super::zstd_pages::ZstdPageReader;
use super::{from_parquet, to_parquet};
use crate::io::jobs;
use crate::io::spool::Spool;
use crate::rows::columns::{Column, ColumnType};

/// The first request reads this much of the file's end, which is all of a small file.
const TAIL_BYTES: u64 = 256 << 10;
const MAX_FOOTER_BYTES: u64 = 32 << 20;
const REQUEST_BYTES: u64 = 4 << 20;
const COLUMNS_AT_ONCE: usize = 4;

pub trait RangeSource {
    fn name(&self) -> &str;
    fn size(&self) -> u64;
    async fn read(&self, range: Range<u64>) -> Result<Vec<u8>>;
}

/// One column chunk, which its reader addresses by positions in the whole file.
#[derive(Clone)]
struct Chunk {
    content: Arc<Spool>,
    start: u64,
    position: u64,
}

impl Read for Chunk {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let data = self.content.read(self.position.wrapping_sub(self.start), buffer.len()).map_err(io::Error::other)?;
        buffer[..data.len()].copy_from_slice(&data);
        self.position += data.len() as u64;
        Ok(data.len())
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.content.len()
    }
}

impl ChunkReader for Chunk {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, position: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.content.read(position.wrapping_sub(self.start), len).map_err(to_parquet)?.into())
    }
}

fn cursor(
    chunk: Chunk,
    column: &ColumnChunkMetaData,
    rows: usize,
    wanted: &ColumnType,
) -> Result<Cursor, ParquetError> {
    let pages: Box<dyn PageReader> = match column.compression() {
        Codec::ZSTD(_) => {
            let plain = column.clone().into_builder().set_compression(Codec::UNCOMPRESSED).build()?;
            Box::new(ZstdPageReader(SerializedPageReader::new(chunk.into(), &plain, rows, None)?))
        }
        _ => Box::new(SerializedPageReader::new(chunk.into(), column, rows, None)?),
    };
    Cursor::new(get_column_reader(column.column_descr_ptr(), pages), column.column_descr_ptr(), wanted.clone())
}

pub struct ParquetReader<S> {
    source: S,
    tail: Vec<u8>,
    metadata: ParquetMetaData,
    plan: Plan,
    next_group: usize,
    cursors: Vec<Cursor>,
    /// The position of the next row in the file.
    position: u64,
    batch_end: u64,
    group_end: u64,
    row: Vec<u8>,
}

fn in_file(source: &impl RangeSource, error: ParquetError) -> Error {
    let error = from_parquet(error);
    Error { message: format!("{} cannot be read: {}", source.name(), error.message), ..error }
}

impl<S: RangeSource> ParquetReader<S> {
    pub async fn open(source: S, columns: &[Column]) -> Result<Self> {
        let size = source.size();
        let mut tail = source.read(size.saturating_sub(TAIL_BYTES)..size).await?;
        let footer_len = match tail.last_chunk() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])) + 8,
            _ => u64::MAX,
        };
        if footer_len > size.min(MAX_FOOTER_BYTES) {
            return Err(Error::fatal(format!("{} is not a Parquet file, or is encrypted", source.name())));
        }
        if footer_len > tail.len() as u64 {
            tail = source.read(size - footer_len..size).await?;
        }
        let footer = &tail[tail.len() - footer_len as usize..tail.len() - 8];
        let metadata = ParquetMetaDataReader::decode_metadata(footer).map_err(|error| in_file(&source, error))?;
        let plan =
            Plan::new(metadata.file_metadata().schema_descr(), columns).map_err(|error| in_file(&source, error))?;
        let (cursors, row) = Default::default();
        Ok(Self { source, tail, metadata, plan, next_group: 0, cursors, position: 0, batch_end: 0, group_end: 0, row })
    }

    async fn fetch(&self, column: &ColumnChunkMetaData) -> Result<Chunk> {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()) as u64;
        let end = start.saturating_add(column.compressed_size() as u64);
        if end > self.source.size() {
            return Err(in_file(&self.source, ParquetError::EOF("a column lies outside of it".into())));
        }
        let mut content = Spool::default();
        match start.checked_sub(self.source.size() - self.tail.len() as u64) {
            Some(in_tail) => content.append(&self.tail[in_tail as usize..][..(end - start) as usize])?,
            None => {
                for from in (start..end).step_by(REQUEST_BYTES as usize) {
                    content.append(&self.source.read(from..end.min(from + REQUEST_BYTES)).await?)?;
                }
            }
        }
        Ok(Chunk { content: content.into(), start, position: start })
    }

    /// Opens the next row group that reaches `wanted`, and returns whether there is one.
    async fn open_group(&mut self, wanted: u64) -> Result<bool> {
        self.cursors.clear();
        while self.group_end <= wanted {
            let Some(group) = self.metadata.row_groups().get(self.next_group) else { return Ok(false) };
            self.next_group += 1;
            self.position = self.group_end;
            self.group_end += group.num_rows() as u64;
        }
        self.batch_end = self.position;
        let group = self.metadata.row_group(self.next_group - 1);
        let this = &*self;
        let open = |(index, ty): &(usize, ColumnType)| {
            let (column, ty) = (group.column(*index), ty.clone());
            async move {
                cursor(this.fetch(column).await?, column, group.num_rows() as usize, &ty)
                    .map_err(|error| in_file(&this.source, error))
            }
        };
        self.cursors = jobs::all(COLUMNS_AT_ONCE, self.plan.leaves.iter().map(open)).await?;
        Ok(true)
    }

    fn fill(&mut self) -> Result<(), ParquetError> {
        let counts = self.cursors.iter_mut().map(Cursor::fill).collect::<Result<Vec<_>, _>>()?;
        if counts.iter().any(|count| *count == 0 || *count != counts[0]) {
            return Err(ParquetError::EOF("a column has too few rows".into()));
        }
        self.batch_end = counts.first().map_or(self.group_end, |rows| self.position + *rows as u64);
        Ok(())
    }

    /// Returns the row at a position, which must be beyond that of the last call.
    pub async fn row_at(&mut self, wanted: u64) -> Result<Option<&[u8]>> {
        if wanted >= self.group_end && !Box::pin(self.open_group(wanted)).await? {
            return Ok(None);
        }
        while self.position <= wanted {
            if self.position == self.batch_end {
                jobs::pause().await;
                self.fill().map_err(|error| in_file(&self.source, error))?;
            }
            if self.batch_end <= wanted {
                self.position = self.batch_end;
                continue;
            }
            self.row.clear();
            self.plan.assemble(&mut self.cursors, &mut self.row).map_err(|error| in_file(&self.source, error))?;
            self.position += 1;
        }
        Ok(Some(&self.row))
    }

    /// Returns the next row, with its position.
    pub async fn next_row(&mut self) -> Result<Option<(u64, &[u8])>> {
        let position = self.position;
        Ok(self.row_at(position).await?.map(|row| (position, row)))
    }
}
