//! Matches a producer's delivery reports to its batches.

use std::collections::{BTreeMap, VecDeque};

use tokio::sync::oneshot;

use crate::api::Place;
use crate::budget::Reservation;
use crate::error::{Result, TopicsError};

pub type Outcome = std::result::Result<Vec<Place>, Undelivered>;

#[derive(Clone)]
pub struct Undelivered {
    pub error: TopicsError,
    /// The broker has refused the request for its size.
    pub is_too_large: bool,
}

impl From<TopicsError> for Undelivered {
    fn from(error: TopicsError) -> Self {
        Self { error, is_too_large: false }
    }
}

/// The batches that are on their way, oldest first.
#[derive(Default)]
pub struct InFlight {
    batches: VecDeque<PendingBatch>,
    /// The key is the number of the failed batch's first record. No new batch is taken while there is a failure.
    failures: BTreeMap<usize, TopicsError>,
}

struct PendingBatch {
    first: usize,
    /// This counts the reports still to come, and one more until the whole batch has been queued.
    awaited: usize,
    outcome: Outcome,
    reply: oneshot::Sender<Outcome>,
    _reservation: Option<Reservation>,
}

impl InFlight {
    /// Adds a batch whose records are numbered from `first`.
    pub fn open(
        &mut self,
        first: usize,
        len: usize,
        reservation: Option<Reservation>,
    ) -> Result<oneshot::Receiver<Outcome>> {
        self.check()?;
        let (reply, report) = oneshot::channel();
        let places = vec![(-1, -1); len];
        self.batches.push_back(PendingBatch {
            first,
            awaited: len + 1,
            outcome: Ok(places),
            reply,
            _reservation: reservation,
        });
        Ok(report)
    }

    /// Counts reports for the batch that holds this number, and gives the batch its outcome after the last one.
    #[inline]
    pub fn settle(&mut self, number: usize, reports: usize, outcome: std::result::Result<Option<Place>, Undelivered>) {
        let Some(index) = self.batches.partition_point(|batch| batch.first <= number).checked_sub(1) else { return };
        let batch = &mut self.batches[index];
        match (&mut batch.outcome, outcome) {
            (Ok(places), Ok(Some(place))) => places[number - batch.first] = place,
            (Ok(_), Err(undelivered)) => {
                self.failures.insert(batch.first, undelivered.error.clone());
                batch.outcome = Err(undelivered);
            }
            _ => {}
        }
        batch.awaited -= reports;
        if batch.awaited == 0
            && let Some(done) = self.batches.remove(index)
        {
            let _ = done.reply.send(done.outcome);
        }
    }

    /// Fails with the error of the earliest batch that has failed.
    pub fn check(&self) -> Result<()> {
        self.failures.values().next().cloned().map_or(Ok(()), Err)
    }

    /// Lets the producer go on after the batch that begins with this number, whose one record is a bad record.
    pub fn clear_failure(&mut self, first: usize) {
        self.failures.remove(&first);
    }

    /// Call this once all that has failed is aborted.
    pub fn clear_failures(&mut self) {
        self.failures.clear();
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.failures.is_empty()
    }

    /// Fails every batch, now and later. Reports that still come are ignored.
    pub fn abandon(&mut self, reason: &TopicsError) {
        for batch in self.batches.drain(..) {
            let _ = batch.reply.send(Err(reason.clone().into()));
        }
        self.failures.insert(0, reason.clone());
    }
}
