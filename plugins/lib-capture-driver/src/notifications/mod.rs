//! Debezium's notifications, which announce the steps of snapshots on a topic or in the log.
//!
//! Any code may announce a step, as it may report progress. The driver sends what has been announced at the end of each
//! poll, so a notification follows the rows that it speaks of and is stored with their checkpoint.

pub mod incremental;
pub mod initial;

use std::cell::RefCell;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::{logical, random_uuid};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::settings::TopicNaming;
use crate::settings::keys::{NOTIFICATION_CHANNELS, NOTIFICATION_TOPIC, TOPIC_PREFIX};

/// A notification names at most this many collections, so that it fits in a record.
const MAX_NAMED_COLLECTIONS: usize = 1000;

type Details = Vec<(&'static str, String)>;

struct Notification {
    id: String,
    aggregate_type: &'static str,
    kind: &'static str,
    details: Details,
}

thread_local! {
    /// The notifications of one poll. It is `None` while no channel is enabled.
    static PENDING: RefCell<Option<Vec<Notification>>> = RefCell::default();
}

fn is_enabled() -> bool {
    PENDING.with_borrow(Option::is_some)
}

/// Without an `id`, the notification gets a random one.
fn announce(aggregate_type: &'static str, kind: &'static str, id: Option<&str>, details: impl FnOnce() -> Details) {
    PENDING.with_borrow_mut(|pending| {
        if let Some(pending) = pending {
            let id = id.map_or_else(random_uuid, Into::into);
            pending.push(Notification { id, aggregate_type, kind, details: details() });
        }
    });
}

fn list_of<'a>(collections: impl Iterator<Item = &'a String>) -> (&'static str, String) {
    let names = Vec::from_iter(collections.take(MAX_NAMED_COLLECTIONS).map(String::as_str));
    ("data_collections", names.join(","))
}

pub struct Notifier {
    topic: Option<String>,
    is_logged: bool,
    connector_name: String,
    key_schema: SchemaRef,
    value_schema: SchemaRef,
}

fn has_channel(config: &Config, name: &str) -> bool {
    config.list(NOTIFICATION_CHANNELS).iter().any(|channel| channel.eq_ignore_ascii_case(name))
}

impl Notifier {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let is_known = |channel: &String| ["", "sink", "log", "jmx"].contains(&channel.to_ascii_lowercase().as_str());
        if let Some(unknown) = config.list(NOTIFICATION_CHANNELS).iter().find(|channel| !is_known(channel)) {
            return Err(Problem::invalid(NOTIFICATION_CHANNELS, unknown, "Choose from sink and log"));
        }
        let topic = has_channel(config, "sink").then(|| TopicNaming::part(config, NOTIFICATION_TOPIC, ""));
        let topic = topic.transpose()?;
        if topic.as_deref() == Some("") {
            return Err(Problem::new(
                NOTIFICATION_TOPIC,
                format!("Set {NOTIFICATION_TOPIC}, which the sink channel needs"),
            ));
        }
        let text = || Schema::new(Type::String);
        let value_fields = [
            ("id", text()),
            ("type", text()),
            ("aggregate_type", text()),
            ("additional_data", Schema::new(Type::Map(text().into(), text().into())).optional()),
            ("timestamp", Schema::new(Type::Int64)),
        ];
        Ok(Self {
            topic,
            is_logged: has_channel(config, "log"),
            connector_name: config.given(TOPIC_PREFIX).unwrap_or_default().into(),
            key_schema: logical("connector.common.NotificationKey", Schema::structure([("id", text())])).into(),
            value_schema: logical("connector.common.Notification", Schema::structure(value_fields)).into(),
        })
    }

    pub fn warning(config: &Config) -> Option<Problem> {
        let message = "The jmx channel has no effect. Use sink or log, or ask the worker for the connector's progress";
        has_channel(config, "jmx").then(|| Problem::new(NOTIFICATION_CHANNELS, message))
    }

    /// From now on, announcements are kept until they are sent.
    pub fn listen(&self) {
        PENDING.set((self.topic.is_some() || self.is_logged).then(Vec::new));
    }

    pub fn send_pending(&self, out: &mut SourceBatch) -> Result<()> {
        let pending = PENDING.with_borrow_mut(|pending| pending.as_mut().map(std::mem::take));
        pending.into_iter().flatten().try_for_each(|notification| self.send(notification, out))
    }

    fn send(&self, notification: Notification, out: &mut SourceBatch) -> Result<()> {
        let Notification { id, aggregate_type, kind, mut details } = notification;
        if self.is_logged {
            // A key is a row's value, which stays out of the log.
            let shown = details.iter().filter(|(name, _)| !name.ends_with("_key"));
            let shown: String = shown.map(|(name, value)| format!(" {name}={value}")).collect();
            runtime::log(Level::Info, format!("notification {id}: {aggregate_type} {kind}{shown}"));
        }
        let Some(topic) = &self.topic else { return Ok(()) };
        details.insert(0, ("connector_name", self.connector_name.clone()));
        let details = Value::Map(details.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        let key = Value::Struct(vec![id.as_str().into()]);
        let value =
            Value::Struct(vec![id.into(), kind.into(), aggregate_type.into(), details, runtime::now_ms().into()]);
        out.push(topic, (&self.key_schema, &key), (&self.value_schema, &value))?;
        Ok(())
    }
}
