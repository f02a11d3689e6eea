//! The traits that Kafka and embedded topics both implement.

mod browse;
mod consumer;
mod fetched;
mod producer;
mod tail;
mod topics;

pub use browse::{Page, Selection};
pub use consumer::{Consumer, Event, LagGauge, Unread};
pub use fetched::Fetched;
pub use producer::{OnRejection, Place, Producer, Receipt};
pub use tail::{Extent, Tail};
pub use topics::{GroupsInUse, NewTopic, TopicIds, Topics};
