use std::sync::Arc;

use ferrule_model::config::{Settings, trim};

use super::last_error::LastError;
use super::round_trips::RoundTrips;

const DEFAULT_MAX_RECORD_BYTES: usize = 1 << 20;
pub const MAX_RECORD_BYTES: usize = 48 << 20;

/// Settings under librdkafka's names.
pub type NativeSettings = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Producer,
    Consumer,
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Producer, Self::Consumer, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Consumer => "consumer",
            Self::Admin => "admin",
        }
    }
}

/// A client's settings under their Java names.
#[derive(Clone)]
pub struct Client {
    pub role: Role,
    pub settings: Settings,
    pub last_error: LastError,
    pub round_trips: Arc<RoundTrips>,
}

impl Client {
    pub fn new(role: Role, settings: Settings) -> Self {
        Self { role, settings, last_error: LastError::default(), round_trips: Arc::default() }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(|value| trim(value))
    }

    pub(crate) fn number(&self, key: &str, default: usize) -> usize {
        self.get(key).and_then(|value| value.parse().ok()).unwrap_or(default)
    }

    pub(crate) fn max_record_bytes(&self) -> usize {
        self.number("max.request.size", DEFAULT_MAX_RECORD_BYTES).min(MAX_RECORD_BYTES)
    }

    pub(crate) fn may_create_topics(&self) -> bool {
        self.get("allow.auto.create.topics").is_none_or(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn max_poll_records(&self) -> usize {
        self.number("max.poll.records", 4096)
    }

    /// Gives a client for admin requests that connects as this one does.
    pub fn to_admin(&self) -> Self {
        Self { role: Role::Admin, ..self.clone() }
    }
}
