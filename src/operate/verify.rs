//! `ferrule verify`. The worker does the work, so a command that is interrupted can be run again to follow it.

use std::io::{IsTerminal, stderr};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use super::confirm::Consent;
use super::print::{self, text};
use super::session::Session;
use super::status::UNHEALTHY;
use crate::command::Result;
use crate::remote::{escaped, items};

/// The exit code when no difference is left, but not all could be verified.
const INCOMPLETE: u8 = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A worker that does not answer for this long is taken to be gone, and not restarting.
const MAX_OUTAGE: Duration = Duration::from_secs(60);
const BAR_WIDTH: u64 = 30;

#[derive(clap::Args)]
pub struct Verify {
    source: String,
    sink: String,
    /// The tables' qualified names in the source, as in public.orders. By default, all.
    tables: Vec<String>,
    /// Has the source send again each row that differs, and a delete for each extra one.
    #[arg(long)]
    repair: bool,
    /// The most rows to read in a second.
    #[arg(long, value_name = "ROWS")]
    rate: Option<NonZeroU32>,
    /// Goes on with the last verification, which has failed or was cancelled.
    #[arg(long, conflicts_with = "tables")]
    resume: bool,
    /// Ends the verification that is running.
    #[arg(long, conflicts_with_all = ["tables", "repair", "rate", "resume"])]
    cancel: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: &Session, verify: Verify) -> Result<ExitCode> {
    let Verify { source, sink, tables, repair, rate, resume, cancel, consent } = verify;
    let path = format!("/ferrule/v1/connectors/{}/verification", escaped(&sink));
    if cancel {
        let report = session.worker.request(Method::DELETE, &path, Value::Null).await?;
        session.show(&report, |report| print::line(format_args!("The verification is {}.", text(&report["state"]))));
        return Ok(ExitCode::SUCCESS);
    }
    let last = session.worker.try_send(Method::GET, &path, Value::Null).await?.unwrap_or_default();
    let is_same_request = last["source"] == source && last["repair"] == repair && last["tables"] == json!(tables);
    if last["state"] == "running" && is_same_request {
        eprintln!("Following the verification that began at {}.", print::time(&last["started_at"]));
    } else {
        if repair {
            consent.require(&format!("Is {sink} to delete the rows of its tables that {source} does not have?"))?;
        }
        let request =
            json!({ "source": source, "tables": tables, "repair": repair, "rows_per_second": rate, "resume": resume });
        session.worker.request(Method::POST, &path, request).await?;
    }
    let report = follow(session, &path).await?;
    session.show(&report, show);
    match report["state"].as_str() {
        Some("finished") if differences_found(&report) > count(&report, "repaired") => Ok(UNHEALTHY.into()),
        Some("finished") if count(&report, "unverified") > 0 => Ok(INCOMPLETE.into()),
        Some("finished") => Ok(ExitCode::SUCCESS),
        Some("failed") if count(&report, "rows") == 0 => {
            Err(format!("the verification has failed: {}", text(&report["cause"])))
        }
        Some("failed") => {
            Err(format!("the verification has failed: {}. --resume goes on with it", text(&report["cause"])))
        }
        _ => Err("the verification was cancelled. --resume goes on with it".into()),
    }
}

/// Returns the report once the verification has ended.
async fn follow(session: &Session, path: &str) -> Result<Value> {
    let has_terminal = stderr().is_terminal();
    let mut answered_at = Instant::now();
    let mut shown_cause = Value::Null;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let answer = session.worker.try_send(Method::GET, path, Value::Null).await;
        if has_terminal {
            // This goes back to the start of the line, and clears it.
            eprint!("\r\x1b[K");
        }
        let report = match answer {
            Err(_) if answered_at.elapsed() < MAX_OUTAGE => continue,
            answer => answer?.ok_or("the sink was deleted")?,
        };
        answered_at = Instant::now();
        if report["state"] != "running" {
            return Ok(report);
        }
        if report["cause"].is_string() && report["cause"] != shown_cause {
            eprintln!("{}", text(&report["cause"]));
        }
        shown_cause = report["cause"].clone();
        if has_terminal {
            eprint!("{}", progress_bar(&report));
        }
    }
}

fn count(report: &Value, name: &str) -> u64 {
    report["counts"][name].as_u64().unwrap_or(0)
}

fn differences_found(report: &Value) -> u64 {
    ["missing", "extra", "different", "refused"].iter().map(|kind| count(report, kind)).sum()
}

/// Each row is read once in the source and once in the copy. Their number is only an estimate.
fn progress_bar(report: &Value) -> String {
    let rows = count(report, "rows");
    let total = 2 * report["estimated_rows"].as_u64().unwrap_or(0).max(rows).max(1);
    let percent = (100 * (rows + count(report, "keys")) / total).min(99);
    let bar = "#".repeat((percent * BAR_WIDTH / 100) as usize);
    format!(
        "[{bar:width$}] {percent:2}%  {rows} rows  {:.25}",
        text(&report["current_table"]),
        width = BAR_WIDTH as usize
    )
}

fn row(difference: &Value) -> [String; 5] {
    let key = difference["key"].as_object().into_iter().flatten();
    let key = key.map(|(column, value)| format!("{}={}", print::escape_controls(column), text(value)));
    let details = items(&difference["details"]).iter().map(text);
    [
        text(&difference["table"]),
        Vec::from_iter(key).join(", "),
        text(&difference["kind"]),
        Vec::from_iter(details).join(", "),
        if difference["repaired"] == true { "yes" } else { "no" }.into(),
    ]
}

fn show(report: &Value) {
    if report["state"] != "finished" && count(report, "rows") == 0 {
        return;
    }
    let listed = items(&report["differences"]);
    if !listed.is_empty() {
        print::table(["TABLE", "KEY", "DIFFERENCE", "DETAILS", "REPAIRED"], listed.iter().map(row));
    }
    let [rows, missing, extra, different, refused, repaired, changed] =
        ["rows", "missing", "extra", "different", "refused", "repaired", "changed_meanwhile"]
            .map(|name| count(report, name));
    if differences_found(report) > listed.len() as u64 {
        print::line(format_args!("These are the first {}.", listed.len()));
    }
    for note in items(&report["notes"]) {
        print::line(format_args!("{}: {}.", text(&note["table"]), text(&note["message"])));
    }
    print::line(format_args!(
        "Compared {rows} rows: {missing} missing, {extra} extra, {different} different and {refused} refused."
    ));
    if report["repair"] == true {
        print::line(format_args!("Repaired {repaired}."));
    }
    if changed > 0 {
        print::line(format_args!("{changed} rows were written again meanwhile, and so were not judged."));
    }
}
