//! Writes the offsets and state of all of a worker's tasks, in transactions that the leader can fence.

use ferrule_topics::{TopicsError, Transactional};
use tokio::sync::{mpsc, oneshot};

use super::Entry;

/// Callers wait for room, and one transaction serves up to this many of them.
pub const QUEUE: usize = 1024;

pub struct Job {
    pub entries: Vec<Entry>,
    pub done: oneshot::Sender<Result<(), TopicsError>>,
}

/// Returns when the producer is fenced, or otherwise of no more use.
pub async fn run(mut producer: Transactional, mut queue: mpsc::Receiver<Job>) -> Result<(), TopicsError> {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, QUEUE).await > 0 {
        let all = Vec::from_iter(jobs.iter().flat_map(|job| job.entries.clone()));
        let together = attempt(&mut producer, &all).await?;
        for job in jobs.drain(..) {
            // One task's fault must not fail the others.
            let outcome = if together.is_ok() { Ok(()) } else { attempt(&mut producer, &job.entries).await? };
            let _ = job.done.send(outcome);
        }
    }
    Ok(())
}

/// The inner error leaves the producer fit for use.
async fn attempt(producer: &mut Transactional, entries: &[Entry]) -> Result<Result<(), TopicsError>, TopicsError> {
    let outcome = Entry::commit(producer, entries).await;
    if outcome.is_err() {
        producer.abort().await?;
    }
    Ok(outcome)
}
