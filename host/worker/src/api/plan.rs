//! What a config would do: its changes, errors, warnings and grants.

use std::time::Duration;

use ferrule_config::{Access, ConnectorConfig, NewConnector, Origin, Result, SecretKeys, WorkerError, keys};
use ferrule_control::ConnectorView;
use ferrule_deploy::{Granted, Validation};
use ferrule_model::config::Settings;
use ferrule_store::{StoredConnector, TargetState};
use serde::Serialize;

use super::dead_letters::DeadLetterTopic;
use super::diff::{Change, changes};
use super::{leftovers, offsets};
use crate::worker::Worker;

/// A server that is asked for the sake of a warning holds up a config for no longer than this.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    None,
}

/// An error or a warning.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Remark {
    /// Null if the message is about the whole config.
    pub key: Option<String>,
    pub message: String,
}

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Plan)]
pub struct ConfigPlan {
    action: Action,
    changes: Vec<Change>,
    errors: Vec<Remark>,
    warnings: Vec<Remark>,
    /// This is empty while any value is invalid for its key.
    grants: Vec<Granted>,
    /// The keys that neither the worker nor a plugin defines, and that resemble none that is defined.
    unknown_keys: Vec<String>,
    /// It is false for a read-only user, for whom nothing is checked that needs a secret or a server.
    secrets_compared: bool,
}

#[derive(Clone, Copy)]
pub struct PlanOptions {
    pub access: Access,
    pub validates_unchanged: bool,
}

async fn without_secrets(worker: &Worker, mut config: ConnectorConfig) -> ConnectorConfig {
    worker.secret_keys(&config).await.hide(&mut config);
    config
}

pub async fn plan(worker: &Worker, new: NewConnector, options: PlanOptions) -> Result<ConfigPlan> {
    let NewConnector { name, config: sent, .. } = new;
    let is_admin = options.access == Access::Admin;
    let config = sent.clone().into_config();
    let mut old = worker.control.view(&name).ok().map(|view| view.stored.config.clone());
    let mut compared = config.clone();
    // To learn whether a password is the stored one would let a read-only user guess it.
    if !is_admin {
        compared = without_secrets(worker, compared).await;
        if let Some(stored) = old {
            old = Some(without_secrets(worker, stored).await);
        }
    }
    let action = match &old {
        None => Action::Create,
        Some(old) if *old == compared => Action::None,
        Some(_) => Action::Update,
    };
    let mut plan = ConfigPlan {
        action,
        changes: changes(worker, &old.unwrap_or_default(), &compared).await,
        errors: Vec::new(),
        warnings: Vec::new(),
        grants: Vec::new(),
        unknown_keys: Vec::new(),
        secrets_compared: is_admin,
    };
    if matches!(action, Action::None) && !options.validates_unchanged {
        return Ok(plan);
    }
    let deployer = &worker.services.deployer;
    let validated = if is_admin {
        deployer.validate(&sent, Origin::Request, &*worker.control).await
    } else {
        deployer.validate_offline(&sent, &*worker.control).await
    };
    match validated {
        Ok(validation) => {
            plan.warnings = if is_admin {
                warnings(worker, &name, &config, &validation).await
            } else {
                key_warnings(&config, &validation)
            };
            plan.unknown_keys = validation.unknown_keys(&config).into_iter().map(SecretKeys::shown_key).collect();
            plan.grants = validation.grants;
            for entry in validation.entries {
                plan.errors
                    .extend(entry.errors.into_iter().map(|message| Remark { key: Some(entry.name.clone()), message }));
            }
        }
        Err(WorkerError::Invalid(message)) => plan.errors.push(Remark { key: None, message }),
        Err(error) => return Err(error),
    }
    Ok(plan)
}

fn key_warnings(config: &ConnectorConfig, validation: &Validation) -> Vec<Remark> {
    let problems = validation.warnings(config).into_iter();
    problems.map(|problem| Remark { key: Some(problem.key), message: problem.message }).collect()
}

pub(super) async fn warnings(
    worker: &Worker,
    name: &str,
    config: &ConnectorConfig,
    validation: &Validation,
) -> Vec<Remark> {
    let mut warnings = key_warnings(config, validation);
    if validation.errors().next().is_some() {
        return warnings;
    }
    let settings = Settings::from_iter(config.clone());
    match worker.control.view(name) {
        Ok(old) => warnings.extend(dead_letters_warning(worker, &old, &settings).await),
        Err(_) => {
            let message = old_offsets_warning(worker, name, config).await;
            warnings.extend(message.map(|message| Remark { key: None, message: message.into() }));
        }
    }
    let shared = leftovers::shared_with_others(worker, name, settings, LOOKUP_TIMEOUT).await;
    warnings.extend(shared.into_iter().map(|message| Remark { key: None, message }));
    warnings
}

/// Only the topic that a config names is listed and replayed.
async fn dead_letters_warning(worker: &Worker, old: &ConnectorView, new: &Settings) -> Option<Remark> {
    let name = &old.stored.name;
    let old_topic = keys::dead_letter_topic(name, &old.settings());
    if old_topic == keys::dead_letter_topic(name, new) {
        return None;
    }
    let resolved = old.resolved(&worker.services).await.ok()?;
    let topic = DeadLetterTopic::new(worker, name, &resolved.settings);
    let has_waiting = tokio::time::timeout(LOOKUP_TIMEOUT, topic.has_waiting()).await.ok()?.ok()?;
    let message = format!(
        "Dead letters are waiting in {old_topic}, and are not listed while the connector has another topic. Replay or \
         discard them first, or go back to that topic to do so"
    );
    has_waiting.then(|| Remark { key: Some(keys::DEAD_LETTER_TOPIC.into()), message })
}

async fn old_offsets_warning(worker: &Worker, name: &str, config: &ConnectorConfig) -> Option<&'static str> {
    let view = ConnectorView::idle(StoredConnector {
        name: name.into(),
        config: config.clone(),
        target: TargetState::Stopped,
    });
    match tokio::time::timeout(LOOKUP_TIMEOUT, offsets::read(worker, &view)).await {
        Ok(Ok(offsets)) if offsets.is_empty() => None,
        Ok(Ok(_)) => Some(
            "Offsets are already stored for this name, and the connector goes on from them. To start afresh, use \
             another name, or stop it and delete its offsets",
        ),
        _ => Some("Whether offsets are already stored for this name is not known, as they cannot be read now"),
    }
}

/// Lists the hosts and files that a connector's plugins may use.
pub async fn grants(worker: &Worker, name: &str) -> Result<Vec<Granted>> {
    let view = worker.control.view(name)?;
    match view.deployment.as_ref().or(view.tasks.first().map(|task| &task.deployment)) {
        Some(running) => Ok(running.granted()),
        None => Ok(worker.deploy(&view).await?.granted()),
    }
}
