//! `ferrule status`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::Value;

use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

/// The exit code when a connector or task is unhealthy. clap has 2 for a mistyped command.
pub const UNHEALTHY: u8 = 3;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// By default, all.
    connectors: Vec<String>,
}

pub async fn run(session: &Session, Arguments { connectors }: Arguments) -> Result<ExitCode> {
    let mut named = Vec::new();
    for name in &connectors {
        named.push(session.request(Method::GET, name, "progress", Value::Null).await?);
    }
    let all = if connectors.is_empty() { session.get("/ferrule/v1/progress").await? } else { named.into() };
    session.show(&all, show);
    let is_healthy = items(&all).iter().flat_map(units).all(|unit| !is_unhealthy(unit));
    Ok(if is_healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
}

/// Lists the connector, and then its tasks.
fn units(connector: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(connector).chain(items(&connector["tasks"]))
}

fn is_unhealthy(unit: &Value) -> bool {
    unit["state"] == "FAILED" || unit["state"] == "RESTARTING" || unit["cause"].is_string()
}

fn row(connector: &Value, unit: &Value) -> [String; 9] {
    let rate = unit["rates"]["records_written"].as_f64().map_or("-".into(), |rate| format!("{rate:.0}"));
    let [name, kind, task, state, lag, dead_letters, waiting_on] = [
        &connector["name"],
        &connector["type"],
        &unit["id"],
        &unit["state"],
        &unit["lag"]["records"],
        &unit["counters"]["dead_letters"],
        &unit["waiting_on"],
    ]
    .map(text);
    [name, kind, task, state, rate, lag, dead_letters, waiting_on, print::time(&unit["last_progress"])]
}

fn show(all: &Value) {
    if items(all).is_empty() {
        return print::line("There are no connectors. 'ferrule apply FILE' creates one.");
    }
    // A connector has a row of its own only if it is unhealthy or has no tasks.
    let rows = items(all).iter().flat_map(|connector| {
        let omit_connector = !items(&connector["tasks"]).is_empty() && !is_unhealthy(connector);
        units(connector).skip(omit_connector.into()).map(move |unit| row(connector, unit))
    });
    print::table(
        ["CONNECTOR", "TYPE", "TASK", "STATE", "RECORDS/S", "LAG", "DEAD LETTERS", "WAITING ON", "LAST PROGRESS"],
        rows,
    );
    for connector in items(all) {
        for task in items(&connector["tasks"]).iter().filter(|task| task["bottleneck"].is_string()) {
            let [name, id, stage] = [&connector["name"], &task["id"], &task["bottleneck"]].map(text);
            print::line(format_args!("\n{name}, task {id}, cannot keep up. Its bottleneck is the {stage}."));
        }
        for unit in units(connector).filter(|unit| unit["cause"].is_string()) {
            let task = unit["id"].as_u64().map(|id| format!(", task {id}")).unwrap_or_default();
            print::line(format_args!("\n{}{task}:", text(&connector["name"])));
            print::indented(&unit["cause"]);
            if unit["restart_at"].is_number() {
                print::line(format_args!("  It restarts at {}.", print::time(&unit["restart_at"])));
            }
        }
    }
}
