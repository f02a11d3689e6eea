//! The embedded topics of one worker, with their groups.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io};

use ferrule_model::plugin::{OffsetChanges, TopicPartition};
use ferrule_store::{Store, sync_folder};
use parking_lot::{Mutex, RwLock};

use super::files::{DiskUsage, Log, Partition, Writers};
use super::groups::Groups;
use crate::api::{GroupsInUse, TopicIds};
use crate::blocking::blocking;
use crate::budget::Budget;
use crate::error::{Result, TopicsError};
use crate::subscription::check_topic_name;

const MAX_PARTITIONS: usize = 20_000;
const SEGMENT_BYTES: u64 = 8 << 20;
/// A topic is made under this name, which no topic can have, and then renamed.
const UNFINISHED: &str = "~new";
/// This file in a topic's folder holds its id.
const ID_FILE: &str = "id";
/// A topic that has no such file has this id. Saved join tables know those topics by it.
const ID_WITHOUT_FILE: &str = "embedded";

#[derive(Clone, Copy, Debug)]
pub struct EmbeddedOptions {
    /// A new topic gets this many partitions.
    pub partitions: i32,
    pub max_bytes: u64,
    pub retention: Option<Duration>,
}

pub type Topic = Arc<[Arc<Partition>]>;

pub struct Broker {
    folder: PathBuf,
    pub options: EmbeddedOptions,
    topics: RwLock<BTreeMap<String, Topic>>,
    ids: RwLock<TopicIds>,
    creating: Mutex<()>,
    pub groups: Groups,
    pub groups_in_use: OnceLock<GroupsInUse>,
    pub disk_usage: Arc<DiskUsage>,
    pub writers: Arc<Writers>,
    pub budget: Budget,
}

fn disk_failure(path: &Path, error: &io::Error) -> TopicsError {
    TopicsError::Failed(format!("embedded topics in {}: {error}", path.display()))
}

impl Broker {
    pub async fn open(folder: PathBuf, options: EmbeddedOptions, store: Store) -> Result<Arc<Self>> {
        let broker = Arc::new(Self {
            folder,
            options,
            topics: RwLock::default(),
            ids: RwLock::default(),
            creating: Mutex::default(),
            groups: Groups::load(store).await?,
            groups_in_use: OnceLock::new(),
            disk_usage: Arc::default(),
            writers: Arc::default(),
            budget: Budget::default(),
        });
        blocking(move || {
            broker.load().map_err(|error| disk_failure(&broker.folder, &error))?;
            Ok(broker)
        })
        .await
    }

    fn load(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // An operator may have made data.dir open to other users.
        fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o700))?;
        self.folder.ancestors().take(2).try_for_each(sync_folder)?;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if check_topic_name(&name).is_ok() && entry.path().join("0").is_dir() {
                self.load_topic(&name)?;
            }
        }
        Ok(())
    }

    fn load_topic(&self, name: &str) -> io::Result<Topic> {
        // A small cap needs small segments, since only whole ones are removed.
        let segment_bytes = SEGMENT_BYTES.min(self.options.max_bytes / 8).max(1);
        let folders = (0..).map(|partition: i32| (partition, self.folder.join(name).join(partition.to_string())));
        let partitions = folders.take_while(|(_, folder)| folder.is_dir()).map(|(partition, folder)| {
            let name = TopicPartition { topic: name.into(), partition };
            Ok(Arc::new(Partition::new(name, Log::open(folder, segment_bytes)?, self.disk_usage.clone())))
        });
        let topic: Topic = partitions.collect::<io::Result<_>>()?;
        let id = match fs::read_to_string(self.folder.join(name).join(ID_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => ID_WITHOUT_FILE.into(),
            id => id?,
        };
        self.ids.write().insert(name.into(), id);
        self.topics.write().insert(name.into(), topic.clone());
        Ok(topic)
    }

    pub fn topic(&self, name: &str) -> Option<Topic> {
        self.topics.read().get(name).cloned()
    }

    pub fn id(&self, topic: &str) -> Option<String> {
        self.ids.read().get(topic).cloned()
    }

    pub fn partition(&self, at: &TopicPartition) -> Result<Arc<Partition>> {
        let found = self.topic(&at.topic).and_then(|topic| topic.get(usize::try_from(at.partition).ok()?).cloned());
        found.ok_or_else(|| TopicsError::Invalid(format!("The partition {at} does not exist")))
    }

    pub fn partitions(&self) -> Vec<Arc<Partition>> {
        self.topics.read().values().flat_map(|topic| topic.iter().cloned()).collect()
    }

    pub fn list(&self) -> Vec<(String, i32)> {
        self.topics.read().iter().map(|(name, topic)| (name.clone(), topic.len() as i32)).collect()
    }

    pub async fn create_if_missing(self: &Arc<Self>, name: &str) -> Result<Topic> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        check_topic_name(name).map_err(TopicsError::Invalid)?;
        let broker = self.clone();
        let name = name.to_owned();
        blocking(move || broker.create(&name, broker.options.partitions)).await
    }

    pub fn create(&self, name: &str, partitions: i32) -> Result<Topic> {
        let _creating = self.creating.lock();
        if let Some(topic) = self.topic(name) {
            return Ok(topic);
        }
        if self.topics.read().values().map(|topic| topic.len()).sum::<usize>() + partitions as usize > MAX_PARTITIONS {
            return Err(TopicsError::Failed(format!(
                "cannot create the topic {name}: embedded topics hold at most {MAX_PARTITIONS} partitions. Use Kafka"
            )));
        }
        // Groups may have offsets in an earlier topic of this name, whose folder was removed.
        tokio::runtime::Handle::current().block_on(self.groups.forget_topic(name))?;
        let create = || {
            let unfinished = self.folder.join(UNFINISHED);
            if unfinished.exists() {
                fs::remove_dir_all(&unfinished)?;
            }
            fs::create_dir(&unfinished)?;
            (0..partitions).try_for_each(|partition| Log::create(&unfinished.join(partition.to_string())))?;
            let mut id = fs::File::create(unfinished.join(ID_FILE))?;
            id.write_all(format!("{:032x}", fastrand::u128(..)).as_bytes())?;
            id.sync_data()?;
            sync_folder(&unfinished)?;
            fs::rename(&unfinished, self.folder.join(name))?;
            sync_folder(&self.folder)?;
            self.load_topic(name)
        };
        let topic = create().map_err(|error| disk_failure(&self.folder, &error))?;
        self.groups.topic_created(name);
        Ok(topic)
    }

    pub async fn update_group(&self, group: &str, set: OffsetChanges, forget: Vec<TopicPartition>) -> Result<()> {
        self.groups.update(group, set, forget).await?;
        self.disk_usage.changed.notify_waiters();
        Ok(())
    }
}
