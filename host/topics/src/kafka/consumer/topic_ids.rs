//! Tells a consumer when one of its topics has been deleted and created again. librdkafka would read on in the new topic
//! at the old offsets.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::TopicIds;
use crate::blocking::blocking;
use crate::client::{Client, NativeSettings, Role};
use crate::error::Result;
use crate::kafka::client::{Admin, BlockingDrop};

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

/// The ids of the topics that a consumer reads.
pub struct AssignedTopics {
    admin: SharedAdmin,
    pub ids: TopicIds,
    /// This is when a lookup last found all of them unchanged.
    confirmed_at: Option<Instant>,
}

impl AssignedTopics {
    pub async fn new(admins: &SharedAdmins, consumer: &Client) -> Result<Self> {
        Ok(Self { admin: admins.get(consumer).await?, ids: TopicIds::new(), confirmed_at: None })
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
    pub fn look_up(&self, topics: Vec<String>) -> impl Future<Output = Result<TopicIds>> + use<> {
        let admin = self.admin.clone();
        blocking(move || admin.topic_ids(&topics))
    }

    /// Names a topic whose id has changed, if there is one.
    pub async fn find_recreated(&mut self) -> Result<Option<String>> {
        let asked_at = Instant::now();
        let current = self.look_up(self.ids.keys().cloned().collect()).await?;
        let recreated = current.iter().find(|(topic, id)| self.ids.get(*topic) != Some(id));
        self.confirmed_at = (recreated.is_none() && current.len() == self.ids.len()).then_some(asked_at);
        Ok(recreated.map(|(topic, _)| topic.clone()))
    }
}
