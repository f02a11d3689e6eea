//! The plugins that a worker has: the bundled ones, and those in `plugin.path`.

mod folders;
mod plugin;
pub mod version;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use plugin::Plugin;
use tokio::sync::{Mutex, Notify, Semaphore, watch};

use self::folders::{FolderWatcher, Stamp};
use crate::compiler::Runtime;

const MAX_FILE_BYTES: u64 = 512 << 20;
/// A large component takes hundreds of megabytes to compile.
const CONCURRENT_LOADS: usize = 3;
/// Lets a copy finish before the file is read.
const SETTLE: Duration = Duration::from_millis(200);
const UNWATCHED_RESCAN: Duration = Duration::from_secs(1);

/// What became of one file in `plugin.path`.
#[derive(Clone, Default)]
pub struct FileReport {
    pub loading: bool,
    /// From the last content that loaded, which stays in use while the file is broken.
    pub plugins: Vec<Arc<Plugin>>,
    pub error: Option<String>,
    stamp: Stamp,
}

pub struct Catalog {
    runtime: Arc<Runtime>,
    roots: Vec<PathBuf>,
    bundled: Vec<Arc<Plugin>>,
    files: watch::Sender<BTreeMap<PathBuf, FileReport>>,
    scanning: Mutex<()>,
    loads: Semaphore,
}

impl Catalog {
    /// Compiles nothing before it returns.
    pub fn start(bundled: &[&'static [u8]], roots: Vec<PathBuf>, cache_dir: PathBuf) -> Result<Arc<Self>, String> {
        let runtime =
            Arc::new(Runtime::new(cache_dir).map_err(|error| format!("cannot start the sandbox: {error:#}"))?);
        let bundled = bundled.iter().flat_map(|bytes| Plugin::bundled(&runtime, bytes)).collect();
        let (files, scanning, loads) = (watch::Sender::default(), Mutex::default(), Semaphore::new(CONCURRENT_LOADS));
        let catalog = Arc::new(Self { runtime, roots, bundled, files, scanning, loads });
        if !catalog.roots.is_empty() {
            tokio::spawn(catalog.clone().follow());
        }
        Ok(catalog)
    }

    /// By class, then version. Where two have both the same, a file wins over the bundle, and the first path over later ones.
    pub fn plugins(&self) -> Vec<Arc<Plugin>> {
        let mut plugins: Vec<_> = self.files.borrow().values().flat_map(|file| file.plugins.clone()).collect();
        plugins.extend(self.bundled.iter().cloned());
        plugins.sort_by(|a, b| (&a.class, &a.version).cmp(&(&b.class, &b.version)));
        plugins.dedup_by(|a, b| (&a.class, &a.version) == (&b.class, &b.version));
        plugins
    }

    pub fn files(&self) -> BTreeMap<PathBuf, FileReport> {
        self.files.borrow().clone()
    }

    /// Marked as changed whenever a file starts or finishes loading, or goes.
    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<PathBuf, FileReport>> {
        self.files.subscribe()
    }

    /// Looks at the folders now, and waits until `enough` holds or nothing is loading any more.
    pub async fn settle(self: &Arc<Self>, enough: impl Fn() -> bool) {
        let mut files = self.files.subscribe();
        self.rescan().await;
        while !enough() && files.borrow_and_update().values().any(|file| file.loading) && files.changed().await.is_ok()
        {
        }
    }

    async fn follow(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        let mut watcher = FolderWatcher::new(&self.roots, changed.clone());
        for root in self.roots.iter().filter(|root| !root.exists()) {
            tracing::warn!("plugin.path names {}, which does not exist yet", root.display());
        }
        while let Ok((watching, renewed)) = tokio::task::spawn_blocking(move || (watcher.renew(), watcher)).await {
            watcher = renewed;
            self.rescan().await;
            let _ =
                tokio::time::timeout(if watching { Duration::MAX } else { UNWATCHED_RESCAN }, changed.notified()).await;
            tokio::time::sleep(SETTLE).await;
        }
    }

    async fn rescan(self: &Arc<Self>) {
        let (_alone, roots) = (self.scanning.lock().await, self.roots.clone());
        let Ok(found) = tokio::task::spawn_blocking(move || folders::scan(&roots)).await else { return };
        self.files.send_if_modified(|files| {
            let gone = files.extract_if(.., |path, _| !found.contains_key(path));
            let mut changed = gone.inspect(|(path, _)| tracing::info!("{} was removed", path.display())).count() > 0;
            for (path, stamp) in found {
                let file = files.entry(path.clone()).or_default();
                if std::mem::replace(&mut file.stamp, stamp) != stamp {
                    (file.loading, changed) = (true, true);
                    tokio::spawn(self.clone().load(path, stamp));
                }
            }
            changed
        });
    }

    async fn load(self: Arc<Self>, path: PathBuf, stamp: Stamp) {
        let _turn = self.loads.acquire().await;
        let is_current = || self.files.borrow().get(&path).is_some_and(|file| file.stamp == stamp);
        if !is_current() {
            return;
        }
        let loaded = match read(path.clone(), stamp.1).await {
            Ok(bytes) => Plugin::load(&self.runtime, path.clone(), bytes).await,
            Err(reason) => Err(reason),
        };
        if !is_current() {
            return;
        }
        self.announce(&path, &loaded);
        self.files.send_modify(|files| {
            if let Some(file) = files.get_mut(&path).filter(|file| file.stamp == stamp) {
                file.loading = false;
                file.error = loaded.map(|plugins| file.plugins = plugins).err();
            }
        });
    }

    fn announce(&self, path: &Path, loaded: &Result<Vec<Arc<Plugin>>, String>) {
        let (plugins, known) = match loaded {
            Ok(plugins) => (plugins, self.plugins()),
            Err(reason) => return tracing::warn!("{} is not loaded: {reason}", path.display()),
        };
        for Plugin { class, version, .. } in plugins.iter().map(|plugin| &**plugin) {
            tracing::info!("loaded {class} {version} from {}", path.display());
            let twin = known.iter().find(|other| other.class == *class && other.version == *version);
            if let Some(other) = twin.and_then(|twin| twin.file.as_deref()).filter(|other| *other != path) {
                tracing::warn!(
                    "{} holds {class} {version} too; {} is used",
                    other.display(),
                    other.min(path).display()
                );
            }
        }
    }
}

async fn read(path: PathBuf, size: u64) -> Result<Vec<u8>, String> {
    if size > MAX_FILE_BYTES {
        return Err(format!("it is larger than {MAX_FILE_BYTES} bytes"));
    }
    let read = tokio::task::spawn_blocking(move || std::fs::read(path)).await.map_err(std::io::Error::other).flatten();
    read.map_err(|error| format!("it cannot be read: {error}"))
}
