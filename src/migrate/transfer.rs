//! Moves one connector. At no time is it told to run on both clusters, and the original is never deleted.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::Result;
use crate::remote::{Cluster, Connector, escaped};

const POLL: Duration = Duration::from_millis(250);
/// Connect may store a task's last offsets after it reports the stop.
const OFFSETS_SETTLE: Duration = Duration::from_secs(1);
/// A task is RUNNING before it has reached its database.
const START_SETTLES: Duration = Duration::from_secs(5);
const NONE: Value = Value::Null;

pub struct Transfer<'a> {
    connector: &'a Connector,
    from: &'a Cluster,
    to: &'a Cluster,
    patience: Duration,
    path: String,
    /// What a failure must undo.
    has_created: bool,
    has_started: bool,
    /// The two keep histories of their own, so an offset of one is of no use to the other without a plan.
    needs_plan: bool,
    pub is_interrupted: bool,
}

fn overlaid(config: &Map<String, Value>, layers: &[&Value]) -> Value {
    config
        .iter()
        .chain(layers.iter().filter_map(|layer| layer.as_object()).flatten())
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

fn has_first_start(plan: &Value) -> bool {
    plan["first_start"].as_object().is_some_and(|settings| !settings.is_empty())
}

impl<'a> Transfer<'a> {
    pub fn new(connector: &'a Connector, from: &'a Cluster, to: &'a Cluster, patience: Duration) -> Self {
        let path = format!("/connectors/{}", escaped(&connector.name));
        Self {
            connector,
            from,
            to,
            patience,
            path,
            has_created: false,
            has_started: false,
            needs_plan: false,
            is_interrupted: false,
        }
    }

    /// The error has the cause, and then what became of the original.
    pub async fn run(&mut self) -> std::result::Result<&'static str, Vec<String>> {
        let (Self { connector, from, to, .. }, alone) = (&*self, |reason: String| vec![reason]);
        let existing = to.connector(&connector.name).await.map_err(alone)?;
        match (connector.state.as_str(), existing.as_ref().map(|copy| copy.state.as_str())) {
            ("STOPPED", Some("STOPPED")) => {
                return Err(alone(format!(
                    "it is stopped on both. Resume it where it ran last, or delete it from {to}"
                )));
            }
            ("STOPPED", Some(_)) => return Ok("moved before"),
            (_, Some(state)) if state != "STOPPED" => {
                return Err(alone(format!("it is {state} on {to} as well as on {from}. Stop or delete one")));
            }
            _ => {}
        }
        let mut terminate = signal(SignalKind::terminate()).map_err(|error| alone(error.to_string()))?;
        let moved = tokio::select! {
            moved = self.hand_over(existing.is_some()) => Some(moved),
            _ = tokio::signal::ctrl_c() => None,
            _ = terminate.recv() => None,
        };
        self.is_interrupted = moved.is_none();
        match moved.unwrap_or(Err("interrupted".into())) {
            Ok(()) => Ok("moved"),
            Err(cause) => Err([vec![cause], self.roll_back().await].concat()),
        }
    }

    async fn on(&self, cluster: &Cluster, method: Method, route: &str, body: Value) -> Result<Value> {
        cluster.send(method, &format!("{}{route}", self.path), body).await
    }

    /// Until `check` has had no objection for `steady`.
    async fn wait(&self, steady: Duration, mut check: impl AsyncFnMut() -> Result<Option<String>>) -> Result<()> {
        let (deadline, mut since) = (Instant::now() + self.patience + steady, None);
        loop {
            match check().await? {
                None if since.get_or_insert_with(Instant::now).elapsed() >= steady => return Ok(()),
                None => {}
                Some(objection) if Instant::now() > deadline => {
                    return Err(format!("after {} s, {objection}", self.patience.as_secs()));
                }
                Some(_) => since = None,
            }
            sleep(POLL).await;
        }
    }

    /// A new connector may have no status yet.
    async fn status(&self, cluster: &Cluster) -> Result<Value> {
        Ok(cluster.try_send(Method::GET, &format!("{}/status", self.path), NONE).await?.unwrap_or_default())
    }

    async fn await_stop(&self, cluster: &Cluster) -> Result<()> {
        self.wait(Duration::ZERO, async || {
            let status = self.status(cluster).await?;
            Ok((status["connector"]["state"] != "STOPPED" || status["tasks"] != json!([]))
                .then(|| format!("it has not stopped on {cluster}")))
        })
        .await
    }

    /// Returns its last offsets.
    async fn stop(&self, cluster: &Cluster) -> Result<Value> {
        self.on(cluster, Method::PUT, "/stop", NONE).await?;
        self.await_stop(cluster).await?;
        let mut offsets = NONE;
        self.wait(if cluster.is_ferrule { Duration::ZERO } else { OFFSETS_SETTLE }, async || {
            let earlier = std::mem::replace(
                &mut offsets,
                self.on(cluster, Method::GET, "/offsets", NONE).await?["offsets"].take(),
            );
            Ok((earlier != offsets).then(|| format!("its offsets on {cluster} still move")))
        })
        .await?;
        Ok(offsets)
    }

    /// Those that are right already are left alone, and so keep the state that goes with them.
    async fn set_offsets(&self, cluster: &Cluster, offsets: &Value) -> Result<()> {
        let stored = self.on(cluster, Method::GET, "/offsets", NONE).await?;
        let [stored, wanted] = [&stored["offsets"], offsets].map(|list| list.as_array().map_or(&[][..], Vec::as_slice));
        let surplus = stored.iter().filter(|old| wanted.iter().all(|new| new["partition"] != old["partition"]));
        let changed = wanted.iter().filter(|new| !stored.contains(new)).cloned();
        let changes =
            Vec::from_iter(changed.chain(surplus.map(|old| json!({ "partition": old["partition"], "offset": null }))));
        if !changes.is_empty() {
            self.on(cluster, Method::PATCH, "/offsets", json!({ "offsets": changes })).await?;
        }
        Ok(())
    }

    /// What the Java connector needs to go on from where the one on `ferrule` has stopped.
    async fn plan(&self, ferrule: &Cluster, other: &Cluster) -> Result<Value> {
        match ferrule.is_ferrule && !other.is_ferrule {
            true => ferrule.send(Method::POST, &format!("/ferrule/v1{}/hand-back", self.path), NONE).await,
            false => Ok(NONE),
        }
    }

    /// Why the copy is not at work yet. Its failure is an error.
    async fn objection(&self) -> Result<Option<String>> {
        let (to, status) = (self.to, self.status(self.to).await?);
        let all = Vec::from_iter(status["tasks"].as_array().into_iter().flatten().chain([&status["connector"]]));
        if let Some(failed) = all.iter().find(|one| one["state"] == "FAILED") {
            let lines = failed["trace"].as_str().unwrap_or_default().lines().filter(|line| !line.starts_with('\t'));
            return Err(format!("it failed on {to}: {}", Vec::from_iter(lines).join("\n")));
        } else if all.len() == 1 || all.iter().any(|one| one["state"] != "RUNNING") {
            return Ok(Some(format!("it is not running on {to}")));
        } else if !to.is_ferrule {
            return Ok(None);
        }
        let progress = to.get(&format!("/ferrule/v1{}/progress", self.path)).await?;
        let retrying = progress["tasks"].as_array().into_iter().flatten().find(|task| task["waiting_on"] == "retry");
        Ok(retrying.map(|task| format!("it is still retrying on {to}: {}", task["cause"].as_str().unwrap_or_default())))
    }

    async fn hand_over(&mut self, exists: bool) -> Result<()> {
        let Self { connector: Connector { name, config, state, .. }, from, to, .. } = *self;
        let (offsets, plan) = (self.stop(from).await?, self.plan(from, to).await?);
        let is_idle = ["PAUSED", "STOPPED"].contains(&state.as_str());
        self.needs_plan = has_first_start(&plan);
        if is_idle && self.needs_plan {
            return Err(
                "the Java connector must start at once, to read the tables' definitions. Resume it first".into()
            );
        }
        let first_config = overlaid(config, &[&plan["settings"], &plan["first_start"]]);
        if exists {
            self.on(to, Method::PUT, "/config", first_config).await?;
        } else {
            self.has_created = true;
            to.send(
                Method::POST,
                "/connectors",
                json!({ "name": name, "config": first_config, "initial_state": "STOPPED" }),
            )
            .await?;
        }
        self.await_stop(to).await?;
        self.set_offsets(to, &offsets).await?;
        if is_idle {
            return self.restore_state(to).await;
        } else if self.needs_plan {
            self.on(to, Method::PUT, "/topics/reset", NONE).await?;
        }
        self.has_started = true;
        self.on(to, Method::PUT, "/resume", NONE).await?;
        if self.needs_plan {
            self.wait(Duration::ZERO, async || {
                let (objection, topics) = (self.objection().await?, self.on(to, Method::GET, "/topics", NONE).await?);
                let has_begun =
                    topics[name]["topics"].as_array().is_some_and(|topics| topics.contains(&plan["started_topic"]));
                Ok(objection
                    .or((!has_begun).then(|| format!("it has not written to {} on {to}", plan["started_topic"]))))
            })
            .await?;
            self.wait(START_SETTLES, async || self.objection().await).await?;
            self.on(to, Method::PUT, "/config", overlaid(config, &[&plan["settings"]])).await?;
        }
        self.wait(START_SETTLES, async || self.objection().await).await
    }

    async fn restore_state(&self, cluster: &Cluster) -> Result<()> {
        match self.connector.state.as_str() {
            "STOPPED" => Ok(()),
            "PAUSED" => self.on(cluster, Method::PUT, "/pause", NONE).await.map(drop),
            _ => self.on(cluster, Method::PUT, "/resume", NONE).await.map(drop),
        }
    }

    /// The copy may have let go of what lies before its own offsets, as a replication slot does.
    async fn withdraw_copy(&self) -> Result<()> {
        if self.has_started {
            let offsets = self.stop(self.to).await?;
            if !self.needs_plan
                && offsets != json!([])
                && self.plan(self.to, self.from).await.is_ok_and(|plan| !has_first_start(&plan))
            {
                self.set_offsets(self.from, &offsets).await?;
            }
        }
        if self.has_created {
            self.to.try_send(Method::DELETE, &self.path, NONE).await?;
        }
        Ok(())
    }

    async fn roll_back(&self) -> Vec<String> {
        let (Self { from, to, .. }, withdrawn) = (self, self.withdraw_copy().await);
        let copy = withdrawn.err().map(|error| format!("make sure that it does not run on {to}: {error}"));
        let original = match self.restore_state(from).await {
            Ok(()) => format!(
                "the original on {from} is {}",
                if self.connector.state == "RUNNING" { "resumed" } else { "as it was" }
            ),
            Err(error) => format!("resume the original on {from} yourself: {error}"),
        };
        copy.into_iter().chain([original]).collect()
    }
}
