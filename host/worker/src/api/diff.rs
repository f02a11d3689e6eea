//! The differences between two configs.

use ferrule_config::{ConnectorConfig, SecretKeys};
use ferrule_model::config::HIDDEN;
use serde::Serialize;

use crate::worker::Worker;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Change {
    key: String,
    /// Null if the key was not set. A password is `[hidden]`.
    from: Option<String>,
    to: Option<String>,
}

/// Shows that a password has changed, but not to what.
pub async fn changes(worker: &Worker, old: &ConnectorConfig, new: &ConnectorConfig) -> Vec<Change> {
    let secrets = [worker.secret_keys(old).await, worker.secret_keys(new).await];
    let shown = |key: &String, value: Option<&String>| {
        let is_secret = |value| secrets.iter().any(|secrets| secrets.hides(key, value));
        value.map(|value| if is_secret(value) { HIDDEN.into() } else { value.clone() })
    };
    let change = |key: &String| Change {
        key: SecretKeys::shown_key(key),
        from: shown(key, old.get(key)),
        to: shown(key, new.get(key)),
    };
    let keys = new.keys().chain(old.keys().filter(|key| !new.contains_key(*key)));
    keys.filter(|key| old.get(*key) != new.get(*key)).map(change).collect()
}
