//! `ferrule apply` and `ferrule validate`.

use std::path::PathBuf;
use std::process::ExitCode;

use reqwest::Method;
use serde_json::{Value, json};

use super::files::{Files, WantedConnector};
use super::lifecycle::route_to;
use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    paths: Paths,
    /// Only shows what would change, and what each config would grant.
    #[arg(long)]
    dry_run: bool,
    /// Deletes the connectors that no file names. Their offsets stay.
    #[arg(long)]
    prune: bool,
}

#[derive(clap::Args)]
pub struct Paths {
    /// Connector files (properties, JSON, YAML or Strimzi's resources), folders of them, or - for standard input.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

fn errors(message: String) -> Value {
    json!([{ "key": null, "message": message }])
}

fn is_accepted(plan: &Value) -> bool {
    items(&plan["errors"]).is_empty()
}

/// Prints the errors of the files that cannot be read, and returns the others' connectors and whether that is all.
fn read(Paths { paths }: &Paths) -> (Vec<WantedConnector>, bool) {
    let Files { connectors, errors } = Files::read(paths);
    for error in &errors {
        eprintln!("error: {}", print::escape_controls(error));
    }
    (connectors, errors.is_empty())
}

async fn plan(session: &Session, wanted: &WantedConnector, validates_unchanged: bool) -> Value {
    let path = format!("/ferrule/v1/plan?validate_unchanged={validates_unchanged}");
    let response = session.worker.request(Method::POST, &path, wanted.request()).await;
    let mut plan = response.unwrap_or_else(|message| json!({ "errors": errors(message) }));
    plan["name"] = wanted.connector.name.as_str().into();
    plan["file"] = wanted.file.as_str().into();
    plan["applied"] = false.into();
    plan
}

pub async fn validate(session: &Session, paths: Paths) -> Result<ExitCode> {
    let (connectors, is_all_read) = read(&paths);
    let mut plans = Vec::new();
    for wanted in &connectors {
        plans.push(plan(session, wanted, true).await);
    }
    let is_valid = is_all_read && plans.iter().all(is_accepted);
    session.show(&plans.into(), |plans| {
        for plan in items(plans) {
            print::line(format_args!(
                "{}: {}",
                text(&plan["name"]),
                if is_accepted(plan) { "valid" } else { "invalid" }
            ));
            show_remarks(plan);
        }
        show_limits(plans);
    });
    Ok(if is_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn apply(session: &Session, Apply { paths, dry_run, prune }: Apply) -> Result<ExitCode> {
    let (connectors, is_all_read) = read(&paths);
    let existing = session.get("/connectors?expand=status").await?;
    let mut plans = Vec::new();
    for wanted in &connectors {
        let mut plan = plan(session, wanted, false).await;
        let state = &existing[&wanted.connector.name]["status"]["connector"]["state"];
        if wanted.sets_state && is_other_state(state, wanted.state()) {
            plan["state"] = wanted.state().into();
        }
        plans.push(plan);
    }
    // A file that cannot be read may name any connector.
    if prune && is_all_read {
        let names = existing.as_object().into_iter().flat_map(|all| all.keys());
        let unwanted = names.filter(|name| connectors.iter().all(|wanted| wanted.connector.name != **name));
        plans.extend(unwanted.map(|name| json!({ "name": name, "action": "delete", "applied": false, "errors": [] })));
    }
    let mut is_all_accepted = is_all_read && plans.iter().all(is_accepted);
    for (index, plan) in plans.iter_mut().enumerate().filter(|(_, plan)| has_work(plan)) {
        if dry_run || !is_all_accepted {
            break;
        }
        match carry_out(session, plan, connectors.get(index)).await {
            Ok(()) => plan["applied"] = true.into(),
            Err(message) => plan["errors"] = errors(message),
        }
        is_all_accepted = is_accepted(plan);
    }
    session.show(&plans.into(), |plans| {
        items(plans).iter().for_each(|plan| show(plan, dry_run));
        show_limits(plans);
    });
    Ok(if is_all_accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A connector that has failed, or is not yet assigned, is meant to run.
fn is_other_state(current: &Value, wanted: &str) -> bool {
    current
        .as_str()
        .is_some_and(|current| wanted != if matches!(current, "PAUSED" | "STOPPED") { current } else { "RUNNING" })
}

fn has_work(plan: &Value) -> bool {
    plan["action"] != "none" || plan["state"].is_string()
}

/// Only a connector that is to be deleted has no `wanted`.
async fn carry_out(session: &Session, plan: &Value, wanted: Option<&WantedConnector>) -> Result<()> {
    let path = format!("/connectors/{}", escaped(plan["name"].as_str().unwrap_or_default()));
    let Some(request) = wanted.map(WantedConnector::request) else {
        return session.worker.request(Method::DELETE, &path, Value::Null).await.map(drop);
    };
    let config_step = match plan["action"].as_str() {
        Some("create") => Some((Method::POST, "/connectors".into(), request)),
        Some("update") => Some((Method::PUT, format!("{path}/config"), request["config"].clone())),
        _ => None,
    };
    let state_step =
        plan["state"].as_str().map(|state| (Method::PUT, format!("{path}/{}", route_to(state)), Value::Null));
    // A connector must run neither its old config when it is resumed, nor its new one before it is paused.
    let steps = if plan["state"] == "RUNNING" { [config_step, state_step] } else { [state_step, config_step] };
    for (method, path, body) in steps.into_iter().flatten() {
        session.worker.request(method, &path, body).await?;
    }
    Ok(())
}

fn show(plan: &Value, dry_run: bool) {
    let outcome = match (plan["action"].as_str(), plan["applied"] == true) {
        _ if !is_accepted(plan) => "refused",
        _ if !has_work(plan) => "unchanged",
        (Some("create"), true) => "created",
        (Some("delete"), true) => "deleted. 'ferrule leftovers' lists what it has left",
        (_, true) => "updated",
        _ if !dry_run => "not applied, because another was refused",
        (Some("create"), _) => "would be created",
        (Some("delete"), _) => "would be deleted",
        _ => "would be updated",
    };
    print::line(format_args!("{}: {outcome}", text(&plan["name"])));
    if plan["action"] != "create" && (dry_run || plan["applied"] == true) {
        print::changes(&plan["changes"]);
        if plan["state"].is_string() {
            print::line(format_args!("  ~ its state is {}", text(&plan["state"])));
        }
    }
    for grant in items(&plan["grants"]).iter().filter(|_| dry_run) {
        let what = match grant["kind"].as_str() {
            Some("host") => format!("connect to {}", text(&grant["target"])),
            Some("console") => "use the worker's standard input and output".into(),
            _ => format!("{} {}", text(&grant["kind"]), text(&grant["target"])),
        };
        print::line(format_args!("  {} may {what}", text(&grant["plugin"])));
    }
    show_remarks(plan);
}

fn show_remarks(plan: &Value) {
    let file = text(plan.get("file").unwrap_or(&plan["name"]));
    for key in items(&plan["unknown_keys"]) {
        eprintln!("warning: {file}: '{}' is not a known key", text(key));
    }
    for (kind, messages) in [("warning", &plan["warnings"]), ("error", &plan["errors"])] {
        for entry in items(messages) {
            eprintln!("{kind}: {file}: {}", text(&entry["message"]));
        }
    }
}

fn show_limits(plans: &Value) {
    if items(plans).iter().any(|plan| plan["secrets_compared"] == false) {
        eprintln!("note: this user may only read, so no secret was compared or filled in, and no server was asked");
    }
}
