//! Creating a connector, and changing its config.

use ferrule_config::keys::NAME;
use ferrule_config::{ConnectorConfig, NewConnector, Origin, Result, SentConfig, WorkerError};
use ferrule_control::{ConfigChange, ConnectorInfo, Edit, IfExists, Saved, now_ms};
use ferrule_store::{Author, TargetState, Via};

use super::leftovers;
use super::plan::{self, Remark};
use crate::worker::Worker;

pub struct Edited {
    pub is_new: bool,
    pub info: ConnectorInfo,
    pub warnings: Vec<Remark>,
}

pub async fn create(worker: &Worker, new: NewConnector, user: Option<String>) -> Result<Edited> {
    validate_and_save(worker, new, user, Via::Rest, |change| worker.control.put(change, IfExists::Refuse)).await
}

pub async fn put(worker: &Worker, name: &str, config: SentConfig, user: Option<String>) -> Result<Edited> {
    let new = NewConnector { name: name.into(), config: config.named(name)?, initial_state: TargetState::Started };
    validate_and_save(worker, new, user, Via::Rest, |change| worker.control.put(change, IfExists::Replace)).await
}

/// A connector file replaces the stored config of its name.
pub(crate) async fn put_file(worker: &Worker, new: NewConnector) -> Result<Edited> {
    validate_and_save(worker, new, None, Via::File, |change| worker.control.put(change, IfExists::Replace)).await
}

/// A null in `patch` removes its key.
pub async fn patch(worker: &Worker, name: &str, patch: SentConfig, user: Option<String>) -> Result<Edited> {
    let patched = |old: ConnectorConfig| {
        let changes_name = patch.0.contains_key(NAME);
        let mut merged = SentConfig::from(old);
        merged.0.extend(patch.0);
        merged.0.retain(|_, value| value.is_some());
        if changes_name { merged.named(name) } else { Ok(merged) }
    };
    update(worker, name, patched, user, Via::Rest).await
}

/// Fails unless the connector still has the config `from`.
pub async fn replace(
    worker: &Worker,
    name: &str,
    from: &ConnectorConfig,
    to: SentConfig,
    user: Option<String>,
) -> Result<Edited> {
    let replaced =
        |current: ConnectorConfig| if current == *from { to.named(name) } else { Err(changed_meanwhile(name)) };
    update(worker, name, replaced, user, Via::Rest).await
}

pub(super) fn changed_meanwhile(name: &str) -> WorkerError {
    WorkerError::Conflict(format!(
        "The config of {name} was changed meanwhile. Look at it again, and repeat your change"
    ))
}

/// No other change comes between the config that `change` is given and the one that it returns.
pub(super) async fn update(
    worker: &Worker,
    name: &str,
    change: impl FnOnce(ConnectorConfig) -> Result<SentConfig>,
    user: Option<String>,
    via: Via,
) -> Result<Edited> {
    let Edit { current, save } = worker.control.edit(name).await?;
    let new = NewConnector { name: name.into(), config: change(current.config)?, initial_state: current.target };
    validate_and_save(worker, new, user, via, save).await
}

async fn validate_and_save<F: Future<Output = Result<Saved>>>(
    worker: &Worker,
    NewConnector { name, config, initial_state }: NewConnector,
    user: Option<String>,
    via: Via,
    save: impl FnOnce(ConfigChange) -> F,
) -> Result<Edited> {
    let origin = if via == Via::File { Origin::Operator } else { Origin::Request };
    let validation = worker.services.deployer.validate(&config, origin, &*worker.control).await?;
    validation.as_result()?;
    let config = config.into_config();
    let warnings = plan::warnings(worker, &name, &config, &validation).await;
    let author = Author { user, via, time_ms: Some(now_ms()) };
    let old = worker.control.view(&name).ok().map(|view| view.stored.config.clone());
    let Saved { is_new, info } = save(ConfigChange { name, config, initial_state, author }).await?;
    if let Some(old) = old.filter(|old| *old != info.config) {
        tokio::spawn(leftovers::after_edit(worker.clone(), info.name.clone(), old));
    }
    for warning in &warnings {
        tracing::warn!(connector = info.name, "{}", warning.message);
    }
    Ok(Edited { is_new, info, warnings })
}
