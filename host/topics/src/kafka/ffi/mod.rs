//! Safe wrappers for the calls of librdkafka that rust-rdkafka lacks or makes slow. No other module is unsafe.
//!
//! Three invariants hold throughout:
//! - A handle on a client is used only while that client is borrowed, or is kept alive by the handle's holder.
//! - Whatever librdkafka hands over (a queue, event, message or error) is destroyed exactly once.
//! - Nothing that points into an event or a message outlives it. Texts and bytes are copied or borrowed.

#![allow(unsafe_code)]

mod alter;
mod describe;
mod enqueue;
mod event;
mod groups;
mod messages;
mod producer;
mod queue;
mod security;
mod transactions;

pub use alter::alter_topic;
pub use describe::{
    ByTopic, Origin, TopicDescription, TopicSetting, describe_cluster, describe_configs, describe_topics,
};
pub use enqueue::Enqueuer;
pub use groups::{GroupMember, GroupRequest, describe_group, list_groups, send_group_request};
pub use messages::{FetchError, append_message};
pub use producer::{DeliveryReport, NativeProducer};
pub use queue::{AsClient, Queue};
pub use transactions::{TransactionStep, run_transaction_step};
