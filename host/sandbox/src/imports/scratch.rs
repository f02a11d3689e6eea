//! The `scratch` import: files with no name, under a limit on their total size.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use wasmtime::component::Resource;

use super::files::{MAX_READ_BYTES, read_at};
use super::io::{IoError, IoResult, Trappable, blocking};
use super::view::View;
use crate::bindings::host::scratch::{Host, HostScratchFile};
use crate::resources::ScratchFile;

#[derive(Clone, Debug)]
pub struct ScratchSpace {
    pub folder: PathBuf,
    /// The most that one instance's files may hold together.
    pub max_bytes: u64,
}

impl ScratchSpace {
    pub const DEFAULT_BYTES: u64 = 16 << 30;
}

impl Default for ScratchSpace {
    fn default() -> Self {
        Self { folder: std::env::temp_dir(), max_bytes: Self::DEFAULT_BYTES }
    }
}

pub struct Scratch {
    space: ScratchSpace,
    used_bytes: u64,
}

impl Scratch {
    pub fn new(space: ScratchSpace) -> Self {
        Self { space, used_bytes: 0 }
    }

    async fn run<T: Send + 'static>(&self, call: impl FnOnce() -> io::Result<T> + Send + 'static) -> IoResult<T> {
        let subject = format!("a scratch file in {}, which is under data.dir", self.space.folder.display());
        blocking(move || call().map_err(|error| IoError::from_os(subject, &error))).await
    }
}

impl Host for View<'_, Scratch> {}

impl HostScratchFile for View<'_, Scratch> {
    async fn create(&mut self) -> Trappable<Resource<ScratchFile>> {
        let folder = self.state.space.folder.clone();
        let created = self.state.run(move || {
            std::fs::create_dir_all(&folder)?;
            Ok(ScratchFile { file: tempfile::tempfile_in(folder)?.into(), size: 0 })
        });
        Ok(created.await.and_then(|file| self.table.push(file).map_err(|_| IoError::too_many_handles())))
    }

    async fn write(&mut self, handle: Resource<ScratchFile>, position: u64, data: Vec<u8>) -> Trappable<()> {
        let ScratchFile { file, size } = self.table.get_mut(&handle)?;
        let growth = position.saturating_add(data.len() as u64).saturating_sub(*size);
        let limit = self.state.space.max_bytes;
        if growth > limit - self.state.used_bytes {
            let message = format!("the plugin's scratch files may have {limit} bytes. Raise sandbox.scratch.bytes");
            return Ok(Err(IoError::other(message)));
        }
        *size += growth;
        self.state.used_bytes += growth;
        let file = file.clone();
        Ok(self.state.run(move || file.write_all_at(&data, position)).await)
    }

    async fn read(&mut self, handle: Resource<ScratchFile>, position: u64, len: u32) -> Trappable<Vec<u8>> {
        let ScratchFile { file, size } = self.table.get(&handle)?;
        if len > MAX_READ_BYTES || position.saturating_add(len.into()) > *size {
            return Ok(Err(IoError::other("a read must lie within its scratch file, and may have 16 MiB")));
        }
        let file = file.clone();
        Ok(self.state.run(move || read_at(&file, position, len)).await)
    }

    async fn drop(&mut self, handle: Resource<ScratchFile>) -> wasmtime::Result<()> {
        let ScratchFile { file, size } = self.table.delete(handle)?;
        self.state.used_bytes -= size;
        // To close a large file takes long.
        tokio::task::spawn_blocking(move || drop(file));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{borrow, view};

    #[tokio::test]
    async fn files_have_no_name_and_share_one_limit() {
        let dir = tempfile::tempdir().unwrap();
        let mut scratch = view(Scratch::new(ScratchSpace { folder: dir.path().into(), max_bytes: 10 }));
        for _ in 0..2 {
            let file = scratch.create().await.unwrap().unwrap();
            scratch.write(borrow(&file), 7, b"abc".into()).await.unwrap().unwrap();
            scratch.write(borrow(&file), 6, b"xy".into()).await.unwrap().unwrap();
            assert_eq!(scratch.read(borrow(&file), 6, 4).await.unwrap().unwrap(), b"xybc");
            assert!(scratch.read(borrow(&file), 6, 5).await.unwrap().is_err());
            for position in [10, u64::MAX] {
                let refusal = scratch.write(borrow(&file), position, b"d".into()).await.unwrap().unwrap_err();
                assert!(refusal.message.contains("sandbox.scratch.bytes"));
            }
            assert_eq!(dir.path().read_dir().unwrap().count(), 0);
            scratch.drop(file).await.unwrap();
        }
    }
}
