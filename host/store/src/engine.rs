//! The thread that owns sled, and the syncs that sled's own `flush` leaves out.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::sync::{mpsc, oneshot, watch};

use crate::table::Transaction;
use crate::{Result, StoreError};

/// Callers wait for room, and one sync serves up to this many of them.
const MAX_QUEUED_JOBS: usize = 1024;
const CACHE_BYTES: u64 = 8 << 20;

/// A job runs against the store, and returns the function that answers its caller once the sync is done.
type Job = Box<dyn FnOnce(&mut Transaction<'_>) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

#[derive(Clone)]
pub struct Engine {
    jobs: mpsc::Sender<Job>,
    failed: watch::Receiver<Option<StoreError>>,
}

impl Engine {
    pub fn start(data_dir: &Path) -> Result<Self> {
        let unusable = |error: io::Error| StoreError::broken(format!("{}: {error}", data_dir.display()));
        // Connector configs may hold passwords.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir).map_err(unusable)?;
        let lock = File::create(data_dir.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(data_dir.display().to_string())),
            other => other.map_err(|error| unusable(error.into()))?,
        }
        let mut disk = Disk::open(data_dir, lock).map_err(unusable)?;
        let (jobs, mut queue) = mpsc::channel(MAX_QUEUED_JOBS);
        let (fail, failed) = watch::channel(None);
        let serve = move || {
            let mut jobs = Vec::new();
            while queue.blocking_recv_many(&mut jobs, MAX_QUEUED_JOBS) > 0 {
                if let Err(error) = disk.run(jobs.drain(..)) {
                    fail.send_replace(Some(error));
                    break;
                }
            }
        };
        std::thread::Builder::new().name("store".into()).spawn(serve).map_err(unusable)?;
        Ok(Self { jobs, failed })
    }

    /// The job's writes are applied together, or not at all if it fails.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(|transaction| {
            let result = job(transaction);
            if result.is_err() {
                transaction.discard();
            }
            Box::new(|synced: Result<()>| drop(reply.send(synced.and(result))))
        });
        let _ = self.jobs.send(job).await;
        match answer.await {
            Ok(result) => result,
            Err(_) => Err(self.failure().await),
        }
    }

    pub async fn failure(&self) -> StoreError {
        let failed = self.failed.clone().wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        failed.unwrap_or_else(|| StoreError::broken("the store's thread has ended"))
    }
}

struct Disk {
    db: sled::Db,
    log: File,
    folder: PathBuf,
    /// sled's snapshots and blob files are written once, so each is synced once.
    synced: HashSet<PathBuf>,
    _lock: File,
}

impl Disk {
    fn open(data_dir: &Path, lock: File) -> io::Result<Self> {
        let folder = data_dir.join("store");
        // An operator may have made data.dir open to others, and configs may hold passwords.
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let db = sled::Config::new().path(&folder).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
        let mut disk = Self { db, log: File::open(folder.join("db"))?, folder, synced: HashSet::new(), _lock: lock };
        // What a killed worker left in the page cache is about to be read as fact.
        disk.sync()?;
        fs::canonicalize(data_dir)?.ancestors().take(2).try_for_each(sync_folder)?;
        Ok(disk)
    }

    fn run(&mut self, jobs: impl Iterator<Item = Job>) -> Result<()> {
        let mut answers = Vec::new();
        let mut wrote = false;
        for job in jobs {
            let mut transaction = Transaction::new(&self.db);
            answers.push(job(&mut transaction));
            wrote |= transaction.apply()?;
        }
        let synced = if wrote { self.sync().map_err(StoreError::broken) } else { Ok(()) };
        for answer in answers {
            answer(synced.clone());
        }
        synced
    }

    /// On Linux, sled's `flush` only starts the write-back, and it never syncs its blob files.
    fn sync(&mut self) -> io::Result<()> {
        self.db.flush()?;
        let mut present = HashSet::new();
        for folder in [self.folder.join("blobs"), self.folder.clone()] {
            let names: Vec<OsString> = fs::read_dir(&folder)?.map(|e| Ok(e?.file_name())).collect::<io::Result<_>>()?;
            let mut grew = false;
            for path in names.into_iter().map(|name| folder.join(name)) {
                if !self.synced.contains(&path) {
                    grew = true;
                    match File::open(&path) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        file => file?.sync_all()?,
                    }
                }
                present.insert(path);
            }
            if grew {
                sync_folder(&folder)?;
            }
        }
        self.synced = present;
        self.log.sync_data()
    }
}

/// Makes the names in a folder survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
