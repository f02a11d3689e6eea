//! The keys that the driver reads. A connector must list all of them among its own.

use ferrule_lib_common::settings::{choice, flag, millis, text};
use ferrule_sdk::prelude::*;

pub(crate) const TOPIC_PREFIX: &str = "topic.prefix";
pub(crate) const TOPIC_DELIMITER: &str = "topic.delimiter";
pub(crate) const HEARTBEAT_PREFIX: &str = "topic.heartbeat.prefix";
pub(crate) const HEARTBEAT_INTERVAL: &str = "heartbeat.interval.ms";
pub(crate) const MAX_RETRIES: &str = "errors.max.retries";
pub(crate) const SNAPSHOT_MODE: &str = "snapshot.mode";
pub(crate) const SNAPSHOT_DELAY: &str = "snapshot.delay.ms";
pub(crate) const STREAMING_DELAY: &str = "streaming.delay.ms";
pub(crate) const NOTIFICATION_CHANNELS: &str = "notification.enabled.channels";
pub(crate) const NOTIFICATION_TOPIC: &str = "notification.sink.topic.name";

pub fn notifications() -> Vec<Key> {
    vec![
        Key::new(
            NOTIFICATION_CHANNELS,
            KeyType::List,
            "Where the steps of snapshots are announced: sink, log or both.",
        ),
        text(NOTIFICATION_TOPIC, "The topic of the sink channel."),
    ]
}

pub fn topic_prefix() -> Key {
    // The key is not required here, since its former name may stand in for it.
    text(TOPIC_PREFIX, "Starts the name of every topic, and names the offset. It must be set.")
        .non_empty()
        .importance(Importance::High)
}

pub fn topic_delimiter() -> Key {
    text(TOPIC_DELIMITER, "Joins the parts of a topic's name.").default(".")
}

pub fn heartbeat_prefix() -> Key {
    text(HEARTBEAT_PREFIX, "Starts the name of the heartbeat topic. By default __debezium-heartbeat.")
}

pub fn heartbeat_interval() -> Key {
    millis(HEARTBEAT_INTERVAL, 0, "How often a heartbeat is sent. 0 sends none, and offsets advance all the same.")
}

pub fn max_retries() -> Key {
    Key::new(MAX_RETRIES, KeyType::Int, "Attempts to reconnect before the task fails. -1 is no limit.")
        .default(-1)
        .at_least(-1)
}

pub fn snapshot_mode() -> Key {
    let modes = [
        "initial",
        "always",
        "initial_only",
        "no_data",
        "when_needed",
        "recovery",
        "configuration_based",
        "never",
        "schema_only",
        "schema_only_recovery",
    ];
    choice(SNAPSHOT_MODE, &modes, "When a snapshot is taken, and whether changes are streamed after it.")
}

/// The delays around a snapshot, and the parts of `snapshot.mode=configuration_based`.
pub fn snapshot_details() -> Vec<Key> {
    let part = |name: &str, what: &str| {
        let about = format!("With snapshot.mode=configuration_based, whether {what}.");
        flag(&format!("{SNAPSHOT_MODE}.configuration.based.{name}"), false, &about)
    };
    vec![
        millis(SNAPSHOT_DELAY, 0, "How long the task waits at its start, if a snapshot is due."),
        millis(STREAMING_DELAY, 0, "How long the task waits between a snapshot and the stream."),
        part("snapshot.data", "each start takes a snapshot of the data"),
        part("snapshot.schema", "a snapshot sends the tables' definitions"),
        part("start.stream", "changes are streamed"),
        part("snapshot.on.data.error", "a snapshot is taken when the log no longer reaches the offset"),
    ]
}
