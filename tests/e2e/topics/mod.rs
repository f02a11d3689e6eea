//! Embedded topics and Kafka.

mod creation;
mod distance;
mod embedded;
mod kafka;
mod lifetimes;
mod limits;
mod logins;
mod security;
