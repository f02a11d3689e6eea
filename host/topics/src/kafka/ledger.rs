//! Matches a producer's delivery reports to its batches.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::budget::Room;
use crate::{Place, Result, TopicsError};

/// The batches that are on their way, oldest first.
#[derive(Default)]
pub struct Ledger {
    batches: VecDeque<InFlight>,
    /// What a batch that comes after a failure is answered with.
    pub failure: Option<TopicsError>,
}

struct InFlight {
    first: usize,
    /// Reports still to come, and one more until the whole batch has been queued.
    awaited: usize,
    outcome: Result<Vec<Place>>,
    reply: oneshot::Sender<Result<Vec<Place>>>,
    _room: Room,
}

impl Ledger {
    pub fn open(
        &mut self,
        first: usize,
        len: usize,
        with_places: bool,
        room: Room,
    ) -> Result<oneshot::Receiver<Result<Vec<Place>>>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let ((reply, receipt), places) = (oneshot::channel(), vec![(-1, -1); if with_places { len } else { 0 }]);
        self.batches.push_back(InFlight { first, awaited: len + 1, outcome: Ok(places), reply, _room: room });
        Ok(receipt)
    }

    #[inline]
    pub fn settle(&mut self, number: usize, reports: usize, outcome: Result<Option<Place>>) {
        let Some(index) = self.batches.partition_point(|batch| batch.first <= number).checked_sub(1) else { return };
        let batch = &mut self.batches[index];
        match (&mut batch.outcome, outcome) {
            (Ok(places), Ok(Some(place))) if !places.is_empty() => places[number - batch.first] = place,
            (Ok(_), Err(error)) => {
                self.failure.get_or_insert_with(|| error.clone());
                batch.outcome = Err(error);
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

    /// Nothing is on its way, and nothing has failed.
    pub fn is_clear(&self) -> bool {
        self.batches.is_empty() && self.failure.is_none()
    }

    /// Fails every batch, now and later. Reports that still come are ignored.
    pub fn abandon(&mut self, reason: &TopicsError) {
        self.batches.drain(..).for_each(|batch| _ = batch.reply.send(Err(reason.clone())));
        self.failure = Some(reason.clone());
    }
}
