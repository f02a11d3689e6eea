//! Writes a column of mostly distinct strings, whose bytes are in the plain encoding already.
//!
//! The `parquet` crate would count a reference to each value, compare it twice and copy it in two parts.

use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use super::leaf::{Bound, Leaf};

/// These three are the crate's own defaults.
const PAGE_VALUES: usize = 20_000;
const PAGE_BYTES: usize = 1 << 20;
const MAX_BOUND_BYTES: usize = 64;

/// Writes the levels as runs, after their length. Each must fit in a byte.
fn put_definitions(levels: &[i16], page: &mut Vec<u8>) {
    let mut runs = Vec::new();
    for run in levels.chunk_by(PartialEq::eq) {
        // A run's header is twice its length as a varint, which is also Avro's form of that length.
        crate::avro_file::put_long(&mut runs, run.len() as i64);
        runs.push(run[0] as u8);
    }
    page.extend((runs.len() as u32).to_le_bytes());
    page.extend(runs);
}

fn statistics(bounds: Option<(Bound, Bound)>, nulls: usize) -> Statistics {
    let (low, high) = match bounds {
        Some((Bound::Bytes(low), Bound::Bytes(high))) if low.len().max(high.len()) <= MAX_BOUND_BYTES => {
            (Some(ByteArray::from(low)), Some(ByteArray::from(high)))
        }
        _ => (None, None),
    };
    Statistics::byte_array(low, high, None, Some(nulls as u64), false)
}

/// `pages` must do any compression itself. `bounds` are those of the leaf's values.
pub fn write(leaf: &Leaf, bounds: Option<(Bound, Bound)>, pages: &mut dyn PageWriter) -> Result<ColumnCloseResult> {
    let max_definition = leaf.descriptor.max_def_level();
    let mut levels = &leaf.definitions[..];
    let mut ends = leaf.words.iter();
    let mut start = 0;
    let mut stored_bytes = 0;
    let mut plain_bytes = 0;
    while !levels.is_empty() {
        let mut end = start;
        let mut count = 0;
        while count < levels.len().min(PAGE_VALUES) && end - start < PAGE_BYTES {
            if levels[count] == max_definition {
                end = *ends.next().expect("each defined level has a value") as usize;
            }
            count += 1;
        }
        let mut content = Vec::new();
        if max_definition > 0 {
            put_definitions(&levels[..count], &mut content);
        }
        content.extend_from_slice(&leaf.bytes[start..end]);
        let len = content.len();
        let page = Page::DataPage {
            buf: content.into(),
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written = pages.write_page(CompressedPage::new(page, len))?;
        stored_bytes += written.compressed_size;
        plain_bytes += written.uncompressed_size;
        levels = &levels[count..];
        start = end;
    }
    pages.close()?;
    let rows = leaf.definitions.len();
    let metadata = ColumnChunkMetaData::builder(leaf.descriptor.clone())
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
        .set_num_values(rows as i64)
        .set_total_compressed_size(stored_bytes as i64)
        .set_total_uncompressed_size(plain_bytes as i64)
        .set_data_page_offset(0)
        .set_statistics(statistics(bounds, rows - leaf.words.len()))
        .build()?;
    Ok(ColumnCloseResult {
        bytes_written: stored_bytes as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    })
}
