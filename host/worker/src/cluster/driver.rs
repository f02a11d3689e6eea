//! Starts and stops this worker's connectors and tasks as its assignment changes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::{Cluster, Lease, Runner, Unit};
use crate::Worker;
use crate::config::keys::{CLASS, PLUGIN_VERSION};

impl Cluster {
    /// Returns once the worker stops or the lease is lost, and nothing runs any more.
    pub(super) async fn drive(self: &Arc<Self>, worker: &Arc<Worker>, lease: &Arc<Lease>) {
        let (mut changed, mut running, mut prepared) = (self.changed.subscribe(), JoinSet::new(), HashSet::new());
        loop {
            let is_ending = worker.stopping.is_cancelled() || lease.lost.is_cancelled();
            {
                let (mirror, none) = (self.mirror.lock(), BTreeSet::<Unit>::new());
                let assignment = mirror.control.assignments.get(&lease.member).filter(|_| !is_ending);
                let (wanted, mut runners) = (assignment.map_or(&none, |(_, own)| &own.units), self.runners.lock());
                runners.iter().filter(|(unit, _)| !wanted.contains(unit)).for_each(|(_, runner)| runner.stop.cancel());
                for unit in wanted {
                    runners.entry(unit.clone()).or_insert_with(|| {
                        let runner = Arc::new(Runner::new(unit.clone(), worker.clone(), self.clone(), lease.clone()));
                        running.spawn(runner.clone().run());
                        runner
                    });
                }
                if assignment.is_some() {
                    let _ = worker.ready.set(());
                }
                // A task that moves here should not have to wait for the compiler.
                for config in mirror.configs.connectors.values().map(|connector| &connector.stored.config) {
                    if let Some(class) = config.get(CLASS).filter(|class| !prepared.contains(*class))
                        && let Ok(plugin) = worker.find_connector(Some(class), config.get(PLUGIN_VERSION))
                    {
                        prepared.insert(class.clone());
                        tokio::spawn(async move { plugin.keys().await.map(drop) });
                    }
                }
            }
            self.report_due.notify_one();
            if is_ending && running.is_empty() {
                return;
            }
            tokio::select! {
                _ = changed.changed() => {}
                Some(_) = running.join_next() => while running.try_join_next().is_some() {},
                () = worker.stopping.cancelled(), if !is_ending => {}
                () = lease.lost.cancelled(), if !is_ending => {}
            }
        }
    }
}
