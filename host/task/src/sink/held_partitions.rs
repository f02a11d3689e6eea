//! Keeps a task that has failed on a record in its group. Otherwise each other task would get that record, and fail too.

use ferrule_model::plugin::Offsets;
use ferrule_topics::{Consumer, Event, TopicsError};

/// Answers rebalances, and reads nothing. It returns only if the consumer fails.
pub async fn hold(consumer: &mut dyn Consumer) -> Result<(), TopicsError> {
    loop {
        consumer.set_paused(true).await?;
        match consumer.next().await? {
            Event::Assigned(_) => consumer.assign(&Offsets::new()).await?,
            Event::Revoked { .. } => consumer.release().await?,
            Event::Records(_) => {}
            Event::TopicReplaced(_) => return Ok(()),
        }
    }
}
