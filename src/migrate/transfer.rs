//! Moves one connector. It never runs on both clusters at once, and the original is never deleted.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use crate::command::Result;
use crate::remote::{Connector, RestClient, escaped, items};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Connect may store a task's last offsets after it reports the stop.
const OFFSETS_STABLE_FOR: Duration = Duration::from_secs(1);
/// A task is RUNNING before it has connected to its database.
const RUNNING_STABLE_FOR: Duration = Duration::from_secs(5);
const NO_BODY: Value = Value::Null;

pub struct Transfer<'a> {
    connector: &'a Connector,
    from: &'a RestClient,
    to: &'a RestClient,
    timeout: Duration,
    path: String,
    created_copy: bool,
    started_copy: bool,
    /// The two connectors keep separate schema histories, so the offsets of one do not fit the other as they are.
    needs_first_start: bool,
    pub is_interrupted: bool,
}

/// The config, with the members of each layer set on top of it.
fn overlaid(config: &Map<String, Value>, layers: &[&Value]) -> Value {
    let overrides = layers.iter().filter_map(|layer| layer.as_object()).flatten();
    config.iter().chain(overrides).map(|(key, value)| (key, value.clone())).collect()
}

fn has_first_start(hand_back: &Value) -> bool {
    hand_back["first_start"].as_object().is_some_and(|settings| !settings.is_empty())
}

impl<'a> Transfer<'a> {
    pub fn new(connector: &'a Connector, from: &'a RestClient, to: &'a RestClient, timeout: Duration) -> Self {
        Self {
            connector,
            from,
            to,
            timeout,
            path: format!("/connectors/{}", escaped(&connector.name)),
            created_copy: false,
            started_copy: false,
            needs_first_start: false,
            is_interrupted: false,
        }
    }

    /// Returns the outcome to print. An error has the cause, and then what became of the original.
    pub async fn run(&mut self) -> Result<&'static str> {
        let Self { connector, from, to, .. } = &*self;
        let existing = to.connector(&connector.name).await?;
        match (connector.state.as_str(), existing.as_ref().map(|copy| copy.state.as_str())) {
            ("STOPPED", Some("STOPPED")) => {
                return Err(format!("it is stopped on both. Resume it where it ran last, or delete it from {to}"));
            }
            ("STOPPED", Some(_)) => return Ok("moved before"),
            (_, Some(state)) if state != "STOPPED" => {
                return Err(format!("it is {state} on {to} as well as on {from}. Stop or delete one"));
            }
            _ => {}
        }
        let mut terminate = signal(SignalKind::terminate()).map_err(|error| error.to_string())?;
        let moved = tokio::select! {
            moved = self.move_connector(existing.as_ref()) => Some(moved),
            _ = tokio::signal::ctrl_c() => None,
            _ = terminate.recv() => None,
        };
        self.is_interrupted = moved.is_none();
        match moved.unwrap_or(Err("interrupted".into())) {
            Ok(()) => Ok("moved"),
            Err(cause) => Err(format!("{cause}\n{}", self.roll_back().await)),
        }
    }

    /// Sends a request to one of the connector's routes.
    async fn send(&self, cluster: &RestClient, method: Method, route: &str, body: Value) -> Result<Value> {
        cluster.send(method, &format!("{}{route}", self.path), body).await
    }

    /// Polls until `pending` has returned `None` for `stable_for`. Until then it says what is still awaited.
    async fn wait(&self, stable_for: Duration, mut pending: impl AsyncFnMut() -> Result<Option<String>>) -> Result<()> {
        let deadline = Instant::now() + self.timeout + stable_for;
        let mut done_since = None;
        loop {
            match pending().await? {
                None => {
                    let since = done_since.get_or_insert_with(Instant::now);
                    if since.elapsed() >= stable_for {
                        return Ok(());
                    }
                }
                Some(reason) if Instant::now() > deadline => {
                    return Err(format!("after {} s, {reason}", self.timeout.as_secs()));
                }
                Some(_) => done_since = None,
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns null for a new connector that has no status yet.
    async fn status(&self, cluster: &RestClient) -> Result<Value> {
        Ok(cluster.try_send(Method::GET, &format!("{}/status", self.path), NO_BODY).await?.unwrap_or_default())
    }

    async fn wait_until_stopped(&self, cluster: &RestClient) -> Result<()> {
        let pending = async || {
            let status = self.status(cluster).await?;
            let is_stopped = status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([]);
            Ok((!is_stopped).then(|| format!("it has not stopped on {cluster}")))
        };
        self.wait(Duration::ZERO, pending).await
    }

    /// Returns the connector's final offsets.
    async fn stop(&self, cluster: &RestClient) -> Result<Value> {
        self.send(cluster, Method::PUT, "/stop", NO_BODY).await?;
        self.wait_until_stopped(cluster).await?;
        let mut offsets = Value::Null;
        let pending = async || {
            let latest = self.send(cluster, Method::GET, "/offsets", NO_BODY).await?["offsets"].take();
            let have_moved = latest != offsets;
            offsets = latest;
            Ok(have_moved.then(|| format!("its offsets on {cluster} still move")))
        };
        self.wait(if cluster.is_ferrule { Duration::ZERO } else { OFFSETS_STABLE_FOR }, pending).await?;
        Ok(offsets)
    }

    /// An offset that is already right is left alone, so that it keeps the state that goes with it.
    async fn set_offsets(&self, cluster: &RestClient, offsets: &Value) -> Result<()> {
        let response = self.send(cluster, Method::GET, "/offsets", NO_BODY).await?;
        let stored = items(&response["offsets"]);
        let wanted = items(offsets);
        let surplus = stored.iter().filter(|old| wanted.iter().all(|new| new["partition"] != old["partition"]));
        let mut changes = Vec::from_iter(wanted.iter().filter(|new| !stored.contains(new)).cloned());
        changes.extend(surplus.map(|old| json!({ "partition": old["partition"], "offset": null })));
        if !changes.is_empty() {
            self.send(cluster, Method::PATCH, "/offsets", json!({ "offsets": changes })).await?;
        }
        Ok(())
    }

    /// The settings that a Java connector needs to continue from Ferrule's offsets. Other moves need none.
    async fn hand_back_settings(&self, from: &RestClient, to: &RestClient) -> Result<Value> {
        if from.is_ferrule && !to.is_ferrule {
            from.send(Method::POST, &format!("/ferrule/v1{}/hand-back", self.path), NO_BODY).await
        } else {
            Ok(Value::Null)
        }
    }

    /// Says why the copy is not working yet. A copy that has failed is an error.
    async fn why_not_running(&self) -> Result<Option<String>> {
        let to = self.to;
        let status = self.status(to).await?;
        let tasks = items(&status["tasks"]);
        let statuses = || tasks.iter().chain([&status["connector"]]);
        if let Some(failed) = statuses().find(|status| status["state"] == "FAILED") {
            let lines = failed["trace"].as_str().unwrap_or_default().lines().filter(|line| !line.starts_with('\t'));
            return Err(format!("it failed on {to}: {}", Vec::from_iter(lines).join("\n")));
        }
        if tasks.is_empty() || statuses().any(|status| status["state"] != "RUNNING") {
            return Ok(Some(format!("it is not running on {to}")));
        }
        if !to.is_ferrule {
            return Ok(None);
        }
        let progress = to.get(&format!("/ferrule/v1{}/progress", self.path)).await?;
        let retrying = items(&progress["tasks"]).iter().find(|task| task["waiting_on"] == "retry");
        Ok(retrying.map(|task| format!("it is still retrying on {to}: {}", task["cause"].as_str().unwrap_or_default())))
    }

    async fn move_connector(&mut self, existing_copy: Option<&Connector>) -> Result<()> {
        let Self { connector: Connector { name, config, state, .. }, from, to, .. } = *self;
        let offsets = self.stop(from).await?;
        let hand_back = self.hand_back_settings(from, to).await?;
        let is_idle = ["PAUSED", "STOPPED"].contains(&state.as_str());
        self.needs_first_start = has_first_start(&hand_back);
        if is_idle && self.needs_first_start {
            return Err(
                "the Java connector must start at once, to read the tables' definitions. Resume it first".into()
            );
        }
        let first_config = overlaid(config, &[&hand_back["settings"], &hand_back["first_start"]]);
        if existing_copy.is_some() {
            self.send(to, Method::PUT, "/config", first_config).await?;
        } else {
            self.created_copy = true;
            let body = json!({ "name": name, "config": first_config, "initial_state": "STOPPED" });
            to.send(Method::POST, "/connectors", body).await?;
        }
        self.wait_until_stopped(to).await?;
        self.set_offsets(to, &offsets).await?;
        if is_idle {
            return self.restore_state(to).await;
        }
        if self.needs_first_start {
            self.send(to, Method::PUT, "/topics/reset", NO_BODY).await?;
        }
        self.started_copy = true;
        self.send(to, Method::PUT, "/resume", NO_BODY).await?;
        if self.needs_first_start {
            self.wait_for_first_write(&hand_back["started_topic"]).await?;
            self.wait(RUNNING_STABLE_FOR, async || self.why_not_running().await).await?;
            self.send(to, Method::PUT, "/config", overlaid(config, &[&hand_back["settings"]])).await?;
        }
        self.wait(RUNNING_STABLE_FOR, async || self.why_not_running().await).await
    }

    async fn wait_for_first_write(&self, topic: &Value) -> Result<()> {
        let to = self.to;
        let pending = async || {
            let not_running = self.why_not_running().await?;
            let active = self.send(to, Method::GET, "/topics", NO_BODY).await?;
            let has_written = items(&active[&self.connector.name]["topics"]).contains(topic);
            Ok(not_running.or((!has_written).then(|| format!("it has not written to {topic} on {to}"))))
        };
        self.wait(Duration::ZERO, pending).await
    }

    /// Gives the stopped connector on `cluster` the state that the original had.
    async fn restore_state(&self, cluster: &RestClient) -> Result<()> {
        let route = match self.connector.state.as_str() {
            "STOPPED" => return Ok(()),
            "PAUSED" => "/pause",
            _ => "/resume",
        };
        self.send(cluster, Method::PUT, route, NO_BODY).await?;
        Ok(())
    }

    async fn remove_copy(&self) -> Result<()> {
        if self.started_copy {
            // The server may have discarded what lies before the copy's offsets, as with a replication slot.
            let offsets = self.stop(self.to).await?;
            if !self.needs_first_start
                && offsets != json!([])
                && self.hand_back_settings(self.to, self.from).await.is_ok_and(|settings| !has_first_start(&settings))
            {
                self.set_offsets(self.from, &offsets).await?;
            }
        }
        if self.created_copy {
            self.to.try_send(Method::DELETE, &self.path, NO_BODY).await?;
        }
        Ok(())
    }

    /// Returns what became of the copy and of the original, a line for each.
    async fn roll_back(&self) -> String {
        let Self { from, to, .. } = self;
        let mut lines = Vec::new();
        if let Err(error) = self.remove_copy().await {
            lines.push(format!("make sure that it does not run on {to}: {error}"));
        }
        lines.push(match self.restore_state(from).await {
            Ok(()) if self.connector.state == "RUNNING" => format!("the original on {from} is resumed"),
            Ok(()) => format!("the original on {from} is as it was"),
            Err(error) => format!("resume the original on {from} yourself: {error}"),
        });
        lines.join("\n")
    }
}
