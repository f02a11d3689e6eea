//! How far a worker is from its servers. The benchmark's own clients are always on loopback.

use std::time::Duration;

use ferrule_testkit::{Kafka, Route};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Distance {
    Loopback,
    Ms1,
    Ms5,
    Ms30,
}

const RELAYED: [Distance; 3] = [Distance::Ms1, Distance::Ms5, Distance::Ms30];

impl Distance {
    pub fn round_trip(self) -> Duration {
        Duration::from_millis(match self {
            Self::Loopback => 0,
            Self::Ms1 => 1,
            Self::Ms5 => 5,
            Self::Ms30 => 30,
        })
    }

    pub fn routes() -> [Route; RELAYED.len()] {
        RELAYED.map(|distance| Route { round_trip: distance.round_trip(), has_tls: false })
    }

    /// `kafka` must have been started with [`Self::routes`].
    pub fn address_of(self, kafka: &Kafka) -> String {
        match RELAYED.iter().position(|distance| *distance == self) {
            Some(route) => kafka.address_by_route(route),
            None => kafka.address.clone(),
        }
    }
}
