//! Finding `.wasm` files in `plugin.path`, and noticing when they change.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use notify::event::{AccessKind, AccessMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use walkdir::WalkDir;

const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 1000;

/// Changes whenever a file's content may have: inode, size and the time of the last change.
pub type Stamp = (u64, u64, i64, i64);

/// Blocks.
pub fn scan(roots: &[PathBuf]) -> BTreeMap<PathBuf, Stamp> {
    let entries = roots.iter().flat_map(|root| {
        let visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name().into_iter().filter_entry(visible)
    });
    let mut files = entries.flatten().filter_map(|entry| {
        entry.path().extension().filter(|extension| extension.eq_ignore_ascii_case("wasm"))?;
        let file = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((entry.into_path(), (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    });
    let found = files.by_ref().take(MAX_FILES).collect();
    if let Some((path, _)) = files.next() {
        tracing::error!(
            "plugin.path holds more than {MAX_FILES} plugin files; {} and later ones are ignored",
            path.display()
        );
    }
    found
}

pub struct FolderWatcher {
    watcher: Option<RecommendedWatcher>,
    /// Each root, with the inode that is watched under its name.
    roots: Vec<(PathBuf, Option<u64>)>,
}

impl FolderWatcher {
    pub fn new(roots: &[PathBuf], changed: Arc<Notify>) -> Self {
        let handle = move |event: notify::Result<Event>| match event.map(|event| event.kind) {
            // A scan opens folders too.
            Ok(EventKind::Access(access)) if access != AccessKind::Close(AccessMode::Write) => {}
            _ => changed.notify_one(),
        };
        Self {
            watcher: notify::recommended_watcher(handle).ok(),
            roots: roots.iter().map(|r| (r.clone(), None)).collect(),
        }
    }

    /// Watches roots that have appeared or been replaced, and says whether all are watched. Blocks.
    pub fn renew(&mut self) -> bool {
        let Some(watcher) = &mut self.watcher else { return false };
        for (root, watched) in &mut self.roots {
            let inode = root.metadata().ok().map(|metadata| metadata.ino());
            if inode != *watched {
                *watched = inode.filter(|_| watcher.watch(root, RecursiveMode::Recursive).is_ok());
            }
        }
        self.roots.iter().all(|(_, watched)| watched.is_some())
    }
}
