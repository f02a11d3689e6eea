//! `ferrule history` and `ferrule rollback`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::{Value, json};

use super::print::{self, escape_controls, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

#[derive(clap::Args)]
pub struct History {
    connector: String,
}

#[derive(clap::Args)]
pub struct Rollback {
    connector: String,
    /// As 'ferrule history' shows it. By default, the one before the current one.
    revision: Option<u64>,
}

pub async fn history(session: &Session, History { connector }: History) -> Result<ExitCode> {
    let response = session.request(Method::GET, &connector, "history", Value::Null).await?;
    session.show(&response, |response| items(&response["revisions"]).iter().for_each(show_revision));
    Ok(ExitCode::SUCCESS)
}

fn show_revision(revision: &Value) {
    let number = &revision["revision"];
    let time = print::time(&revision["time"]);
    let user = revision["user"].as_str().map(|user| format!(" by {}", escape_controls(user))).unwrap_or_default();
    let via = text(&revision["via"]);
    print::line(format_args!("Revision {number}, {time}{user} ({via})"));
    print::changes(&revision["changes"]);
}

pub async fn roll_back(session: &Session, Rollback { connector, revision }: Rollback) -> Result<ExitCode> {
    let response = session.request(Method::POST, &connector, "rollback", json!({ "revision": revision })).await?;
    session.show(&response, |response| {
        let connector = escape_controls(&connector);
        print::line(format_args!("{connector} has the config of revision {} again", response["revision"]));
        print::changes(&response["changes"]);
    });
    Ok(ExitCode::SUCCESS)
}
