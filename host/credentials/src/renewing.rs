//! Follows the key stores on disk, so that a renewed certificate is used without a restart.

use std::os::unix::fs::MetadataExt;

use ferrule_model::config::Settings;
use parking_lot::Mutex;

use crate::key_store::Certificates;
use crate::settings::store_files;

/// A file's inode, size and time of change. Kubernetes swaps in another inode, and other tools write in place.
type Stamp = Option<(u64, u64, i64, i64)>;
type Build<T> = Box<dyn Fn(&Certificates) -> Result<T, String> + Send + Sync>;

/// Something that is built from certificates, and built again when their files change.
pub struct Renewing<T> {
    settings: Settings,
    build: Build<T>,
    last: Mutex<(Vec<Stamp>, T)>,
}

fn stamps(settings: &Settings) -> Vec<Stamp> {
    let stamp =
        |path| std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    store_files(settings).map(stamp).collect()
}

fn load<T>(settings: &Settings, build: &Build<T>) -> Result<T, String> {
    build(&Certificates::load(settings).map_err(|problem| problem.message)?)
}

impl<T: Clone> Renewing<T> {
    /// Of the settings, those that start with `ssl.` are read.
    pub fn new(
        settings: &Settings,
        build: impl Fn(&Certificates) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let mut settings = settings.clone();
        settings.retain(|key, _| key.starts_with("ssl."));
        let build: Build<T> = Box::new(build);
        let last = Mutex::new((stamps(&settings), load(&settings, &build)?));
        Ok(Self { settings, build, last })
    }

    /// A file that cannot be used may be half written, so the last good certificates stay in use.
    pub fn current(&self) -> T {
        let stamps = stamps(&self.settings);
        let (last_stamps, built) = &mut *self.last.lock();
        if *last_stamps != stamps {
            *last_stamps = stamps;
            match load(&self.settings, &self.build) {
                Ok(renewed) => *built = renewed,
                Err(reason) => {
                    tracing::warn!("a key store has changed, but its earlier content stays in use. {reason}")
                }
            }
        }
        built.clone()
    }
}
