//! Bounds the bytes that producers and consumers hold, for each one and for the whole worker.
//!
//! A client moves at most what it holds in each round trip, so one that is far from its brokers gets more.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ferrule_machine::memory_share;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::client::{Client, RoundTrips};

const PRODUCERS_BYTES: usize = 64 << 20;
/// The least holds two converted batches, so that the next request is full when the last is answered. The most is
/// Java's default for `buffer.memory`.
const PRODUCER_BYTES: RangeInclusive<usize> = 8 << 20..=32 << 20;
/// A producer's limit changes with its round trip, so a batch takes its share of this many permits.
const PRODUCER_PERMITS: u32 = 1 << 20;

const CONSUMERS_BYTES: usize = 64 << 20;
const CONSUMER_BYTES: RangeInclusive<usize> = 4 << 20..=16 << 20;
const MIN_CONSUMER_BYTES: usize = 256 << 10;
/// This is the default of both Java and librdkafka.
const MIN_PARTITION_FETCH_BYTES: usize = 1 << 20;

/// This is about what a task can move in a millisecond, twice over.
const BYTES_PER_MS: usize = 1 << 20;

fn bytes_in(round_trip: Duration) -> usize {
    (round_trip.as_millis() as usize).saturating_mul(BYTES_PER_MS)
}

fn clamp(bytes: usize, range: RangeInclusive<usize>) -> usize {
    bytes.clamp(*range.start(), *range.end())
}

/// In a small container, producers and consumers each get only this part of its memory.
const PARTS_OF_MEMORY: usize = 8;

pub struct Budget {
    producers: Arc<Semaphore>,
    consumers_bytes: usize,
    consumers: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        let producers = Semaphore::new(memory_share(PRODUCERS_BYTES, PARTS_OF_MEMORY)).into();
        let consumers_bytes = memory_share(CONSUMERS_BYTES, PARTS_OF_MEMORY);
        Self { producers, consumers_bytes, consumers: Semaphore::new(consumers_bytes).into() }
    }
}

impl Budget {
    pub fn for_producer(&self, client: &Client) -> ProducerBudget {
        let configured = client.get("buffer.memory").and_then(|bytes| bytes.parse().ok());
        ProducerBudget {
            configured: configured.map(|bytes| clamp(bytes, 1..=PRODUCERS_BYTES)),
            round_trips: client.round_trips.clone(),
            own: Semaphore::new(PRODUCER_PERMITS as usize).into(),
            shared: self.producers.clone(),
        }
    }

    /// A consumer's queue cannot be resized. So once half of the budget is taken, each gets less than the one before.
    pub fn for_consumer(&self, round_trip: Duration) -> ConsumerBudget {
        let wanted = clamp(bytes_in(round_trip), CONSUMER_BYTES);
        let share = wanted * self.consumers.available_permits() / (self.consumers_bytes / 2);
        let queue_bytes = clamp(share, MIN_CONSUMER_BYTES..=wanted);
        ConsumerBudget {
            queue_bytes,
            partition_fetch_bytes: bytes_in(round_trip).min(queue_bytes).max(MIN_PARTITION_FETCH_BYTES),
            _permit: self.consumers.clone().try_acquire_many_owned(queue_bytes as u32).ok(),
        }
    }
}

/// One consumer's share of the budget, which returns when this is dropped.
pub struct ConsumerBudget {
    pub queue_bytes: usize,
    /// A consumer has only one fetch in flight to each broker.
    pub partition_fetch_bytes: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

/// One producer's share of the budget.
pub struct ProducerBudget {
    configured: Option<usize>,
    round_trips: Arc<RoundTrips>,
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

/// The bytes of one batch, which return to the budget when this is dropped.
pub struct Reservation {
    _own: Option<OwnedSemaphorePermit>,
    _shared: Option<OwnedSemaphorePermit>,
}

impl ProducerBudget {
    fn limit(&self) -> usize {
        let by_distance = || PRODUCER_BYTES.start().saturating_add(bytes_in(self.round_trips.shortest()));
        self.configured.unwrap_or_else(|| memory_share(clamp(by_distance(), PRODUCER_BYTES), PARTS_OF_MEMORY))
    }

    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let limit = self.limit();
        let bytes = bytes.min(limit);
        let permits = (bytes * PRODUCER_PERMITS as usize).div_ceil(limit) as u32;
        let own = self.own.clone().acquire_many_owned(permits).await.ok();
        let shared = tokio::select! {
            biased;
            permit = self.shared.clone().acquire_many_owned(bytes as u32) => permit.ok(),
            // With nothing else in flight a producer may always send, so that stalled ones cannot stop it.
            _ = self.own.acquire_many(PRODUCER_PERMITS - permits) => None,
        };
        Reservation { _own: own, _shared: shared }
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::config::Settings;
    use futures_util::FutureExt;

    use super::*;
    use crate::client::Role;

    fn megabytes_taken(settings: Settings, round_trip_ms: u64) -> usize {
        let client = Client::new(Role::Producer, settings);
        client.round_trips.add(Duration::from_millis(round_trip_ms));
        let producer = Budget::default().for_producer(&client);
        Vec::from_iter(std::iter::from_fn(|| producer.reserve(1 << 20).now_or_never())).len()
    }

    #[test]
    fn a_distant_producer_holds_more_unless_its_memory_is_set() {
        assert_eq!([0, 8, 30, 500].map(|ms| megabytes_taken(Settings::default(), ms)), [8, 16, 32, 32]);
        assert_eq!(megabytes_taken([("buffer.memory".into(), "2097152".into())].into(), 30), 2);
    }

    #[test]
    fn distant_consumers_fetch_more_within_the_same_total() {
        let near = Budget::default().for_consumer(Duration::ZERO);
        assert_eq!((near.queue_bytes, near.partition_fetch_bytes), (4 << 20, 1 << 20));
        let budget = Budget::default();
        let distant = Vec::from_iter((0..100).map(|_| budget.for_consumer(Duration::from_millis(30))));
        assert_eq!((distant[0].queue_bytes, distant[0].partition_fetch_bytes), (16 << 20, 16 << 20));
        let total: usize = distant.iter().map(|consumer| consumer.queue_bytes).sum();
        assert!(total <= CONSUMERS_BYTES + distant.len() * MIN_CONSUMER_BYTES);
    }
}
