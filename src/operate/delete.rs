//! `ferrule delete` and `ferrule leftovers`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::{Value, json};

use super::confirm::Consent;
use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

#[derive(clap::Args)]
pub struct Delete {
    #[arg(required = true)]
    connectors: Vec<String>,
    /// Also removes what they leave on their servers, such as a replication slot.
    #[arg(long)]
    remove_leftovers: bool,
    /// Also removes their offsets, consumer groups and leftovers, after asking. It works on deleted connectors too.
    #[arg(long, conflicts_with = "remove_leftovers")]
    purge: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Leftovers {
    /// Deleted connectors. By default, all are listed.
    connectors: Vec<String>,
    /// Removes it from the servers. What another connector uses stays.
    #[arg(long, requires = "connectors")]
    remove: bool,
    /// Leaves the servers as they are, and stops listing these connectors.
    #[arg(long, requires = "connectors", conflicts_with = "remove")]
    forget: bool,
}

/// A failed request becomes the report's error.
async fn request_leftovers(session: &Session, method: Method, name: &str, query: &str) -> Value {
    let path = format!("/ferrule/v1/leftovers/{}{query}", escaped(name));
    let response = session.worker.request(method, &path, Value::Null).await;
    response.unwrap_or_else(|error| json!({ "connector": name, "leftovers": [], "error": error }))
}

fn show(report: &Value, is_removal: bool) {
    let connector = text(&report["connector"]);
    let verb = if is_removal { "removed" } else { "left" };
    for leftover in items(&report["leftovers"]) {
        let [kind, name, server] = ["kind", "name", "server"].map(|member| text(&leftover[member]));
        print::line(format_args!("{connector}: {verb} the {kind} {name} on {server}"));
    }
    match &report["error"] {
        Value::Null => {}
        error if is_removal => eprintln!("error: {connector}: {}", text(error)),
        error => print::line(format_args!("{connector}: what it has left is not known: {}", text(error))),
    }
}

fn is_empty(report: &Value) -> bool {
    items(&report["leftovers"]).is_empty() && report["error"].is_null()
}

fn show_remedy() {
    print::line("'ferrule leftovers --remove CONNECTOR' removes what a connector has left.");
}

pub async fn delete(
    session: &Session,
    Delete { connectors, remove_leftovers, purge, consent }: Delete,
) -> Result<ExitCode> {
    if purge {
        return super::purge::run(session, &connectors, &consent).await;
    }
    let (method, member) = if remove_leftovers { (Method::DELETE, "removed") } else { (Method::GET, "left") };
    let mut outcomes = Vec::new();
    for name in connectors {
        let path = format!("/connectors/{}", escaped(&name));
        let error = session.worker.request(Method::DELETE, &path, Value::Null).await.err();
        let mut outcome = json!({ "name": name, "deleted": error.is_none(), "error": error });
        if error.is_none() {
            let report = request_leftovers(session, method.clone(), &name, "").await;
            if !is_empty(&report) {
                outcome[member] = report;
            }
        }
        outcomes.push(outcome);
    }
    let is_done = outcomes.iter().all(|outcome| outcome["deleted"] == true && outcome["removed"]["error"].is_null());
    session.show(&outcomes.into(), |outcomes| {
        for outcome in items(outcomes) {
            match &outcome["error"] {
                Value::Null => print::line(format_args!("{}: deleted", text(&outcome["name"]))),
                error => eprintln!("error: {}", text(error)),
            }
            show(&outcome[member], remove_leftovers);
        }
        if items(outcomes).iter().any(|outcome| !outcome["left"].is_null()) {
            show_remedy();
        }
    });
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn leftovers(session: &Session, Leftovers { connectors, remove, forget }: Leftovers) -> Result<ExitCode> {
    let is_change = remove || forget;
    let method = if is_change { Method::DELETE } else { Method::GET };
    let mut named = Vec::new();
    for name in &connectors {
        named.push(request_leftovers(session, method.clone(), name, if forget { "?forget=true" } else { "" }).await);
    }
    let reports = if connectors.is_empty() { session.get("/ferrule/v1/leftovers").await? } else { named.into() };
    session.show(&reports, |reports| {
        items(reports).iter().for_each(|report| show(report, is_change));
        if items(reports).iter().all(is_empty) {
            print::line(if forget { "They are no longer listed." } else { "Nothing is left." });
        } else if !is_change {
            show_remedy();
        }
    });
    let is_done = items(&reports).iter().all(|report| report["error"].is_null());
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
