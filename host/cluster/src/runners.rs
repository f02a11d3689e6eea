//! Starts and stops this worker's connectors and tasks as its assignment changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use ferrule_config::keys::CLASS;
use ferrule_control::{Restart, Services};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::group::Session;
use crate::runner::Runner;
use crate::state::configs::Configs;
use crate::state::members::Unit;

/// A unit is listed until nothing of it runs. Where the cluster's state is locked too, it is locked first.
#[derive(Clone, Default)]
pub struct Runners(Arc<Mutex<BTreeMap<Unit, Arc<Runner>>>>);

impl Runners {
    pub fn all(&self) -> Vec<Arc<Runner>> {
        self.0.lock().values().cloned().collect()
    }

    pub fn get(&self, unit: &Unit) -> Option<Arc<Runner>> {
        self.0.lock().get(unit).cloned()
    }

    pub fn of_connector(&self, connector: &str) -> Vec<Arc<Runner>> {
        let runners = self.0.lock();
        let own = runners.range(Unit::connector(connector)..).take_while(|(unit, _)| unit.connector == connector);
        own.map(|(_, runner)| runner.clone()).collect()
    }

    pub fn are_within(&self, units: &BTreeSet<Unit>) -> bool {
        self.0.lock().keys().all(|unit| units.contains(unit))
    }

    pub fn restart(&self, connector: &str, restart: Restart) {
        for runner in self.of_connector(connector) {
            let is_included = match runner.unit.task {
                None => restart.includes_connector(&runner.status()),
                Some(_) => restart.includes_task(&runner.status()),
            };
            if is_included {
                runner.restart();
            }
        }
    }

    /// Returns once the worker is stopping or the session has ended, and nothing runs any more.
    pub async fn follow_assignment(&self, cluster: &Arc<Cluster>, session: &Arc<Session>) {
        let Cluster { services, log, .. } = &**cluster;
        let mut changed = log.changed.subscribe();
        let mut running = JoinSet::new();
        let mut compiled_classes = HashSet::new();
        let nothing = BTreeSet::new();
        loop {
            let is_ending = services.stopping.is_cancelled() || session.ended.is_cancelled();
            {
                let state = log.state.lock();
                let assignment = state.members.assignment(&session.member).filter(|_| !is_ending);
                let units = assignment.map_or(&nothing, |assignment| &assignment.units);
                self.run_only(units, cluster, session, &mut running);
                if assignment.is_some() {
                    let _ = services.ready.set(());
                }
                compile_plugins(services, &state.configs, &mut compiled_classes);
            }
            log.report_due.notify_one();
            if is_ending && running.is_empty() {
                return;
            }
            tokio::select! {
                _ = changed.changed() => {}
                Some(_) = running.join_next() => while running.try_join_next().is_some() {},
                () = services.stopping.cancelled(), if !is_ending => {}
                () = session.ended.cancelled(), if !is_ending => {}
            }
        }
    }

    fn run_only(
        &self,
        units: &BTreeSet<Unit>,
        cluster: &Arc<Cluster>,
        session: &Arc<Session>,
        running: &mut JoinSet<()>,
    ) {
        let mut runners = self.0.lock();
        for (unit, runner) in runners.iter() {
            if !units.contains(unit) {
                runner.stop.cancel();
            }
        }
        for unit in units {
            if runners.contains_key(unit) {
                continue;
            }
            let runner = Arc::new(Runner::new(unit.clone(), cluster.clone(), session.clone()));
            runners.insert(unit.clone(), runner.clone());
            let listed = self.0.clone();
            running.spawn(async move {
                runner.run().await;
                listed.lock().remove(&runner.unit);
            });
        }
    }
}

/// Compiles every connector's plugin in the background, so that a task which moves here need not wait for that.
fn compile_plugins(services: &Services, configs: &Configs, compiled_classes: &mut HashSet<String>) {
    for config in configs.connectors.values().map(|connector| &connector.stored.config) {
        if let Some(class) = config.get(CLASS).filter(|class| !compiled_classes.contains(*class))
            && let Some(plugin) = services.deployer.plugins.loaded_connector(|key| config.get(key))
        {
            compiled_classes.insert(class.clone());
            tokio::spawn(async move { plugin.keys().await.map(drop) });
        }
    }
}
