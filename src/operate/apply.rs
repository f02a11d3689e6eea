//! `ferrule apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use ferrule_worker::TargetState;
use ferrule_worker::config::{NewConnector, read_connector_file};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::print::{self, items, text};
use crate::remote::{Result, escaped};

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

/// As bodies of `POST /connectors`.
fn read(files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut requests: Vec<Value> = Vec::new();
    for file in files {
        let NewConnector { name, config, initial_state } = read_connector_file(file)?;
        if let Some(other) = requests.iter().position(|request| request["name"] == name) {
            let (first, second) = (files[other].display(), file.display());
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
    let (requests, mut plans) = (read(&files)?, Vec::new());
    for (request, file) in requests.iter().zip(&files) {
        let mut plan = session.worker.ask(Method::POST, "/ferrule/v1/plan", request.clone()).await?;
        (plan["name"], plan["file"], plan["applied"]) =
            (request["name"].clone(), file.to_string_lossy().into(), false.into());
        plans.push(plan);
    }
    let mut is_sound = plans.iter().all(|plan| items(&plan["errors"]).is_empty());
    for (request, plan) in requests.into_iter().zip(&mut plans).filter(|(_, plan)| plan["action"] != "none") {
        if dry_run || !is_sound {
            break;
        }
        let path = format!("/connectors/{}/config", escaped(request["name"].as_str().unwrap_or_default()));
        let answer = match plan["action"] == "create" {
            true => session.worker.ask(Method::POST, "/connectors", request).await,
            false => session.worker.ask(Method::PUT, &path, request["config"].clone()).await,
        };
        is_sound = answer.is_ok();
        plan["applied"] = is_sound.into();
        plan["errors"] = answer.err().map(|message| json!({ "key": null, "message": message })).into_iter().collect();
    }
    session.show(&plans.into(), |plans| items(plans).iter().for_each(|plan| show(plan, dry_run)));
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show(plan: &Value, dry_run: bool) {
    let verdict = match (plan["action"].as_str(), plan["applied"] == true) {
        _ if !items(&plan["errors"]).is_empty() => "refused",
        (Some("none"), _) => "unchanged",
        (Some("create"), true) => "created",
        (_, true) => "updated",
        _ if !dry_run => "not applied, because another was refused",
        (Some("create"), _) => "would be created",
        _ => "would be updated",
    };
    print::line(format_args!("{}: {verdict}", text(&plan["name"])));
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
    for (kind, remarks) in [("warning", &plan["warnings"]), ("error", &plan["errors"])] {
        items(remarks)
            .iter()
            .for_each(|remark| eprintln!("{kind}: {}: {}", text(&plan["file"]), text(&remark["message"])));
    }
}
