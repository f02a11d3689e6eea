//! What a standalone worker provides to its tasks.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::Result;
use ferrule_control::MAX_TRACKED_TOPICS;
use ferrule_sandbox::PositionReader;
use ferrule_store::{DeadLetterPartition, Note};
use ferrule_task::{OffsetWriter, OtherConnector, TaskHost};

use crate::registry::Registry;

pub struct StandaloneTaskHost {
    pub registry: Arc<Registry>,
    pub connector: String,
}

#[async_trait]
impl TaskHost for StandaloneTaskHost {
    fn positions(&self) -> Arc<dyn PositionReader> {
        Arc::new(self.registry.disk_positions(&self.connector))
    }

    fn offset_writer(&self) -> OffsetWriter {
        OffsetWriter::AtLeastOnce(Box::new(self.registry.disk_positions(&self.connector)))
    }

    fn may_have_moved(&self) -> bool {
        false
    }

    /// Requests read a task's status from the task itself.
    fn status_changed(&self) {}

    fn topics_used(&self, connector: &str, _task: usize, topics: &[String]) {
        let mut active = self.registry.active_topics.lock();
        for topic in topics.iter().take(MAX_TRACKED_TOPICS - active.len()) {
            let is_new = active.insert((connector.into(), topic.clone()));
            if is_new && active.len() == MAX_TRACKED_TOPICS {
                tracing::warn!("{MAX_TRACKED_TOPICS} topics are tracked, and no more will be until some are reset");
            }
        }
    }

    async fn note_dead_letters(&self, dlq: DeadLetterPartition, first_offset: i64, notes: Vec<Note>) -> Result<usize> {
        Ok(self.registry.store.add_dead_letters(dlq, first_offset, notes).await?)
    }

    async fn find_connector(&self, name: &str) -> Result<Option<OtherConnector>> {
        let Ok(connector) = self.registry.get(name) else { return Ok(None) };
        let config = connector.view.resolved(&self.registry.services).await?;
        Ok(Some(OtherConnector { config, offsets: Box::new(self.registry.disk_positions(name)) }))
    }
}
