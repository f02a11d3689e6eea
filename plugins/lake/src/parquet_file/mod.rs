//! Writes rows as Parquet, and reads them back. The `parquet` crate does the pages, and this the nesting.

mod assemble;
mod leaf;
mod plain_pages;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod writer;
mod zstd_pages;

use ferrule_sdk::prelude::*;
use parquet::errors::ParquetError;

pub use self::leaf::Bound;
pub use self::reader::{ParquetReader, RangeSource};
pub use self::writer::{Compression, ParquetFile, ParquetWriter};
use crate::io::spool::from_io;

/// An error of a spool keeps its kind.
fn from_parquet(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<std::io::Error>() {
            Ok(error) => from_io(*error),
            Err(other) => Error::fatal(other),
        },
        other => Error::fatal(other),
    }
}

fn to_parquet(error: Error) -> ParquetError {
    std::io::Error::other(error).into()
}
