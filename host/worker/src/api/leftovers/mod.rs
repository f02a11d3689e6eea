//! What deleted connectors have left on their servers, and removing it.
//!
//! A deleted connector's last config is kept until it is known to have left nothing, since only that config says how to
//! connect to the server. So is a config that an edit has replaced, if it has left something, such as a slot of another name.

mod report;
mod survey;

use std::time::Duration;

use ferrule_config::{ConnectorConfig, Result, WorkerError};
use ferrule_control::{now_ms, run_detached};
use ferrule_deploy::{Deployment, within_call_timeout};
use ferrule_model::ErrorKind;
use ferrule_model::config::Settings;
use ferrule_sandbox::{Fault, Leftover};
use ferrule_store::DeletedConnector;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

pub use self::report::Leftovers;
pub(super) use self::survey::shared_with_others;
use self::survey::{CONCURRENT_SERVERS, Survey, deploy, server_error, settings, survey, survey_among};
use crate::worker::Worker;

const MAX_DELETED_CONFIGS: usize = 1000;
/// A server has this long to say what it has.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(5);
/// A deletion is answered without waiting longer than this for the tasks on other workers to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// A server has this long to release what a task was using.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(15);
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(250);
/// After this, a list names the remaining connectors without asking their servers.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// For this long after a deletion, one of the connector's tasks may still be creating something.
const TASKS_MAY_RUN_FOR_MS: i64 = 300_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tasks {
    Stopped,
    MayStillRun,
}

/// Sorts the configs by name, and then by the time of deletion.
async fn deleted_configs(worker: &Worker) -> Result<Vec<DeletedConnector>> {
    let mut all = worker.control.deleted_configs().await?;
    all.sort_by(|a, b| (&a.name, a.time_ms).cmp(&(&b.name, b.time_ms)));
    Ok(all)
}

/// Fails with the worker to ask, if this one lacks their plugins.
async fn deleted_configs_named(worker: &Worker, name: &str) -> Result<Vec<DeletedConnector>> {
    let mut all = deleted_configs(worker).await?;
    all.retain(|deleted| deleted.name == name);
    for deleted in &all {
        worker.control.require_plugins_of(&settings(deleted))?;
    }
    Ok(all)
}

async fn forget_config(worker: &Worker, deleted: &DeletedConnector) -> Result<()> {
    worker.control.forget_deleted_config(&deleted.name, deleted.time_ms).await
}

/// The `configs` all have that name. One that has left nothing is forgotten, if its tasks have surely ended.
async fn report(worker: &Worker, name: &str, configs: &[DeletedConnector], tasks: Tasks) -> Leftovers {
    let mut report = Leftovers::new(name, None);
    let surveys = join_all(configs.iter().map(|deleted| survey(worker, deleted, SURVEY_TIMEOUT))).await;
    for (deleted, survey) in configs.iter().zip(surveys) {
        match survey {
            Ok(Survey { unused, .. }) if unused.is_empty() => {
                if tasks == Tasks::Stopped || now_ms() - deleted.time_ms > TASKS_MAY_RUN_FOR_MS {
                    // If this fails, the next list tries again.
                    let _ = forget_config(worker, deleted).await;
                }
            }
            Ok(Survey { deployment, unused, .. }) => report.add(&deployment, &unused),
            Err(error) => report.error = Some(error.to_string()),
        }
    }
    report
}

/// This cannot fail, because the connector is deleted whatever happens here.
pub(super) async fn after_deletion(worker: &Worker, name: &str) -> Leftovers {
    let report =
        prune_and_report(worker, name).await.unwrap_or_else(|error| Leftovers::new(name, Some(error.to_string())));
    if !report.is_empty() {
        log_leftovers(&report);
    }
    report
}

async fn prune_and_report(worker: &Worker, name: &str) -> Result<Leftovers> {
    let tasks = match timeout(STOP_TIMEOUT, worker.control.await_tasks_stopped(name)).await {
        Ok(Ok(())) => Tasks::Stopped,
        _ => Tasks::MayStillRun,
    };
    let mut configs = pruned_configs(worker).await?;
    configs.retain(|deleted| deleted.name == name);
    // Without its plugin, nothing could name or remove what the connector has left.
    if let Some(newest) = configs.last()
        && let Ok(resolved) = worker.services.resolve(settings(newest)).await
        && worker.services.deployer.plugins.find_connector(&resolved.settings).await.is_err()
    {
        forget_config(worker, newest).await?;
        configs.pop();
    }
    Ok(report(worker, name, &configs, tasks).await)
}

/// Forgets the oldest configs beyond the limit, and returns the others, oldest first.
async fn pruned_configs(worker: &Worker) -> Result<Vec<DeletedConnector>> {
    let mut configs = deleted_configs(worker).await?;
    configs.sort_by_key(|deleted| deleted.time_ms);
    let excess = configs.len().saturating_sub(MAX_DELETED_CONFIGS);
    for oldest in configs.drain(..excess) {
        tracing::warn!(
            connector = oldest.name,
            "its leftovers are forgotten, since {MAX_DELETED_CONFIGS} later ones are kept"
        );
        forget_config(worker, &oldest).await?;
    }
    Ok(configs)
}

/// Keeps the `old` config if it has something on the server that no connector uses now.
pub(super) async fn after_edit(worker: Worker, name: String, old: ConnectorConfig) {
    let replaced = DeletedConnector { name, time_ms: now_ms(), config: old };
    // An edit often mends a config that cannot reach its server, so an error is expected here.
    if let Err(error) = keep_if_it_has_leftovers(&worker, &replaced).await {
        tracing::info!(connector = replaced.name, "what its former config has left is not known: {error}");
    }
}

async fn keep_if_it_has_leftovers(worker: &Worker, replaced: &DeletedConnector) -> Result<()> {
    let name = &replaced.name;
    let former = deploy(worker, settings(replaced)).await?;
    let current = deploy(worker, worker.control.view(name)?.settings()).await?;
    // Another address may lead to the same server, where the connector still uses all that it had.
    if !current.hosts().eq(former.hosts()) {
        return Ok(());
    }
    let Survey { unused, uncertainty, .. } = survey(worker, replaced, SURVEY_TIMEOUT).await?;
    if unused.is_empty() || uncertainty.is_some() {
        return Ok(());
    }
    worker.control.keep_replaced_config(replaced.clone()).await?;
    let mut report = Leftovers::new(name, None);
    report.add(&former, &unused);
    log_leftovers(&report);
    pruned_configs(worker).await.map(drop)
}

fn log_leftovers(report: &Leftovers) {
    tracing::warn!(connector = report.connector, "{}. 'ferrule leftovers --remove' removes it", report.summary());
}

/// Asks the servers of the deleted connectors of this name.
pub async fn of_connector(worker: &Worker, name: &str) -> Result<Leftovers> {
    Ok(report(worker, name, &deleted_configs_named(worker, name).await?, Tasks::MayStillRun).await)
}

/// Lists what would be left if no connector of this name existed. `config` is that of the one that does, if any.
pub(super) async fn once_deleted(worker: &Worker, name: &str, config: Option<Settings>) -> Result<Leftovers> {
    let mut others = worker.control.names();
    others.retain(|other| other != name);
    let earlier = deleted_configs_named(worker, name).await?;
    let mut report = Leftovers::new(name, None);
    for config in earlier.iter().map(settings).chain(config) {
        match survey_among(worker, config, others.clone(), SURVEY_TIMEOUT).await {
            Ok(Survey { deployment, unused, .. }) => report.add(&deployment, &unused),
            Err(error) => report.error = Some(error.to_string()),
        }
    }
    Ok(report)
}

/// Returns the last config of a deleted connector, if it is still kept.
pub(super) async fn last_config(worker: &Worker, name: &str) -> Result<Option<Settings>> {
    Ok(deleted_configs_named(worker, name).await?.last().map(settings))
}

/// Lists only the connectors that have left something, or may have.
pub async fn list(worker: &Worker) -> Result<Vec<Leftovers>> {
    let all = deleted_configs(worker).await?;
    let by_name = Vec::from_iter(all.chunk_by(|a, b| a.name == b.name));
    let deadline = Instant::now() + LIST_TIMEOUT;
    let mut reports = Vec::new();
    for chunk in by_name.chunks(CONCURRENT_SERVERS) {
        if Instant::now() < deadline {
            let asked = chunk.iter().map(|configs| report(worker, &configs[0].name, configs, Tasks::MayStillRun));
            reports.extend(join_all(asked).await);
        } else {
            let error = "the list had no time left to ask its server. Ask for this connector alone";
            reports.extend(chunk.iter().map(|configs| Leftovers::new(&configs[0].name, Some(error.into()))));
        }
    }
    reports.retain(|report| !report.is_empty());
    Ok(reports)
}

/// Returns what was removed. What another connector uses stays.
pub async fn remove(worker: &Worker, name: &str) -> Result<Leftovers> {
    let lock = worker.services.lock_for_request(name).await?;
    let configs = deleted_configs_named(worker, name).await?;
    let exists = worker.control.view(name).is_ok();
    if exists && configs.is_empty() {
        return Err(WorkerError::Conflict(format!("Connector {name} still exists. Delete it first")));
    }
    if !exists {
        worker.control.await_tasks_stopped(name).await?;
    }
    let worker = worker.clone();
    run_detached(async move {
        let mut removed = Leftovers::new(lock.name(), None);
        for deleted in &configs {
            let Survey { deployment, unused, uncertainty } = survey(&worker, deleted, REMOVAL_TIMEOUT).await?;
            if !unused.is_empty() {
                if let Some(uncertainty) = uncertainty {
                    return Err(WorkerError::Conflict(format!("Nothing was removed. {uncertainty}")));
                }
                remove_from_server(&deployment, &unused).await?;
                removed.add(&deployment, &unused);
                tracing::info!(connector = lock.name(), "its leftovers are removed");
            }
            forget_config(&worker, deleted).await?;
        }
        Ok(removed)
    })
    .await
}

async fn remove_from_server(deployment: &Deployment, leftovers: &[Leftover]) -> Result<()> {
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    loop {
        let call =
            async { deployment.instantiate().await?.remove_leftovers(&deployment.guest_config, leftovers).await };
        match within_call_timeout(call).await {
            Err(Fault::Plugin(error)) if error.kind == ErrorKind::Retriable && Instant::now() < deadline => {
                sleep(REMOVAL_RETRY_DELAY).await;
            }
            result => return result.map_err(|fault| server_error(deployment, fault)),
        }
    }
}

/// Drops the configs that were kept, and leaves the servers as they are.
pub async fn forget(worker: &Worker, name: &str) -> Result<Leftovers> {
    for deleted in deleted_configs(worker).await? {
        if deleted.name == name {
            forget_config(worker, &deleted).await?;
        }
    }
    Ok(Leftovers::new(name, None))
}
