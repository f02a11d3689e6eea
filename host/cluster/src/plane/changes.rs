//! Changes to connectors. Most are writes by the leader, which each worker then follows.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::{Level, Result, WorkerError};
use ferrule_control::{
    Changes, ConfigChange, ConnectorStatus, Connectors, Edit, IfExists, Reloadable, Restart, Saved, task_not_found,
};
use ferrule_store::{DeletedConnector, TargetState};
use ferrule_task::State;

use super::ClusterControlPlane;
use crate::leader::{LeaderCall, Precondition};
use crate::log::with_request_timeout;
use crate::runner::Runner;
use crate::state::Section;
use crate::state::statuses::topic_tombstone;

#[async_trait]
impl Changes for ClusterControlPlane {
    async fn put(&self, change: ConfigChange, if_exists: IfExists) -> Result<Saved> {
        let condition = match if_exists {
            IfExists::Replace => Precondition::Nothing,
            IfExists::Refuse => Precondition::Absent,
        };
        save(self, change, condition).await
    }

    async fn edit<'a>(&'a self, name: &str) -> Result<Edit<'a>> {
        let connector = self.cluster.log.state.lock().configs.get(name)?.clone();
        let unchanged = Precondition::Version(connector.version);
        let current = Arc::unwrap_or_clone(connector.stored);
        Ok(Edit { current, save: Box::new(move |change| Box::pin(save(self, change, unchanged))) })
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.cluster.ask_leader(LeaderCall::Delete { name: name.into() }).await
    }

    async fn keep_replaced_config(&self, replaced: DeletedConnector) -> Result<()> {
        self.cluster.ask_leader(LeaderCall::KeepReplacedConfig(replaced)).await
    }

    async fn forget_deleted_config(&self, name: &str, deleted_at_ms: i64) -> Result<()> {
        self.cluster.ask_leader(LeaderCall::ForgetDeletedConfig { name: name.into(), time_ms: deleted_at_ms }).await
    }

    async fn set_target(&self, name: &str, target: TargetState) -> Result<()> {
        self.cluster.ask_leader(LeaderCall::SetTarget { name: name.into(), target }).await
    }

    async fn await_tasks_stopped(&self, name: &str) -> Result<()> {
        let log = &self.cluster.log;
        let mut changed = log.changed.subscribe();
        with_request_timeout(async {
            log.catch_up(&[Section::Control]).await?;
            while log.state.lock().members.may_run_tasks_of(name) && changed.changed().await.is_ok() {}
            Ok::<_, WorkerError>(())
        })
        .await
    }

    async fn restart_connector(&self, name: &str) -> Result<()> {
        self.view(name)?;
        self.local_runner(name, None).await?.restart();
        Ok(())
    }

    async fn restart_task(&self, name: &str, task: i32) -> Result<()> {
        let task_count = self.info(name)?.task_count;
        let id = usize::try_from(task).ok().filter(|id| *id < task_count).ok_or_else(|| task_not_found(name, task))?;
        self.local_runner(name, Some(id)).await?.restart();
        Ok(())
    }

    async fn restart(&self, name: &str, restart: Restart) -> Result<Option<ConnectorStatus>> {
        let Some(mut status) = self.status(name) else { return Ok(None) };
        self.cluster.ask_leader::<()>(LeaderCall::Restart { name: name.into(), restart }).await?;
        if restart.includes_connector(&status.connector) {
            status.connector.state = State::Restarting;
        }
        for task in status.tasks.iter_mut().filter(|task| restart.includes_task(task)) {
            task.state = State::Restarting;
        }
        Ok(Some(status))
    }

    async fn reset_active_topics(&self, name: &str) -> Result<()> {
        let log = &self.cluster.log;
        let tombstones =
            Vec::from_iter(self.active_topics(name).iter().map(|topic| topic_tombstone(&log.config, name, topic)));
        with_request_timeout(log.write(&tombstones)).await
    }

    async fn broadcast_log_level(&self, logger: &str, level: Level) -> Result<()> {
        self.cluster.ask_leader(LeaderCall::SetLogLevel { name: logger.into(), level: format!("{level:?}") }).await
    }

    fn reloadable(&self) -> Vec<Reloadable> {
        let reloadable = |runner: Arc<Runner>| {
            let stored = self.cluster.log.state.lock().configs.connectors.get(&runner.unit.connector)?.stored.clone();
            let resolved = runner.resolved();
            // A runner that has not tried to start yet is about to read its secrets.
            let is_starting = resolved.is_none() && runner.status().trace.is_none();
            let restart = move || {
                if is_starting {
                    return;
                }
                tracing::info!(connector = runner.unit.connector, "restarting, because a secret file has changed");
                runner.restart();
            };
            Some(Reloadable { stored, resolved, restart: Box::new(restart) })
        };
        self.runners.all().into_iter().filter_map(reloadable).collect()
    }
}

async fn save(plane: &ClusterControlPlane, change: ConfigChange, condition: Precondition) -> Result<Saved> {
    let ConfigChange { name, config, initial_state: initial, author } = change;
    let call = LeaderCall::Put { name: name.clone(), config, initial, condition, author };
    let is_new = plane.cluster.ask_leader(call).await?;
    Ok(Saved { is_new, info: plane.info(&name)? })
}
