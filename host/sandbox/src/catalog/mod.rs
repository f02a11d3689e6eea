//! The plugins that a worker has: the bundled ones, and those in `plugin.path`.

mod folders;
mod plugin;
mod version;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore, watch};

use self::folders::{Fingerprint, FolderWatcher};
pub use self::plugin::Plugin;
pub use self::version::{Version, VersionRange};
use crate::compiler::{Bundled, CacheDirs};
use crate::runtime::Runtime;

const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_CONCURRENT_LOADS: usize = 3;
/// A large component takes about this much to compile.
const BYTES_PER_LOAD: usize = 512 << 20;
/// This pause after a change gives a copy time to finish before the file is read.
const COPY_DELAY: Duration = Duration::from_millis(200);
/// The folders are scanned at this interval while one of them cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The state of one file in `plugin.path`.
#[derive(Clone, Default)]
pub struct FileReport {
    pub loading: bool,
    /// These come from the last content that loaded, and stay in use while the file is broken.
    pub plugins: Vec<Arc<Plugin>>,
    pub error: Option<String>,
    fingerprint: Fingerprint,
}

pub struct Catalog {
    runtime: Arc<Runtime>,
    roots: Vec<PathBuf>,
    bundled: Vec<Arc<Plugin>>,
    files: watch::Sender<BTreeMap<PathBuf, FileReport>>,
    scan_lock: Mutex<()>,
    load_permits: Semaphore,
}

impl Catalog {
    /// Returns before anything is compiled.
    pub fn start(bundled: &[Bundled], roots: Vec<PathBuf>, cache_dirs: CacheDirs) -> Result<Arc<Self>, String> {
        let runtime = Runtime::new(cache_dirs).map_err(|error| format!("cannot start the sandbox: {error:#}"))?;
        let runtime = Arc::new(runtime);
        let loads = ferrule_machine::memory_share(MAX_CONCURRENT_LOADS * BYTES_PER_LOAD, 2) / BYTES_PER_LOAD;
        let catalog = Arc::new(Self {
            bundled: bundled.iter().flat_map(|component| Plugin::bundled(&runtime, *component)).collect(),
            runtime,
            roots,
            files: watch::Sender::default(),
            scan_lock: Mutex::default(),
            load_permits: Semaphore::new(loads.max(1)),
        });
        if !catalog.roots.is_empty() {
            tokio::spawn(catalog.clone().watch_folders());
        }
        Ok(catalog)
    }

    /// Returns the plugins by class and then version. Of two with the same class and version, a file wins over a
    /// bundled plugin, and the file whose path sorts first wins over other files.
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

    /// The receiver sees a change whenever a file starts loading, finishes loading, or is removed.
    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<PathBuf, FileReport>> {
        self.files.subscribe()
    }

    /// Scans the folders now, and waits until `is_enough` holds or no file is loading.
    pub async fn settle(self: &Arc<Self>, is_enough: impl Fn() -> bool) {
        let mut files = self.files.subscribe();
        self.rescan().await;
        while !is_enough() {
            let is_loading = files.borrow_and_update().values().any(|file| file.loading);
            if !is_loading || files.changed().await.is_err() {
                return;
            }
        }
    }

    async fn watch_folders(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        let mut watcher = FolderWatcher::new(&self.roots, changed.clone());
        for root in self.roots.iter().filter(|root| !root.exists()) {
            tracing::warn!("plugin.path names {}, which does not exist yet", root.display());
        }
        while let Ok(renewed) = tokio::task::spawn_blocking(move || watcher.renew()).await {
            watcher = renewed;
            self.rescan().await;
            let longest_wait = if watcher.watches_all() { Duration::MAX } else { POLL_INTERVAL };
            let _ = tokio::time::timeout(longest_wait, changed.notified()).await;
            tokio::time::sleep(COPY_DELAY).await;
        }
    }

    /// Forgets the files that are gone, and starts loading those that are new or changed.
    async fn rescan(self: &Arc<Self>) {
        let _guard = self.scan_lock.lock().await;
        let roots = self.roots.clone();
        let Ok(found) = tokio::task::spawn_blocking(move || folders::scan(&roots)).await else { return };
        self.files.send_if_modified(|files| {
            let mut is_modified = false;
            for (path, _) in files.extract_if(.., |path, _| !found.contains_key(path)) {
                tracing::info!("{} was removed", path.display());
                is_modified = true;
            }
            for (path, fingerprint) in found {
                let file = files.entry(path.clone()).or_default();
                if file.fingerprint != fingerprint {
                    file.fingerprint = fingerprint;
                    file.loading = true;
                    is_modified = true;
                    tokio::spawn(self.clone().load(path, fingerprint));
                }
            }
            is_modified
        });
    }

    /// Gives up if the file has changed again, because another load has then been started.
    async fn load(self: Arc<Self>, path: PathBuf, fingerprint: Fingerprint) {
        let _permit = self.load_permits.acquire().await;
        let is_current = || self.files.borrow().get(&path).is_some_and(|file| file.fingerprint == fingerprint);
        if !is_current() {
            return;
        }
        let loaded = match read(path.clone(), fingerprint.size).await {
            Ok(wasm) => Plugin::load(&self.runtime, path.clone(), wasm).await,
            Err(reason) => Err(reason),
        };
        if !is_current() {
            return;
        }
        match &loaded {
            Ok(plugins) => self.log_loaded(&path, plugins),
            Err(reason) => tracing::warn!("{} is not loaded: {reason}", path.display()),
        }
        self.files.send_modify(|files| {
            let Some(file) = files.get_mut(&path).filter(|file| file.fingerprint == fingerprint) else { return };
            file.loading = false;
            match loaded {
                Ok(plugins) => {
                    file.plugins = plugins;
                    file.error = None;
                }
                Err(reason) => file.error = Some(reason),
            }
        });
    }

    fn log_loaded(&self, path: &Path, plugins: &[Arc<Plugin>]) {
        let known = self.plugins();
        for Plugin { class, version, .. } in plugins.iter().map(Arc::as_ref) {
            tracing::info!("loaded {class} {version} from {}", path.display());
            let duplicate = known.iter().find(|other| other.class == *class && other.version == *version);
            if let Some(other) = duplicate.and_then(|plugin| plugin.file.as_deref())
                && other != path
            {
                let winner = other.min(path).display();
                tracing::warn!("{} holds {class} {version} too; {winner} is used", other.display());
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
