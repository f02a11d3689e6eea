//! Writes the offsets and state of all of a worker's tasks, in transactions that the leader can fence.

use ferrule_topics::{TopicsError, Transactional};
use tokio::sync::{mpsc, oneshot};

use crate::record::{self, LogRecord};

/// Callers wait for room in the queue, and one transaction serves up to this many of them.
pub const QUEUE_LENGTH: usize = 1024;

pub struct CommitRequest {
    pub records: Vec<LogRecord>,
    pub done: oneshot::Sender<Result<(), TopicsError>>,
}

/// Returns when the producer cannot abort a transaction, as when it has been fenced.
pub async fn run(mut producer: Transactional, mut queue: mpsc::Receiver<CommitRequest>) -> Result<(), TopicsError> {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, QUEUE_LENGTH).await > 0 {
        let all = Vec::from_iter(requests.iter().flat_map(|request| request.records.clone()));
        let all_committed = record::commit(&mut producer, &all).await.is_ok();
        if !all_committed {
            producer.abort().await?;
        }
        for request in requests.drain(..) {
            // After a failure each request is tried alone, so that one task's fault does not fail the others.
            let outcome = if all_committed { Ok(()) } else { record::commit(&mut producer, &request.records).await };
            if outcome.is_err() {
                producer.abort().await?;
            }
            let _ = request.done.send(outcome);
        }
    }
    Ok(())
}
