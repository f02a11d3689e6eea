use std::time::Duration;

use parking_lot::Mutex;

/// A new sample makes up one part in this many of the average.
const SMOOTHING: u32 = 8;

/// How long brokers take to answer a client.
#[derive(Default)]
pub struct RoundTrips(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    shortest: Option<Duration>,
    for_records: Duration,
}

impl RoundTrips {
    /// This is the distance to the nearest broker. It is zero until one has answered, and on embedded topics.
    pub fn shortest(&self) -> Duration {
        self.0.lock().shortest.unwrap_or_default()
    }

    /// Gives the recent average wait for records to be written or fetched.
    pub fn for_records(&self) -> Duration {
        self.0.lock().for_records
    }

    pub(crate) fn add(&self, sample: Duration) {
        let mut samples = self.0.lock();
        samples.shortest = Some(samples.shortest.map_or(sample, |shortest| shortest.min(sample)));
    }

    pub(crate) fn add_for_records(&self, sample: Duration) {
        let mut samples = self.0.lock();
        samples.for_records = (samples.for_records * (SMOOTHING - 1) + sample) / SMOOTHING;
    }
}
