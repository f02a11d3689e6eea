//! Zstandard for Parquet's pages. The crate's own needs a C compiler, so it is told that the pages are uncompressed.

use bytes::Bytes;
use ferrule_sdk::zstd;
use parquet::column::page::{CompressedPage, Page, PageMetadata, PageReader, PageWriteSpec, PageWriter};
use parquet::errors::{ParquetError, Result};

use super::to_parquet;

/// Gives the page's bytes, and how many of them at the start are never compressed.
fn content(page: &mut Page) -> (&mut Bytes, usize) {
    match page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        Page::DataPageV2 { buf, is_compressed: false, .. } => {
            let len = buf.len();
            (buf, len)
        }
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, def_levels_byte_len.saturating_add(*rep_levels_byte_len) as usize)
        }
    }
}

pub struct ZstdPageWriter<W> {
    pub inner: W,
    pub level: u8,
}

impl<W: PageWriter> PageWriter for ZstdPageWriter<W> {
    fn write_page(&mut self, plain: CompressedPage) -> Result<PageWriteSpec> {
        let mut page = plain.compressed_page().clone();
        let (bytes, _) = content(&mut page);
        *bytes = zstd::compress(bytes, self.level).map_err(|error| to_parquet(error.into()))?.into();
        self.inner.write_page(CompressedPage::new(page, plain.uncompressed_size()))
    }

    fn close(&mut self) -> Result<()> {
        self.inner.close()
    }
}

pub struct ZstdPageReader<R>(pub R);

impl<R: PageReader> PageReader for ZstdPageReader<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.0.get_next_page()? else { return Ok(None) };
        let (bytes, plain_len) = content(&mut page);
        let (levels, compressed) =
            bytes.split_at_checked(plain_len).ok_or(ParquetError::General("a page is too short".into()))?;
        if !compressed.is_empty() {
            let values = zstd::decompress(compressed).map_err(|error| to_parquet(error.into()))?;
            *bytes = if levels.is_empty() { values.into() } else { [levels, &values].concat().into() };
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}

impl<R: PageReader> Iterator for ZstdPageReader<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
