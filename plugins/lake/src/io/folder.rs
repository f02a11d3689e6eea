//! Files in a granted folder, through WASI. The `files` import can neither make folders nor remove files.

use ferrule_sdk::prelude::*;
use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, DescriptorType, ErrorCode, OpenFlags, PathFlags};

use super::random_bytes;
use super::spool::Spool;

thread_local!(static GRANTED: Vec<(Descriptor, String)> = preopens::get_directories());

/// Calls `work` with a granted folder, and the path within it. A missing file gives `None`.
fn within<T>(path: &str, work: impl FnOnce(&Descriptor, &str) -> Result<T, ErrorCode>) -> Result<Option<T>> {
    GRANTED.with(|granted| {
        let relative = |root: &str| path.strip_prefix(root.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let Some((root, rest)) = granted.iter().find_map(|(root, name)| Some((root, relative(name)?))) else {
            return Err(Error::bad_config(format!(
                "the plugin is not granted {path}. Create its folder, and add that to sandbox.write.paths as an absolute path"
            )));
        };
        match work(root, &format!(".{rest}")) {
            Ok(value) => Ok(Some(value)),
            Err(ErrorCode::NoEntry) => Ok(None),
            Err(code @ (ErrorCode::InsufficientSpace | ErrorCode::Quota | ErrorCode::Io)) => {
                Err(Error::retriable(format!("{path}: {}", code.name())))
            }
            Err(code) => Err(Error::bad_config(format!("{path}: {}. Check the folder's permissions", code.name()))),
        }
    })
}

fn open_folder(root: &Descriptor, path: &str) -> Result<Descriptor, ErrorCode> {
    root.open_at(PathFlags::empty(), path, OpenFlags::DIRECTORY, DescriptorFlags::READ)
}

/// A new name survives a power cut only once its folder is synced.
fn sync_parent(root: &Descriptor, path: &str) -> Result<(), ErrorCode> {
    open_folder(root, path.rsplit_once('/').map_or(".", |(parent, _)| parent))?.sync()
}

fn create_parents(root: &Descriptor, path: &str) -> Result<(), ErrorCode> {
    for (end, _) in path.match_indices('/').skip(1) {
        match root.create_directory_at(&path[..end]) {
            Err(ErrorCode::Exist) => {}
            created => created.and_then(|()| sync_parent(root, &path[..end]))?,
        }
    }
    Ok(())
}

/// Reads less than was asked only at the end of the file.
pub fn read(path: &str, start: u64, len: u64) -> Result<Option<Vec<u8>>> {
    within(path, |root, path| {
        let file = root.open_at(PathFlags::empty(), path, OpenFlags::empty(), DescriptorFlags::READ)?;
        let len = len.min(file.stat()?.size.saturating_sub(start));
        let mut data = Vec::with_capacity(len as usize);
        while (data.len() as u64) < len {
            let (chunk, is_end) = file.read(len - data.len() as u64, start + data.len() as u64)?;
            data.extend(chunk);
            if is_end {
                break;
            }
        }
        Ok(data)
    })
}

fn write_new(path: &str, content: &Spool) -> Result<()> {
    let gone = || Error::retriable(format!("the folder of {path} was removed"));
    let created = within(path, |root, path| {
        create_parents(root, path)?;
        root.open_at(PathFlags::empty(), path, OpenFlags::CREATE | OpenFlags::TRUNCATE, DescriptorFlags::WRITE)
    });
    let file = created?.ok_or_else(gone)?;
    let mut position = 0;
    for chunk in content.chunks() {
        let chunk = chunk?;
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let written = within(path, |_, _| file.write(rest, position))?.ok_or_else(gone)?;
            position += written;
            rest = &rest[written as usize..];
        }
    }
    within(path, |_, _| file.sync())?.ok_or_else(gone)
}

/// The file appears whole. Unless it `replaces` one, this returns false if the name is taken.
pub fn write(path: &str, content: &Spool, replaces: bool) -> Result<bool> {
    let suffix = format!(".{}.tmp", hex::encode(random_bytes::<8>()));
    let temporary = format!("{path}{suffix}");
    let publish = |root: &Descriptor, path: &str| {
        let temporary = format!("{path}{suffix}");
        let named = if replaces {
            root.rename_at(&temporary, root, path)
        } else {
            root.link_at(PathFlags::empty(), &temporary, root, path)
        };
        match named {
            Err(ErrorCode::Exist) => Ok(false),
            named => named.and_then(|()| sync_parent(root, path)).map(|()| true),
        }
    };
    let published = write_new(&temporary, content).and_then(|()| within(path, publish));
    delete(&temporary)?;
    published?.ok_or_else(|| Error::retriable(format!("the folder of {path} was removed")))
}

pub fn delete(path: &str) -> Result<()> {
    within(path, |root, path| root.unlink_file_at(path)).map(drop)
}

/// Gives the name of each entry, and whether it is a folder.
pub fn list(path: &str) -> Result<Vec<(String, bool)>> {
    let listed = within(path, |root, path| {
        let entries = open_folder(root, path)?.read_directory()?;
        let entries = std::iter::from_fn(|| entries.read_directory_entry().transpose());
        entries.map(|entry| entry.map(|entry| (entry.name, entry.type_ == DescriptorType::Directory))).collect()
    });
    Ok(listed?.unwrap_or_default())
}
