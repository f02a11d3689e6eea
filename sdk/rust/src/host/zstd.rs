//! Zstandard, for data of at most 64 MiB. The worker does the work, so a native test cannot use it.

use super::backend;
use super::types::IoResult;

/// The level is from 1 to 19.
pub fn compress(data: &[u8], level: u8) -> IoResult<Vec<u8>> {
    backend::zstd::compress(data, level).map_err(Into::into)
}

pub fn decompress(data: &[u8]) -> IoResult<Vec<u8>> {
    backend::zstd::decompress(data).map_err(Into::into)
}
