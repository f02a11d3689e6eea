//! What producers, consumers and readers share of a librdkafka client.

mod admin;
mod blocking_drop;
mod config;
mod context;
mod errors;
mod metadata;
mod offsets;

pub use admin::{Admin, TIMEOUT};
pub use blocking_drop::BlockingDrop;
pub use config::{client_config, groupless_config};
pub use context::{Context, PlainConsumer};
pub use errors::{check_consumer_error, group_name};
pub use metadata::{is_internal, refresh_metadata, topic_ids, topic_settings};
pub use offsets::{list_offsets, offsets_of, partition_list};
