//! Writes a table's Parquet files.

use std::rc::Rc;

use ferrule_sdk::prelude::*;

use crate::iceberg::catalog::Table;
use crate::iceberg::format::manifest::{Content, ContentFile, PARQUET};
use crate::iceberg::format::statistics::{MetricsMode, Statistics};
use crate::iceberg::keys::FileKeys;
use crate::iceberg::settings::SinkSettings;
use crate::io::jobs;
use crate::io::spool::Spool;
use crate::parquet_file::{Compression, ParquetFile};
use crate::rows::columns::{Column, find_by_name};

/// Smaller files than Java's 512 MiB keep each compaction short.
const DEFAULT_TARGET_BYTES: u64 = 128 << 20;
const UPLOADS_AT_ONCE: usize = 16;

/// A file that is not yet in the table.
pub struct NewFile {
    pub file: Rc<ContentFile>,
    /// This is `None` once the file is uploaded.
    content: Option<Spool>,
    /// A mirror's data file has its keys.
    pub keys: Option<FileKeys>,
}

/// A table, with the properties that its files are written by.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub table: &'a Table,
    pub settings: &'a SinkSettings,
}

impl Target<'_> {
    fn property(&self, name: &str) -> Option<&str> {
        self.settings.write_properties.get(name).map(|value| value.trim()).or(self.table.property(name))
    }

    pub fn branch(&self) -> &str {
        self.settings.branch(&self.table.name)
    }

    pub fn file_bytes(&self) -> u64 {
        self.property("write.target-file-size-bytes")
            .and_then(|bytes| bytes.parse().ok())
            .unwrap_or(DEFAULT_TARGET_BYTES)
    }

    pub fn compression(&self) -> Compression {
        let level = self.property("write.parquet.compression-level").and_then(|level| level.parse().ok()).unwrap_or(1);
        match self.property("write.parquet.compression-codec").and_then(Compression::named) {
            None | Some(Compression::Zstd { .. }) => Compression::Zstd { level },
            Some(other) => other,
        }
    }

    pub fn statistics(&self, file: &ParquetFile, columns: &[Column]) -> Statistics {
        const PREFIX: &str = "write.metadata.metrics.column.";
        let properties = self.settings.write_properties.iter().chain(&self.table.metadata.properties);
        let own = Vec::from_iter(
            properties.filter_map(|(name, mode)| Some((find_by_name(columns, name.strip_prefix(PREFIX)?)?.id, mode))),
        );
        let mode = |id| own.iter().find(|(column, _)| *column == id).map(|(_, mode)| mode.as_str());
        Statistics::of(file, |id| MetricsMode::named(mode(id).or(self.property("write.metadata.metrics.default"))))
    }

    /// `partition` is the id of a spec, and a partition of that.
    pub fn new_file(
        &self,
        content: Content,
        partition: (i32, &Rc<[u8]>),
        parquet: ParquetFile,
        statistics: &Statistics,
    ) -> NewFile {
        let file = ContentFile {
            content,
            path: self
                .table
                .new_location("data", if content == Content::Data { ".parquet" } else { "-deletes.parquet" }),
            format: PARQUET.into(),
            spec_id: partition.0,
            partition: partition.1.clone(),
            rows: parquet.rows,
            size: parquet.content.len(),
            statistics: statistics.encode(),
        };
        NewFile { file: file.into(), content: Some(parquet.content), keys: None }
    }

    /// After an error, another call uploads the rest.
    pub async fn upload(&self, files: &mut [NewFile]) -> Result<()> {
        let upload = async |new: &mut NewFile| {
            if let Some(content) = &new.content {
                self.table.storage.write(&new.file.path, content).await?;
                runtime::count("bytes_written", content.len());
                new.content = None;
            }
            Ok(())
        };
        jobs::all(UPLOADS_AT_ONCE, files.iter_mut().map(&upload)).await.map(drop)
    }
}
