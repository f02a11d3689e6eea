//! What tasks have stored in the cluster's topics.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use ferrule_config::Result;
use ferrule_control::{SourcePositions, Storage};
use ferrule_model::config::Settings;
use ferrule_store::{DeadLetterPartition, HandledLetters, Note};

use super::ClusterControlPlane;
use crate::dead_letters;
use crate::log::with_request_timeout;
use crate::state::Section;
use crate::state::ferrule_topic::FerruleKey;

#[async_trait]
impl Storage for ClusterControlPlane {
    fn source_positions(&self, connector: &str, config: &Settings) -> Box<dyn SourcePositions> {
        Box::new(self.cluster.source_positions(connector, config))
    }

    async fn dead_letter_notes(&self, dlq: &DeadLetterPartition, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
        dead_letters::notes(&self.cluster.log, dlq, offsets).await
    }

    async fn handled_letters(&self, dlq: &DeadLetterPartition) -> Result<HandledLetters> {
        dead_letters::handled_letters(&self.cluster.log, dlq).await
    }

    async fn set_handled_letters(&self, dlq: DeadLetterPartition, handled: HandledLetters) -> Result<()> {
        dead_letters::set_handled_letters(&self.cluster.log, dlq, handled).await
    }

    async fn verification(&self, sink: &str) -> Result<Option<String>> {
        let log = &self.cluster.log;
        with_request_timeout(log.catch_up(&[Section::TaskData])).await?;
        Ok(log.state.lock().verifications.get(sink).cloned())
    }

    async fn set_verification(&self, sink: &str, json: Option<String>) -> Result<()> {
        let log = &self.cluster.log;
        let key = FerruleKey::Verification { connector: sink.into() };
        let record = json.map_or_else(|| key.tombstone(&log.config), |json| key.record(&log.config, &json));
        with_request_timeout(log.write(&[record])).await
    }

    fn keeps_secrets_in(&self, topic: &str) -> bool {
        self.cluster.log.config.holds_secrets(topic)
    }
}
