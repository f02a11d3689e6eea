//! Finds the `.wasm` files in `plugin.path`, and notices when they change.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use notify::event::{AccessKind, AccessMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use walkdir::{DirEntry, WalkDir};

const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 1000;

/// A file's fingerprint changes whenever its content may have changed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint {
    inode: u64,
    pub size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

/// This call blocks.
pub fn scan(roots: &[PathBuf]) -> BTreeMap<PathBuf, Fingerprint> {
    let entries = roots.iter().flat_map(|root| {
        let walk = WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name();
        walk.into_iter().filter_entry(|entry| !is_hidden(entry))
    });
    let mut files = entries.flatten().filter_map(plugin_file);
    let found = files.by_ref().take(MAX_FILES).collect();
    if let Some((path, _)) = files.next() {
        let path = path.display();
        tracing::error!("plugin.path holds more than {MAX_FILES} plugin files; {path} and later ones are ignored");
    }
    found
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn plugin_file(entry: DirEntry) -> Option<(PathBuf, Fingerprint)> {
    if !entry.path().extension()?.eq_ignore_ascii_case("wasm") {
        return None;
    }
    let file = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
    let fingerprint =
        Fingerprint { inode: file.ino(), size: file.len(), ctime: file.ctime(), ctime_nsec: file.ctime_nsec() };
    Some((entry.into_path(), fingerprint))
}

pub struct FolderWatcher {
    inotify: Option<RecommendedWatcher>,
    roots: Vec<Root>,
}

struct Root {
    path: PathBuf,
    watched_inode: Option<u64>,
}

impl FolderWatcher {
    pub fn new(roots: &[PathBuf], changed: Arc<Notify>) -> Self {
        let on_event = move |event: notify::Result<Event>| match event.map(|event| event.kind) {
            // Our own scan opens the folders, and must not trigger the next scan.
            Ok(EventKind::Access(access)) if access != AccessKind::Close(AccessMode::Write) => {}
            _ => changed.notify_one(),
        };
        let roots = roots.iter().map(|path| Root { path: path.clone(), watched_inode: None }).collect();
        Self { inotify: notify::recommended_watcher(on_event).ok(), roots }
    }

    /// Starts watching the roots that have appeared or been replaced. This call blocks.
    pub fn renew(mut self) -> Self {
        let Some(inotify) = &mut self.inotify else { return self };
        for root in &mut self.roots {
            let inode = root.path.metadata().ok().map(|metadata| metadata.ino());
            if inode == root.watched_inode {
                continue;
            }
            let is_watched = inode.is_some() && inotify.watch(&root.path, RecursiveMode::Recursive).is_ok();
            root.watched_inode = if is_watched { inode } else { None };
        }
        self
    }

    pub fn watches_all(&self) -> bool {
        self.roots.iter().all(|root| root.watched_inode.is_some())
    }
}
