//! Kafka topics and embedded topics, behind one trait.
//!
//! In the batches that pass through this crate, every key, value and header is bytes or null.

#![deny(unsafe_code)]

mod api;
mod blocking;
mod budget;
mod client;
mod embedded;
mod error;
mod kafka;
mod subscription;

pub use api::*;
pub use client::{Client, LastError, Review, Role, RoundTrips, is_security_key};
pub use embedded::{Embedded, EmbeddedOptions};
pub use error::{Result, TopicsError};
pub use kafka::{GroupMember, Kafka, Log, Member, Origin, TopicSetting, Transactional};
pub use subscription::{Subscription, check_topic_name, whole_name_regex};
