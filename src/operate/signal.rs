//! `ferrule signal`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::{Map, Value, json};

use super::print;
use super::session::Session;
use crate::command::Result;

#[derive(clap::Args)]
pub struct Signal {
    connector: String,
    /// For a capture connector: execute-snapshot, stop-snapshot, pause-snapshot, resume-snapshot or log.
    #[arg(value_name = "TYPE")]
    kind: String,
    /// Regular expressions for the qualified names of tables, as in public.orders.
    tables: Vec<String>,
    /// The rest of the signal's data, as a JSON object.
    #[arg(long, value_name = "JSON", value_parser = object)]
    data: Option<Map<String, Value>>,
}

fn object(text: &str) -> Result<Map<String, Value>> {
    ferrule_config::parse_json(text.as_bytes()).map_err(|error| error.to_string())
}

pub async fn run(session: &Session, Signal { connector, kind, tables, data }: Signal) -> Result<ExitCode> {
    let mut data = data.unwrap_or_default();
    if !tables.is_empty() && data.insert("data-collections".into(), tables.into()).is_some() {
        return Err("name the tables either as arguments or in --data".into());
    }
    let response = session.request(Method::POST, &connector, "signals", json!({ "type": kind, "data": data })).await?;
    session.show(&response, |response| {
        print::line(if response["stored"] == true {
            "The signal is stored."
        } else {
            "The task has the signal, but has not stored it yet. A crash would lose it."
        });
    });
    Ok(ExitCode::SUCCESS)
}
