//! A connector's earlier configs, and going back to one.

use ferrule_config::{ConnectorConfig, Result, WorkerError};
use ferrule_control::{Connectors, not_found};
use ferrule_store::{Author, History, Revision, Via};
use serde::Serialize;

use super::configs;
use super::diff::{Change, changes};
use crate::worker::Worker;

/// One config of a connector, without its passwords.
#[derive(Serialize, utoipa::ToSchema)]
pub struct ShownRevision {
    revision: u64,
    /// The time in milliseconds since 1970.
    time: Option<i64>,
    /// Null where nobody has to log in.
    user: Option<String>,
    /// One of `rest`, `file`, `rollback` and `unknown`.
    #[schema(value_type = String)]
    via: Via,
    /// The changes since the revision before. The oldest revision lists all its keys.
    changes: Vec<Change>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    config: ConnectorConfig,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct RolledBack {
    /// The revision whose config the connector has again.
    revision: u64,
    changes: Vec<Change>,
}

/// Returns at least one revision. The last is the current config.
async fn revisions(connectors: &dyn Connectors, name: &str) -> Result<Vec<Revision>> {
    let (current, stored) = connectors.history(name).await?;
    let History(revisions) = stored.up_to(Some(&current.ok_or_else(|| not_found(name))?));
    Ok(revisions)
}

/// Lists the newest revision first.
pub async fn list(worker: &Worker, name: &str) -> Result<Vec<ShownRevision>> {
    let mut shown = Vec::new();
    let mut previous = ConnectorConfig::new();
    for Revision { number, author, mut config } in revisions(&*worker.control, name).await? {
        let changes = changes(worker, &previous, &config).await;
        previous.clone_from(&config);
        let secrets = worker.secret_keys(&config).await;
        secrets.hide(&mut config);
        let Author { user, via, time_ms } = author;
        shown.push(ShownRevision { revision: number, time: time_ms, user, via, changes, config });
    }
    shown.reverse();
    Ok(shown)
}

/// Without a `number`, this goes back to the config before the current one. A rollback makes a new revision.
/// With `current`, it fails unless that is the newest revision.
pub async fn roll_back(
    worker: &Worker,
    name: &str,
    number: Option<u64>,
    current: Option<u64>,
    user: Option<String>,
) -> Result<RolledBack> {
    let all = revisions(&*worker.control, name).await?;
    let oldest = &all[0];
    let newest = &all[all.len() - 1];
    if current.is_some_and(|current| current != newest.number) {
        return Err(configs::changed_meanwhile(name));
    }
    let wanted = number.unwrap_or(newest.number - 1);
    let Some(Revision { config, .. }) = all.iter().find(|revision| revision.number == wanted) else {
        return Err(WorkerError::Invalid(match number {
            None => format!("{name} has had no other config, so there is nothing to roll back to"),
            Some(_) => format!("{name} has no revision {wanted}. Choose from {} to {}", oldest.number, newest.number),
        }));
    };
    let restore = |current| {
        if newest.config != current {
            return Err(configs::changed_meanwhile(name));
        }
        Ok(config.clone().into())
    };
    configs::update(worker, name, restore, user, Via::Rollback).await?;
    Ok(RolledBack { revision: wanted, changes: changes(worker, &newest.config, config).await })
}
