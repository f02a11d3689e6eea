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

    fn keeps_secrets_in(&self, topic: &str) -> bool {
        self.cluster.log.config.holds_secrets(topic)
    }
}
