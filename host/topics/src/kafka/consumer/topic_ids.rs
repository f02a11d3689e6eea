//! Tells a consumer when one of its topics has been deleted and created again. librdkafka would read on in the new topic
//! at the old offsets.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::blocking::blocking;
use crate::client::{Client, NativeSettings, Role};
use crate::error::Result;
use crate::kafka::client::{Admin, BlockingDrop};
use crate::kafka::ffi::TopicDescription;

/// A consumer fetches nothing from a partition for this long after a fetch has failed, as it does when the topic is
/// deleted. So what arrives this soon after a check is still from the topic that was checked.
pub const FETCH_ERROR_BACKOFF: Duration = Duration::from_secs(1);

type SharedAdmin = Arc<BlockingDrop<Admin>>;

/// Consumers with the same connection settings share one client. On a consumer's own connections, a request would
/// wait behind its fetches.
#[derive(Default)]
pub struct SharedAdmins(Arc<Mutex<HashMap<NativeSettings, Weak<BlockingDrop<Admin>>>>>);

impl SharedAdmins {
    async fn get(&self, consumer: &Client) -> Result<SharedAdmin> {
        let mut client = Client::new(Role::Admin, consumer.settings.clone());
        client.settings.insert("client.id".into(), "ferrule-topic-ids".into());
        let admins = self.0.clone();
        blocking(move || {
            let key = client.native()?;
            let mut admins = admins.lock();
            if let Some(admin) = admins.get(&key).and_then(Weak::upgrade) {
                return Ok(admin);
            }
            let admin = Arc::new(BlockingDrop::new(Admin::new(&client)?));
            admins.retain(|_, known| known.strong_count() > 0);
            admins.insert(key, Arc::downgrade(&admin));
            Ok(admin)
        })
        .await
    }
}

type Descriptions = BTreeMap<String, TopicDescription>;

/// The ids and partition counts of the topics that a consumer reads.
pub struct AssignedTopics {
    admin: SharedAdmin,
    pub known: Descriptions,
    /// This is when a lookup last found all of them unchanged.
    confirmed_at: Option<Instant>,
}

impl AssignedTopics {
    pub async fn new(admins: &SharedAdmins, consumer: &Client) -> Result<Self> {
        Ok(Self { admin: admins.get(consumer).await?, known: Descriptions::new(), confirmed_at: None })
    }

    /// Gives `None` if no broker answers.
    pub async fn round_trip(&self) -> Result<Option<Duration>> {
        let admin = self.admin.clone();
        blocking(move || Ok(admin.round_trip())).await
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed_at.is_some_and(|at| at.elapsed() < FETCH_ERROR_BACKOFF)
    }

    /// A topic that does not exist is left out.
    pub fn look_up(&self, topics: Vec<String>) -> impl Future<Output = Result<Descriptions>> + use<> {
        let admin = self.admin.clone();
        blocking(move || admin.describe_topics(&topics))
    }

    /// Names a topic whose id has changed, if there is one.
    pub async fn find_recreated(&mut self) -> Result<Option<String>> {
        let asked_at = Instant::now();
        let current = self.look_up(self.known.keys().cloned().collect()).await?;
        let is_complete = current.len() == self.known.len();
        self.confirmed_at = None;
        for (topic, found) in current {
            match self.known.get_mut(&topic) {
                Some(known) if known.id == found.id => known.partitions = found.partitions,
                _ => return Ok(Some(topic)),
            }
        }
        self.confirmed_at = is_complete.then_some(asked_at);
        Ok(None)
    }
}
