//! `ferrule apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use ferrule_config::{NewConnector, read_connector_file};
use ferrule_store::TargetState;
use reqwest::Method;
use serde_json::{Value, json};

use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Connector files: properties or JSON.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only shows what would change, and what each config would grant.
    #[arg(long)]
    dry_run: bool,
}

/// Reads the files as bodies of `POST /connectors`.
fn read(files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut requests: Vec<Value> = Vec::new();
    for file in files {
        let NewConnector { name, config, initial_state } = read_connector_file(file)?;
        if let Some(other) = requests.iter().position(|request| request["name"] == name) {
            let first = files[other].display();
            let second = file.display();
            return Err(format!("{first} and {second} both name the connector {name}. Give only one"));
        }
        let state = match initial_state {
            TargetState::Started => "RUNNING",
            TargetState::Paused => "PAUSED",
            TargetState::Stopped => "STOPPED",
        };
        requests.push(json!({ "name": name, "config": config.0, "initial_state": state }));
    }
    Ok(requests)
}

pub async fn run(session: &Session, Arguments { files, dry_run }: Arguments) -> Result<ExitCode> {
    let requests = read(&files)?;
    let mut plans = Vec::new();
    for (request, file) in requests.iter().zip(&files) {
        let mut plan = session.worker.request(Method::POST, "/ferrule/v1/plan", request.clone()).await?;
        plan["name"] = request["name"].clone();
        plan["file"] = file.to_string_lossy().into();
        plan["applied"] = false.into();
        plans.push(plan);
    }
    let mut all_accepted = plans.iter().all(|plan| items(&plan["errors"]).is_empty());
    for (request, plan) in requests.into_iter().zip(&mut plans).filter(|(_, plan)| plan["action"] != "none") {
        if dry_run || !all_accepted {
            break;
        }
        let path = format!("/connectors/{}/config", escaped(request["name"].as_str().unwrap_or_default()));
        let response = if plan["action"] == "create" {
            session.worker.request(Method::POST, "/connectors", request).await
        } else {
            session.worker.request(Method::PUT, &path, request["config"].clone()).await
        };
        all_accepted = response.is_ok();
        plan["applied"] = all_accepted.into();
        plan["errors"] = response.err().map(|message| json!({ "key": null, "message": message })).into_iter().collect();
    }
    session.show(&plans.into(), |plans| items(plans).iter().for_each(|plan| show(plan, dry_run)));
    Ok(if all_accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(plan: &Value, dry_run: bool) {
    let outcome = match (plan["action"].as_str(), plan["applied"] == true) {
        _ if !items(&plan["errors"]).is_empty() => "refused",
        (Some("none"), _) => "unchanged",
        (Some("create"), true) => "created",
        (_, true) => "updated",
        _ if !dry_run => "not applied, because another was refused",
        (Some("create"), _) => "would be created",
        _ => "would be updated",
    };
    print::line(format_args!("{}: {outcome}", text(&plan["name"])));
    if plan["action"] == "update" && (dry_run || plan["applied"] == true) {
        print::changes(&plan["changes"]);
    }
    for grant in items(&plan["grants"]).iter().filter(|_| dry_run) {
        let what = match grant["kind"].as_str() {
            Some("host") => format!("connect to {}", text(&grant["target"])),
            Some("console") => "use the worker's standard input and output".into(),
            _ => format!("{} {}", text(&grant["kind"]), text(&grant["target"])),
        };
        print::line(format_args!("  {} may {what}", text(&grant["plugin"])));
    }
    for (kind, messages) in [("warning", &plan["warnings"]), ("error", &plan["errors"])] {
        for entry in items(messages) {
            eprintln!("{kind}: {}: {}", text(&plan["file"]), text(&entry["message"]));
        }
    }
}
