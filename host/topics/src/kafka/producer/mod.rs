//! Producers on Kafka.

mod connection;
mod in_flight;
mod native;
mod sender;
mod splitter;
mod topic_limits;
mod transactional;

pub use sender::{KafkaProducer, SharedByProducers};
pub use transactional::Transactional;
