use async_trait::async_trait;
use ferrule_model::Batch;
use ferrule_model::plugin::Rejection;
use futures_util::future::BoxFuture;

use crate::error::Result;

/// Resolves once the records that were queued are safely delivered. After an error the producer takes no more.
///
/// A producer on Kafka, and one of dead letters, says where each record went.
pub type Receipt = BoxFuture<'static, Result<Vec<Place>>>;

/// A partition and an offset.
pub type Place = (i32, i64);

/// What to do with the rest of a batch after a record that can never be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRejection {
    Stop,
    Continue,
}

#[async_trait]
pub trait Producer: Send {
    /// Waits for the topics and for room, then queues the batch behind the earlier ones. Outages are waited out.
    async fn send(&mut self, batch: &Batch, on_rejection: OnRejection) -> Result<(Receipt, Vec<Rejection>)>;
}
