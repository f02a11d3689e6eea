//! `ferrule pause`, `resume`, `stop` and `restart`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use super::print::{self, text};
use super::session::Session;
use super::status::UNHEALTHY;
use crate::command::Result;
use crate::remote::{escaped, items};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Connectors {
    #[arg(required = true)]
    connectors: Vec<String>,
}

#[derive(clap::Args)]
pub struct Restart {
    #[command(flatten)]
    named: Connectors,
    /// Restarts only what has failed.
    #[arg(long)]
    failed: bool,
    /// Restarts only this task.
    #[arg(long, conflicts_with = "failed", value_name = "ID")]
    task: Option<u32>,
}

/// Returns the last segment of the route that puts a connector into this state.
pub fn route_to(state: &str) -> &'static str {
    match state {
        "PAUSED" => "pause",
        "STOPPED" => "stop",
        _ => "resume",
    }
}

fn path(name: &str, route: &str) -> String {
    format!("/connectors/{}/{route}", escaped(name))
}

/// A mistyped name must not leave the change half made.
async fn require_all(session: &Session, names: &[String]) -> Result<()> {
    for name in names {
        session.get(&path(name, "config")).await?;
    }
    Ok(())
}

/// Lists the states of the connector and its tasks.
fn states(status: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(&status["connector"]).chain(items(&status["tasks"])).map(|unit| &unit["state"])
}

pub async fn change_state(session: &Session, Connectors { connectors }: Connectors, state: &str) -> Result<ExitCode> {
    require_all(session, &connectors).await?;
    for name in &connectors {
        session.worker.request(Method::PUT, &path(name, route_to(state)), Value::Null).await?;
    }
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    let mut outcomes = Vec::new();
    for name in &connectors {
        let status = loop {
            let status = session.get(&path(name, "status")).await?;
            let has_settled = |now: &Value| now == state || (now == "FAILED" && state != "STOPPED");
            if states(&status).all(has_settled) || Instant::now() >= deadline {
                break status;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let other = states(&status).find(|now| *now != state).cloned();
        outcomes.push(json!({ "name": name, "state": other.unwrap_or(state.into()) }));
    }
    let is_reached = outcomes.iter().all(|outcome| outcome["state"] == state);
    session.show(&outcomes.into(), |outcomes| {
        for outcome in items(outcomes) {
            let hint = if outcome["state"] == state { "" } else { ". 'ferrule status' says why" };
            print::line(format_args!("{}: {}{hint}", text(&outcome["name"]), text(&outcome["state"])));
        }
    });
    Ok(if is_reached { ExitCode::SUCCESS } else { UNHEALTHY.into() })
}

pub async fn restart(session: &Session, Restart { named, failed, task }: Restart) -> Result<ExitCode> {
    require_all(session, &named.connectors).await?;
    let route = match task {
        Some(task) => format!("tasks/{task}/restart"),
        None => format!("restart?includeTasks=true&onlyFailed={failed}"),
    };
    let mut outcomes = Vec::new();
    for name in &named.connectors {
        let status = session.worker.request(Method::POST, &path(name, &route), Value::Null).await?;
        let is_restarting = task.is_some() || states(&status).any(|state| state == "RESTARTING");
        outcomes.push(json!({ "name": name, "restarting": is_restarting }));
    }
    session.show(&outcomes.into(), |outcomes| {
        for outcome in items(outcomes) {
            let what = if outcome["restarting"] == true { "restarting" } else { "nothing to restart" };
            print::line(format_args!("{}: {what}", text(&outcome["name"])));
        }
    });
    Ok(ExitCode::SUCCESS)
}
