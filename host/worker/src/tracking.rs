//! Which topics each connector has used.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::{Result, Worker, WorkerError};

pub const MAX_TRACKED: usize = 500_000;

/// Pairs of connector and topic.
#[derive(Default)]
pub struct ActiveTopics(Mutex<BTreeSet<(String, String)>>);

impl Worker {
    pub(crate) fn track_topics(&self, connector: &str, task: usize, topics: &[String]) {
        if !self.config.topic_tracking {
            return;
        } else if let Some(cluster) = self.cluster() {
            return cluster.track_topics(connector, task, topics);
        }
        let mut entries = self.active_topics.0.lock();
        for topic in topics.iter().take(MAX_TRACKED - entries.len()) {
            if entries.insert((connector.into(), topic.clone())) && entries.len() == MAX_TRACKED {
                tracing::warn!("{MAX_TRACKED} topics are tracked, and no more will be until some are reset");
            }
        }
    }

    pub fn active_topics(&self, connector: &str) -> Result<Vec<String>> {
        self.check_tracking()?;
        if let Some(cluster) = self.cluster() {
            return Ok(cluster.active_topics(connector));
        }
        let entries = self.active_topics.0.lock();
        let own = entries.range((connector.into(), String::new())..).take_while(|(name, _)| name == connector);
        Ok(own.map(|(_, topic)| topic.clone()).collect())
    }

    pub async fn reset_active_topics(&self, connector: &str) -> Result<()> {
        self.check_tracking()?;
        if !self.config.topic_tracking_reset {
            return Err(WorkerError::Forbidden("Topic tracking reset is disabled.".into()));
        }
        if let Some(cluster) = self.cluster() {
            return cluster.reset_active_topics(connector).await;
        }
        self.active_topics.0.lock().retain(|(name, _)| name != connector);
        Ok(())
    }

    fn check_tracking(&self) -> Result<()> {
        self.config.topic_tracking.then_some(()).ok_or(WorkerError::Forbidden("Topic tracking is disabled.".into()))
    }
}
