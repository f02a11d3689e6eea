//! Reports changes to files, through one inotify instance for the whole worker.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The `statfs` types of NFS, SMB, SMB2, CIFS, FUSE, 9P and Ceph, where inotify misses other machines' changes.
const REMOTE_FILE_SYSTEMS: [u32; 7] = [0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x6573_5546, 0x0102_1997, 0x00c3_6400];

#[derive(Default)]
pub struct FileWatcher {
    inotify: Mutex<Option<RecommendedWatcher>>,
    subscribers: Arc<Mutex<SubscribersByFolder>>,
}

/// Folders are watched instead of files, so that a file which is created or replaced is noticed too.
type SubscribersByFolder = HashMap<PathBuf, Vec<Subscriber>>;

struct Subscriber {
    file: PathBuf,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    changed: Notify,
    is_outdated: AtomicBool,
}

impl Signal {
    fn invalidate(&self) {
        self.is_outdated.store(true, SeqCst);
        self.changed.notify_one();
    }
}

/// A subscription to the changes of one file. Dropping it unsubscribes.
pub struct Watch {
    watcher: Arc<FileWatcher>,
    files: Vec<PathBuf>,
    signal: Arc<Signal>,
    /// If this is false, some changes are not reported, and the file must be polled.
    pub is_reliable: bool,
}

impl Watch {
    /// Watches the file at `real`, and also its `name` if that is a link. This call blocks.
    pub fn new(watcher: Arc<FileWatcher>, name: &Path, real: PathBuf) -> Self {
        let files: Vec<_> = std::iter::once(real).chain(link_location(name)).collect();
        let signal = Arc::default();
        let mut is_reliable = true;
        for file in &files {
            is_reliable &= watcher.subscribe(file, &signal);
        }
        Self { watcher, files, signal, is_reliable }
    }

    pub async fn changed(&self) {
        self.signal.changed.notified().await;
    }

    /// Says whether the name may now lead to another file, so that a new watch is needed.
    pub fn is_outdated(&self) -> bool {
        self.signal.is_outdated.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let watcher = self.watcher.clone();
        let files = std::mem::take(&mut self.files);
        let signal = self.signal.clone();
        tokio::task::spawn_blocking(move || files.iter().for_each(|file| watcher.unsubscribe(file, &signal)));
    }
}

/// If `name` is a link, returns the real path of the link itself.
fn link_location(name: &Path) -> Option<PathBuf> {
    let link = std::path::absolute(name).ok().filter(|path| path.is_symlink())?;
    Some(link.parent()?.canonicalize().ok()?.join(link.file_name()?))
}

impl FileWatcher {
    /// Returns whether the file's changes will be reported.
    fn subscribe(&self, file: &Path, signal: &Arc<Signal>) -> bool {
        let Some(folder) = file.parent() else { return false };
        let mut inotify = self.inotify.lock();
        let subscriber = Subscriber { file: file.into(), signal: signal.clone() };
        self.subscribers.lock().entry(folder.into()).or_default().push(subscriber);
        if inotify.is_none() {
            let subscribers = self.subscribers.clone();
            *inotify = notify::recommended_watcher(move |event| dispatch(&subscribers.lock(), event)).ok();
        }
        let Some(inotify) = inotify.as_mut() else { return false };
        inotify.watch(folder, RecursiveMode::NonRecursive).is_ok() && is_local(folder)
    }

    fn unsubscribe(&self, file: &Path, signal: &Arc<Signal>) {
        let Some(folder) = file.parent() else { return };
        let mut inotify = self.inotify.lock();
        let mut subscribers = self.subscribers.lock();
        let Some(in_folder) = subscribers.get_mut(folder) else { return };
        in_folder.retain(|subscriber| !Arc::ptr_eq(&subscriber.signal, signal));
        if !in_folder.is_empty() {
            return;
        }
        subscribers.remove(folder);
        // `unwatch` waits for the watcher's thread, which takes this lock.
        drop(subscribers);
        if let Some(inotify) = inotify.as_mut() {
            let _ = inotify.unwatch(folder);
        }
    }
}

fn is_local(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|system| !REMOTE_FILE_SYSTEMS.contains(&(system.f_type as u32)))
}

fn dispatch(subscribers: &SubscribersByFolder, event: notify::Result<Event>) {
    match event {
        Ok(Event { kind: EventKind::Access(_), .. }) => {}
        Ok(event) if !event.need_rescan() => {
            for path in &event.paths {
                dispatch_change(subscribers, path, event.kind);
            }
        }
        // Events were lost, so any file may have changed.
        _ => subscribers.values().flatten().for_each(|subscriber| subscriber.signal.invalidate()),
    }
}

fn dispatch_change(subscribers: &SubscribersByFolder, path: &Path, kind: EventKind) {
    let in_same_folder = path.parent().and_then(|folder| subscribers.get(folder)).into_iter().flatten();
    for subscriber in in_same_folder.filter(|subscriber| subscriber.file == path) {
        match kind {
            EventKind::Modify(ModifyKind::Data(_)) => subscriber.signal.changed.notify_one(),
            _ => subscriber.signal.invalidate(),
        }
    }
    // The path may also be a watched folder, which was moved or removed.
    for subscriber in subscribers.get(path).into_iter().flatten() {
        subscriber.signal.invalidate();
    }
}
