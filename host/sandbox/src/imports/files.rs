//! The `files` import: reading, appending to and watching granted files.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::fs::{CWD, OFlags, ResolveFlags, openat2};
use rustix::io::{pread, retry_on_intr};
use wasmtime::component::Resource;

use super::file_watcher::{FileWatcher, Watch};
use super::io::{IoError, IoErrorKind, IoResult, Trappable, blocking};
use super::view::View;
use crate::bindings::host::files::{FileStatus, Host, HostFile, Mode};
use crate::grants::{Access, Grants};
use crate::resources::{OpenFile, SharedFile};

pub(super) const MAX_READ_BYTES: u32 = 16 << 20;
const MAX_WATCHES: usize = 1024;
/// A file whose changes the kernel does not report is polled at this interval.
const POLL_INTERVAL_MS: u32 = 1000;

/// These keep two tasks' appends to one file from mixing, even if a write is cut short. A file's inode picks its lock.
static APPEND_LOCKS: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];

pub struct Files {
    grants: Arc<Grants>,
    watcher: Arc<FileWatcher>,
    /// The key is the path as the guest wrote it.
    watches: HashMap<String, Watch>,
}

impl Files {
    pub fn new(grants: Arc<Grants>, watcher: Arc<FileWatcher>) -> Self {
        Self { grants, watcher, watches: HashMap::new() }
    }

    /// Starts watching the path, in place of any earlier watch on it.
    async fn watch(&mut self, path: String) -> IoResult<()> {
        if self.watches.len() >= MAX_WATCHES && !self.watches.contains_key(&path) {
            return Err(IoError::other(format!("a plugin may watch {MAX_WATCHES} files")));
        }
        let grants = self.grants.clone();
        let watcher = self.watcher.clone();
        let name = path.clone();
        let watch = blocking(move || {
            let real = grants.check_path(&name, Access::Read).map_err(IoError::denied)?;
            Ok(Watch::new(watcher, Path::new(&name), real))
        });
        self.watches.insert(path, watch.await?);
        Ok(())
    }
}

impl Host for View<'_, Files> {
    async fn status(&mut self, path: String) -> Trappable<FileStatus> {
        let grants = self.state.grants.clone();
        let status = blocking(move || {
            let real = grants.check_path(&path, Access::Read).map_err(IoError::denied)?;
            real.symlink_metadata().map(file_status).map_err(|error| IoError::from_os(&path, &error))
        });
        Ok(status.await)
    }

    async fn wait_for_change(&mut self, path: String, timeout_ms: u32) -> Trappable<()> {
        if let Some(watch) = self.state.watches.get(&path) {
            let timeout_ms = if watch.is_reliable { timeout_ms } else { timeout_ms.min(POLL_INTERVAL_MS) };
            let waited = self.interruptible.wait(&path, timeout_ms, watch.changed().map(Ok)).await;
            // A timeout renews the watch too, because no event tells us that a folder further up was moved.
            let timed_out = waited.is_err_and(|error| error.kind == IoErrorKind::TimedOut);
            if !timed_out && !watch.is_outdated() {
                return Ok(Ok(()));
            }
        }
        Ok(self.state.watch(path).await)
    }
}

impl HostFile for View<'_, Files> {
    async fn open(&mut self, path: String, mode: Mode) -> Trappable<Resource<SharedFile>> {
        let grants = self.state.grants.clone();
        let access = if mode == Mode::Append { Access::Write } else { Access::Read };
        let opened = blocking(move || {
            let real = grants.check_path(&path, access).map_err(IoError::denied)?;
            open(&path, &real, mode).map_err(|error| IoError::from_os(&path, &error))
        });
        Ok(opened.await.and_then(|file| self.table.push(Arc::new(file)).map_err(|_| IoError::too_many_handles())))
    }

    async fn read(&mut self, file: Resource<SharedFile>, position: u64, len: u32) -> Trappable<Vec<u8>> {
        Ok(with_file(self.table.get(&file)?, move |open| read_at(&open.file, position, len)).await)
    }

    async fn append(&mut self, file: Resource<SharedFile>, data: Vec<u8>, if_size: Option<u64>) -> Trappable<bool> {
        Ok(with_file(self.table.get(&file)?, move |open| append(&open.file, &data, if_size)).await)
    }

    async fn sync(&mut self, file: Resource<SharedFile>) -> Trappable<()> {
        Ok(with_file(self.table.get(&file)?, |open| if open.is_regular { open.file.sync_data() } else { Ok(()) }).await)
    }

    async fn status(&mut self, file: Resource<SharedFile>) -> Trappable<FileStatus> {
        Ok(with_file(self.table.get(&file)?, |open| open.file.metadata().map(file_status)).await)
    }

    async fn drop(&mut self, file: Resource<SharedFile>) -> wasmtime::Result<()> {
        self.table.delete(file)?;
        Ok(())
    }
}

async fn with_file<T: Send + 'static>(
    file: &SharedFile,
    call: impl FnOnce(&OpenFile) -> io::Result<T> + Send + 'static,
) -> IoResult<T> {
    let file = file.clone();
    blocking(move || call(&file).map_err(|error| IoError::from_os(&file.path, &error))).await
}

fn open(path: &str, real: &Path, mode: Mode) -> io::Result<OpenFile> {
    let (access, permissions) = match mode {
        Mode::Read => (OFlags::RDONLY, 0),
        Mode::Append => (OFlags::RDWR | OFlags::APPEND | OFlags::CREATE, 0o666),
    };
    let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    // `real` had no links when its grant was checked, so any link in it now could lead outside the grant.
    let file = File::from(openat2(CWD, real, flags, permissions.into(), ResolveFlags::NO_SYMLINKS)?);
    let file_type = file.metadata()?.file_type();
    let is_regular = file_type.is_file();
    let is_output_device = file_type.is_char_device() && mode == Mode::Append;
    if !is_regular && !is_output_device {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "not a regular file"));
    }
    // A new file survives a power cut only once its folder is synced.
    if is_regular
        && mode == Mode::Append
        && let Some(folder) = real.parent()
    {
        File::open(folder)?.sync_all()?;
    }
    Ok(OpenFile { file, path: path.into(), is_regular })
}

fn file_status(metadata: Metadata) -> FileStatus {
    FileStatus { size: metadata.len(), identity: (metadata.dev(), metadata.ino()) }
}

pub(super) fn read_at(file: &File, position: u64, len: u32) -> io::Result<Vec<u8>> {
    let available = file.metadata()?.len().saturating_sub(position);
    let len = available.min(len.min(MAX_READ_BYTES).into()) as usize;
    let mut data = Vec::with_capacity(len);
    while data.len() < len {
        let next = position + data.len() as u64;
        let count = retry_on_intr(|| pread(file, spare_capacity(&mut data), next))?;
        if count == 0 {
            break;
        }
    }
    data.truncate(len);
    Ok(data)
}

fn append(mut file: &File, data: &[u8], if_size: Option<u64>) -> io::Result<bool> {
    let _guard = APPEND_LOCKS[file.metadata()?.ino() as usize % APPEND_LOCKS.len()].lock();
    if let Some(expected) = if_size
        && file.metadata()?.len() != expected
    {
        return Ok(false);
    }
    file.write_all(data)?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::{borrow, grants, view};

    #[tokio::test]
    async fn granted_files_can_be_used_up_to_the_limit_on_handles() {
        let dir = tempfile::tempdir().unwrap();
        let path = format!("{}/file", dir.path().display());
        let mut files = view(Files::new(grants("sandbox.write.paths", dir.path().display()), Arc::default()));
        let file = files.open(path.clone(), Mode::Append).await.unwrap().unwrap();
        assert!(files.append(borrow(&file), b"abc".into(), Some(0)).await.unwrap().unwrap());
        assert!(!files.append(borrow(&file), b"def".into(), Some(0)).await.unwrap().unwrap());
        assert_eq!(files.read(borrow(&file), 1, 100).await.unwrap().unwrap(), b"bc");

        assert!(files.open(path.clone(), Mode::Read).await.unwrap().unwrap_err().message.contains("too many files"));
        files.drop(file).await.unwrap();
        assert!(files.open(path, Mode::Read).await.unwrap().is_ok());
    }

    #[tokio::test]
    async fn a_read_grant_allows_no_append_and_no_other_path() {
        let dir = tempfile::tempdir().unwrap();
        let [granted, other] = ["granted", "other"].map(|name| format!("{}/{name}", dir.path().display()));
        let mut files = view(Files::new(grants("sandbox.read.paths", &granted), Arc::default()));
        assert!(files.wait_for_change(granted.clone(), 0).await.unwrap().is_ok());
        assert_eq!(files.open(granted, Mode::Append).await.unwrap().unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(Host::status(&mut files, other.clone()).await.unwrap().unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(files.wait_for_change(other, 0).await.unwrap().unwrap_err().kind, IoErrorKind::Denied);
    }
}
