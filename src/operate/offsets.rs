//! `ferrule offsets`.

use std::path::PathBuf;
use std::process::ExitCode;

use ferrule_config::{parse_json, read_text};
use reqwest::Method;
use serde_json::Value;

use super::confirm::Consent;
use super::print::{self, escape_controls, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

#[derive(clap::Args)]
pub struct Offsets {
    connector: String,
    /// Sets the offsets that a file has, in the form that --json prints. The connector must be stopped.
    #[arg(long, value_name = "FILE")]
    set: Option<PathBuf>,
    /// Forgets all offsets, so that the connector starts afresh. It must be stopped.
    #[arg(long, conflicts_with = "set")]
    reset: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: &Session, Offsets { connector, set, reset, consent }: Offsets) -> Result<ExitCode> {
    let path = format!("/connectors/{}", escaped(&connector));
    let route = format!("{path}/offsets");
    if set.is_none() && !reset {
        session.show(&session.get(&route).await?, show);
        return Ok(ExitCode::SUCCESS);
    }
    let name = escape_controls(&connector);
    if session.get(&format!("{path}/status")).await?["connector"]["state"] != "STOPPED" {
        return Err(format!("{name} must be stopped first. Run 'ferrule stop {name}'"));
    }
    let response = match set {
        Some(file) => {
            let text = read_text(if file.as_os_str() == "-" { "/dev/stdin".as_ref() } else { &file })?;
            let offsets = parse_json(text.as_bytes()).map_err(|error| format!("{}: {error}", file.display()))?;
            session.worker.request(Method::PATCH, &route, offsets).await?
        }
        None => {
            consent.require(&format!("Forget all offsets of {name}?"))?;
            session.worker.request(Method::DELETE, &route, Value::Null).await?
        }
    };
    session.show(&response, |response| print::line(text(&response["message"])));
    Ok(ExitCode::SUCCESS)
}

fn show(response: &Value) {
    let offsets = items(&response["offsets"]);
    if offsets.is_empty() {
        return print::line("It has stored no offsets.");
    }
    print::table(
        ["PARTITION", "OFFSET"],
        offsets.iter().map(|entry| [text(&entry["partition"]), text(&entry["offset"])]),
    );
}
