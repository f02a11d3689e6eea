pub mod watch;

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{self as sys, OFlags, ResolveFlags};
use wasmtime::component::Resource;

use super::{IoError, IoErrorKind, IoResult, blocking};
use crate::bindings::host::files::{FileStatus, Host, HostFile, Mode};
use crate::instance::State;

const MAX_READ_BYTES: u32 = 16 << 20;

/// Keep two tasks' appends to one file apart, even when a write is cut short. A file's inode picks its lock.
static APPENDING: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];

#[derive(Clone)]
pub struct OpenFile(Arc<Opened>);

struct Opened {
    file: File,
    path: String,
    /// False for a device such as `/dev/null`, which cannot be synced.
    regular: bool,
}

fn open(real: &Path, mode: Mode) -> io::Result<(File, bool)> {
    let (access, rights) = match mode {
        Mode::Read => (OFlags::RDONLY, 0),
        Mode::Append => (OFlags::RDWR | OFlags::APPEND | OFlags::CREATE, 0o666),
    };
    // The path was checked with its links followed, so a link in it now was put there since.
    let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(sys::openat2(sys::CWD, real, flags, rights.into(), ResolveFlags::NO_SYMLINKS)?);
    let kind = file.metadata()?.file_type();
    if !(kind.is_file() || (kind.is_char_device() && mode == Mode::Append)) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "not a regular file"));
    }
    if let (Mode::Append, true, Some(folder)) = (mode, kind.is_file(), real.parent()) {
        File::open(folder)?.sync_all()?;
    }
    Ok((file, kind.is_file()))
}

fn status(metadata: Metadata) -> FileStatus {
    FileStatus { size: metadata.len(), identity: (metadata.dev(), metadata.ino()) }
}

fn read_at(file: &File, position: u64, len: u32) -> io::Result<Vec<u8>> {
    let len = file.metadata()?.len().saturating_sub(position).min(len.min(MAX_READ_BYTES).into()) as usize;
    let mut data = Vec::with_capacity(len);
    while data.len() < len {
        let at = position + data.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(&mut data), at))? == 0 {
            break;
        }
    }
    data.truncate(len);
    Ok(data)
}

fn append(mut file: &File, data: &[u8], if_size: Option<u64>) -> io::Result<bool> {
    let _alone = APPENDING[file.metadata()?.ino() as usize % APPENDING.len()].lock();
    if if_size.is_some() && if_size != Some(file.metadata()?.len()) {
        return Ok(false);
    }
    file.write_all(data).map(|()| true)
}

impl State {
    async fn with_file<T: Send + 'static>(
        &mut self,
        file: Resource<OpenFile>,
        call: impl FnOnce(&Opened) -> io::Result<T> + Send + 'static,
    ) -> wasmtime::Result<IoResult<T>> {
        let OpenFile(opened) = self.table.get(&file)?.clone();
        Ok(blocking(move || call(&opened).map_err(|error| IoError::from_os(&opened.path, &error))).await)
    }
}

impl HostFile for State {
    async fn open(&mut self, path: String, mode: Mode) -> wasmtime::Result<IoResult<Resource<OpenFile>>> {
        let grants = self.environment.grants.clone();
        let opened = blocking(move || {
            let real = grants.check_path(&path, mode == Mode::Append).map_err(IoError::denied)?;
            let (file, regular) = open(&real, mode).map_err(|error| IoError::from_os(&path, &error))?;
            Ok(OpenFile(Arc::new(Opened { file, path, regular })))
        });
        Ok(opened.await.and_then(|file| self.table.push(file).map_err(too_many_open)))
    }

    async fn read(&mut self, file: Resource<OpenFile>, position: u64, len: u32) -> wasmtime::Result<IoResult<Vec<u8>>> {
        self.with_file(file, move |opened| read_at(&opened.file, position, len)).await
    }

    async fn append(
        &mut self,
        file: Resource<OpenFile>,
        data: Vec<u8>,
        if_size: Option<u64>,
    ) -> wasmtime::Result<IoResult<bool>> {
        self.with_file(file, move |opened| append(&opened.file, &data, if_size)).await
    }

    async fn sync(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<IoResult<()>> {
        self.with_file(file, |opened| if opened.regular { opened.file.sync_data() } else { Ok(()) }).await
    }

    async fn status(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<IoResult<FileStatus>> {
        self.with_file(file, |opened| opened.file.metadata().map(status)).await
    }

    async fn drop(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<()> {
        self.table.delete(file)?;
        Ok(())
    }
}

pub(super) fn too_many_open(_: wasmtime::component::ResourceTableError) -> IoError {
    IoError::new(IoErrorKind::Other, "the plugin has too many files and connections open")
}

impl Host for State {
    async fn status(&mut self, path: String) -> wasmtime::Result<IoResult<FileStatus>> {
        let grants = self.environment.grants.clone();
        let found = blocking(move || {
            let real = grants.check_path(&path, false).map_err(IoError::denied)?;
            real.symlink_metadata().map(status).map_err(|error| IoError::from_os(&path, &error))
        });
        Ok(found.await)
    }

    async fn wait_for_change(&mut self, path: String, timeout_ms: u32) -> wasmtime::Result<IoResult<()>> {
        Ok(self.wait_for_file(path, timeout_ms).await)
    }
}
