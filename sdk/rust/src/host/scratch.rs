//! Files for what does not fit the plugin's memory. They have no name, need no grant, and are gone once dropped.

use super::backend;
use super::types::IoResult;

pub struct ScratchFile(pub(super) backend::ScratchFile);

impl ScratchFile {
    pub fn create() -> IoResult<Self> {
        Ok(Self(backend::ScratchFile::create()?))
    }

    /// The file grows as needed.
    pub fn write(&self, position: u64, data: &[u8]) -> IoResult<()> {
        self.0.write(position, data).map_err(Into::into)
    }

    /// Reads exactly `len` bytes, which are at most 16 MiB.
    pub fn read(&self, position: u64, len: u32) -> IoResult<Vec<u8>> {
        self.0.read(position, len).map_err(Into::into)
    }
}
