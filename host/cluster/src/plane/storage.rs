//! What tasks have stored in the cluster's topics.

use std::collections::BTreeMap;
use std::ops::Range;

use async_trait::async_trait;
use ferrule_config::Result;
use ferrule_control::{SourcePositions, Storage};
use ferrule_model::config::Settings;
use ferrule_store::{DeadLetterPartition, Note};

use super::ClusterControlPlane;
use crate::dead_letters;

#[async_trait]
impl Storage for ClusterControlPlane {
    fn source_positions(&self, connector: &str, config: &Settings) -> Box<dyn SourcePositions> {
        Box::new(self.cluster.source_positions(connector, config))
    }

    async fn dead_letter_notes(&self, dlq: &DeadLetterPartition, offsets: Range<i64>) -> Result<BTreeMap<i64, Note>> {
        dead_letters::notes(&self.cluster.log, dlq, offsets).await
    }

    async fn replayed_offset(&self, dlq: &DeadLetterPartition) -> Result<i64> {
        dead_letters::replayed_offset(&self.cluster.log, dlq).await
    }

    async fn set_replayed_offset(&self, dlq: DeadLetterPartition, next_offset: i64) -> Result<()> {
        dead_letters::set_replayed_offset(&self.cluster.log, dlq, next_offset).await
    }

    fn keeps_secrets_in(&self, topic: &str) -> bool {
        self.cluster.log.config.holds_secrets(topic)
    }
}
