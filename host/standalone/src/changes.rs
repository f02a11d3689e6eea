//! Changes to connectors. Each takes the connector's lock, and runs to its end once it has begun.

use std::sync::Arc;

use async_trait::async_trait;
use ferrule_config::{Level, Result};
use ferrule_control::{
    Changes, ConfigChange, ConnectorStatus, Edit, IfExists, Reloadable, Restart, Saved, already_exists, run_detached,
    task_not_found, unknown_connector,
};
use ferrule_store::{Author, DeletedConnector, TargetState, Via};
use ferrule_task::State;

use crate::control_plane::Standalone;
use crate::lifecycle::{LockedConnector, PluginLookup};
use crate::registry::{Connector, Registry};

#[async_trait]
impl Changes for Standalone {
    async fn put(&self, change: ConfigChange, if_exists: IfExists) -> Result<Saved> {
        // Connector files are applied before the worker is ready for requests.
        let connector = match change.author.via {
            Via::File => LockedConnector::lock(&self.registry, &change.name).await,
            _ => LockedConnector::lock_for_request(&self.registry, &change.name).await?,
        };
        if if_exists == IfExists::Refuse && connector.get().is_ok() {
            return Err(already_exists(&change.name));
        }
        save_and_start(self.registry.clone(), connector, change).await
    }

    async fn edit<'a>(&'a self, name: &str) -> Result<Edit<'a>> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        let current = Arc::unwrap_or_clone(connector.get()?.view.stored);
        let registry = self.registry.clone();
        Ok(Edit { current, save: Box::new(|change| Box::pin(save_and_start(registry, connector, change))) })
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        run_detached(async move { connector.delete().await }).await
    }

    async fn keep_replaced_config(&self, replaced: DeletedConnector) -> Result<()> {
        Ok(self.registry.store.put_deleted_connector(replaced).await?)
    }

    async fn forget_deleted_config(&self, name: &str, deleted_at_ms: i64) -> Result<()> {
        Ok(self.registry.store.forget_deleted_connector(name, deleted_at_ms).await?)
    }

    async fn set_target(&self, name: &str, target: TargetState) -> Result<()> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        let stored = connector.get().map_err(|_| unknown_connector(name))?.view.stored;
        if stored.target == target {
            return Ok(());
        }
        run_detached(async move {
            connector.save(stored.config.clone(), target, Author::default()).await?;
            if target == TargetState::Started {
                tokio::spawn(async move { connector.follow_target().await });
            } else {
                connector.follow_target().await;
            }
            Ok(())
        })
        .await
    }

    /// A stop or a deletion keeps the connector's lock until its tasks have ended, so there is nothing to wait for.
    async fn await_tasks_stopped(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    async fn restart_connector(&self, name: &str) -> Result<()> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        connector.get()?;
        run_detached(async move {
            connector.reconcile(PluginLookup::ForNewTasks).await;
            Ok(())
        })
        .await
    }

    async fn restart_task(&self, name: &str, id: i32) -> Result<()> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        let tasks = connector.get()?.view.tasks;
        let task = usize::try_from(id).ok().and_then(|id| tasks.get(id).cloned());
        let task = task.ok_or_else(|| task_not_found(name, id))?;
        run_detached(async move {
            task.mark_restarting();
            connector.restart_tasks(&[task]).await;
            Ok(())
        })
        .await
    }

    async fn restart(&self, name: &str, restart: Restart) -> Result<Option<ConnectorStatus>> {
        let connector = LockedConnector::lock_for_request(&self.registry, name).await?;
        let Ok(Connector { view, status, .. }) = connector.get() else { return Ok(None) };
        let includes_connector = restart.includes_connector(&status);
        let tasks = Vec::from_iter(view.tasks.into_iter().filter(|task| restart.includes_task(&task.status())));
        for task in &tasks {
            task.mark_restarting();
        }
        if includes_connector {
            connector.update(|connector| connector.status.state = State::Restarting);
        }
        let status = self.registry.status(name);
        tokio::spawn(async move {
            if includes_connector {
                connector.reconcile(PluginLookup::ForNewTasks).await;
            }
            connector.restart_tasks(&tasks).await;
        });
        Ok(status)
    }

    async fn reset_active_topics(&self, name: &str) -> Result<()> {
        self.registry.active_topics.lock().retain(|(connector, _)| connector != name);
        Ok(())
    }

    /// There are no other workers.
    async fn broadcast_log_level(&self, _logger: &str, _level: Level) -> Result<()> {
        Ok(())
    }

    fn reloadable(&self) -> Vec<Reloadable> {
        let reloadable = |connector: &Connector| {
            let reload = reload(self.registry.clone(), connector.view.stored.name.clone(), connector.attempts);
            Reloadable {
                stored: connector.view.stored.clone(),
                resolved: connector.resolved.clone(),
                restart: Box::new(|| drop(tokio::spawn(reload))),
            }
        };
        self.registry.connectors.read().values().filter(|connector| connector.attempts > 0).map(reloadable).collect()
    }
}

async fn save_and_start(registry: Arc<Registry>, connector: LockedConnector, change: ConfigChange) -> Result<Saved> {
    run_detached(async move {
        let target = connector.get().ok().map(|existing| existing.view.stored.target);
        connector.save(change.config, target.unwrap_or(change.initial_state), change.author).await?;
        connector.reconcile(PluginLookup::ForAllTasks).await;
        Ok(Saved { is_new: target.is_none(), info: registry.info(connector.name())? })
    })
    .await
}

/// Does nothing if the connector has been started again since, because it has then read its secrets anew.
async fn reload(registry: Arc<Registry>, name: String, attempts: u64) {
    if let Ok(connector) = LockedConnector::lock_for_request(&registry, &name).await
        && connector.get().is_ok_and(|now| now.attempts == attempts)
    {
        tracing::info!(connector = name, "restarting, because a secret file has changed");
        connector.reconcile(PluginLookup::ForNewTasks).await;
    }
}
