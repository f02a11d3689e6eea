//! `ferrule delete --purge`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::Value;

use super::confirm::Consent;
use super::print::{self, escape_controls, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

/// Lists what is removed, in words.
fn own_things(purge: &Value) -> Vec<String> {
    let mut things = Vec::new();
    if purge["exists"] == true {
        things.push("the connector".into());
    }
    if purge["source_offsets"] != 0 {
        things.push("its offsets and state".into());
    }
    if purge["group"].is_string() && purge["group_shared_with"].is_null() {
        things.push(format!("the consumer group {}", text(&purge["group"])));
    }
    for leftover in items(&purge["leftovers"]) {
        let [kind, name, server] = ["kind", "name", "server"].map(|member| text(&leftover[member]));
        things.push(format!("the {kind} {name} on {server}"));
    }
    things
}

fn describe(purge: &Value, verb: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(own_things(purge).into_iter().map(|thing| format!("{verb} {thing}")));
    if purge["group"].is_string() && purge["group_shared_with"].is_string() {
        lines.push(format!(
            "keeps the consumer group {}, which {} uses",
            text(&purge["group"]),
            text(&purge["group_shared_with"])
        ));
    }
    lines.extend(
        items(&purge["kept_topics"])
            .iter()
            .map(|topic| format!("keeps the topic {}, which others may read", text(topic))),
    );
    if purge["error"].is_string() {
        lines.push(format!("what it has on its server is not known: {}", text(&purge["error"])));
    }
    lines.into_iter().map(|line| format!("{}: {line}", text(&purge["connector"]))).collect()
}

pub async fn run(session: &Session, connectors: &[String], consent: &Consent) -> Result<ExitCode> {
    let mut planned = Vec::new();
    for name in connectors {
        let purge = session.request(Method::GET, name, "purge", Value::Null).await?;
        if own_things(&purge).is_empty() && purge["error"].is_null() {
            return Err(format!("there is no connector {}, and nothing is left of one", escape_controls(name)));
        }
        planned.extend(describe(&purge, "would remove"));
    }
    if !consent.is_given() {
        planned.iter().for_each(|line| eprintln!("{line}"));
    }
    consent.require("Remove these for good?")?;
    let mut purges = Vec::new();
    let mut failure = None;
    for name in connectors {
        match session.request(Method::POST, name, "purge", Value::Null).await {
            Ok(purge) => purges.push(purge),
            Err(message) => {
                failure =
                    Some(format!("{}: {message}. Run the command again to remove the rest", escape_controls(name)));
                break;
            }
        }
    }
    session.show(&purges.into(), |purges| {
        items(purges).iter().flat_map(|purge| describe(purge, "removed")).for_each(print::line)
    });
    failure.map_or(Ok(ExitCode::SUCCESS), Err)
}
