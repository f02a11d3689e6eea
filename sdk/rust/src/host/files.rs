//! Files that the connector's config grants.

use std::time::Duration;

use super::backend;
use super::types::{IoError, IoErrorKind, IoResult, millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Creates the file if it is missing. Reading is allowed too.
    Append,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    pub size: u64,
    /// Two names of one file have the same identity.
    pub identity: (u64, u64),
}

pub struct File(backend::File);

impl File {
    pub fn open(path: &str, mode: Mode) -> IoResult<Self> {
        Ok(Self(backend::File::open(path, mode.into())?))
    }

    /// Reads at most 16 MiB. Within that, it returns less than was asked only at the end of the file.
    pub fn read(&self, position: u64, len: u32) -> IoResult<Vec<u8>> {
        self.0.read(position, len).map_err(Into::into)
    }

    /// Appends by different tasks never mix.
    pub fn append(&self, data: &[u8]) -> IoResult<()> {
        self.0.append(data, None)?;
        Ok(())
    }

    /// Appends only if the file has this size, and returns whether it appended.
    pub fn append_at(&self, size: u64, data: &[u8]) -> IoResult<bool> {
        self.0.append(data, Some(size)).map_err(Into::into)
    }

    /// Returns once the contents would survive a power cut.
    pub fn sync(&self) -> IoResult<()> {
        self.0.sync().map_err(Into::into)
    }

    pub fn status(&self) -> IoResult<FileStatus> {
        Ok(self.0.status()?.into())
    }
}

/// Looks up the file that has this name now, if there is one.
pub fn status(path: &str) -> IoResult<Option<FileStatus>> {
    match backend::status(path).map_err(IoError::from) {
        Err(IoError { kind: IoErrorKind::NotFound, .. }) => Ok(None),
        other => Ok(Some(other?.into())),
    }
}

/// Returns when the file may have changed since the last call, after `timeout`, or on an interrupt.
pub fn wait_for_change(path: &str, timeout: Duration) -> IoResult<()> {
    backend::wait_for_change(path, millis(timeout)).map_err(Into::into)
}
