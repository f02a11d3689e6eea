//! Waking tasks when their files change, through one inotify instance for the whole worker.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::compiler::Runtime;
use crate::imports::{IoError, IoErrorKind, IoResult, Waiting, blocking};
use crate::instance::State;

const MAX_WATCHED: usize = 1024;
/// How often to look at a file whose changes the kernel does not report.
const UNWATCHED_WAIT_MS: u32 = 1000;
/// NFS, SMB, SMB2, CIFS, FUSE, 9P and Ceph, by their `statfs` types.
const REMOTE_FILE_SYSTEMS: [u32; 7] = [0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x6573_5546, 0x0102_1997, 0x00c3_6400];

#[derive(Default)]
struct Signal {
    changed: Notify,
    /// The name may lead elsewhere now, so the watch must be set again.
    outdated: AtomicBool,
}

/// By folder, the files in it that are watched, and for whom.
type Subscribers = HashMap<PathBuf, Vec<(PathBuf, Arc<Signal>)>>;

#[derive(Default)]
pub struct FileWatcher {
    watcher: Mutex<Option<RecommendedWatcher>>,
    subscribers: Arc<Mutex<Subscribers>>,
}

fn dispatch(subscribers: &Subscribers, event: notify::Result<Event>) {
    let wake = |signal: &Signal, outdated: bool| {
        signal.outdated.fetch_or(outdated, SeqCst);
        signal.changed.notify_one();
    };
    match event {
        Ok(Event { kind: EventKind::Access(_), .. }) => {}
        Ok(event) if !event.need_rescan() => {
            let renamed = !matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
            for path in &event.paths {
                let beside = path.parent().and_then(|folder| subscribers.get(folder)).into_iter().flatten();
                beside.filter(|(file, _)| file == path).for_each(|(_, signal)| wake(signal, renamed));
                subscribers.get(path).into_iter().flatten().for_each(|(_, signal)| wake(signal, true));
            }
        }
        _ => subscribers.values().flatten().for_each(|(_, signal)| wake(signal, true)),
    }
}

impl FileWatcher {
    /// Says whether changes will be reported. Blocks.
    fn add(&self, file: &Path, signal: &Arc<Signal>) -> bool {
        let Some(folder) = file.parent() else { return false };
        let mut watcher = self.watcher.lock();
        self.subscribers.lock().entry(folder.into()).or_default().push((file.into(), signal.clone()));
        if watcher.is_none() {
            let subscribers = self.subscribers.clone();
            *watcher = notify::recommended_watcher(move |event| dispatch(&subscribers.lock(), event)).ok();
        }
        watcher.as_mut().is_some_and(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok())
            && rustix::fs::statfs(folder).is_ok_and(|system| !REMOTE_FILE_SYSTEMS.contains(&(system.f_type as u32)))
    }

    /// Blocks.
    fn remove(&self, file: &Path, signal: &Arc<Signal>) {
        let (mut watcher, mut subscribers) = (self.watcher.lock(), self.subscribers.lock());
        let Some((folder, files)) = file.parent().and_then(|at| Some((at, subscribers.get_mut(at)?))) else { return };
        files.retain(|(_, subscriber)| !Arc::ptr_eq(subscriber, signal));
        if files.is_empty() {
            subscribers.remove(folder);
            // The watcher's thread, which `unwatch` waits for, takes this lock.
            drop(subscribers);
            watcher.as_mut().map(|watcher| watcher.unwatch(folder));
        }
    }
}

struct Watch {
    runtime: Arc<Runtime>,
    /// Where the name leads, and the name itself if it is a link.
    files: Vec<PathBuf>,
    signal: Arc<Signal>,
    reliable: bool,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (runtime, files, signal) = (self.runtime.clone(), std::mem::take(&mut self.files), self.signal.clone());
        tokio::task::spawn_blocking(move || files.iter().for_each(|file| runtime.watcher.remove(file, &signal)));
    }
}

/// One instance's watches, by the path that it gave.
#[derive(Default)]
pub struct Watches(HashMap<String, Watch>);

impl State {
    pub(super) async fn wait_for_file(&mut self, path: String, timeout_ms: u32) -> IoResult<()> {
        if let Some(watch) = self.watches.0.get(&path) {
            let (signal, reliable) = (watch.signal.clone(), watch.reliable);
            let timeout_ms = if reliable { timeout_ms } else { timeout_ms.min(UNWATCHED_WAIT_MS) };
            let changed = async {
                signal.changed.notified().await;
                Ok(())
            };
            let waited = self.patience(timeout_ms, Waiting::Idle).run(&path, changed).await;
            // A folder further up may have been moved, which no watch of ours would report.
            if !waited.is_err_and(|error| error.kind == IoErrorKind::TimedOut) && !signal.outdated.load(SeqCst) {
                return Ok(());
            }
        } else if self.watches.0.len() >= MAX_WATCHED {
            return Err(IoError::new(IoErrorKind::Other, format!("a plugin may watch {MAX_WATCHED} files")));
        }
        let (runtime, grants, name) = (self.runtime.clone(), self.environment.grants.clone(), path.clone());
        let watch = blocking(move || {
            let mut files = vec![grants.check_path(&name, false).map_err(IoError::denied)?];
            let link = std::path::absolute(&name).ok().filter(|name| name.is_symlink());
            files.extend(link.and_then(|link| Some(link.parent()?.canonicalize().ok()?.join(link.file_name()?))));
            let signal = Arc::default();
            let reported: Vec<_> = files.iter().map(|file| runtime.watcher.add(file, &signal)).collect();
            Ok(Watch { runtime, files, signal, reliable: !reported.contains(&false) })
        });
        self.watches.0.insert(path, watch.await?);
        Ok(())
    }
}
