//! `ferrule rewind`.

use std::process::ExitCode;

use jiff::{Span, Timestamp, tz::TimeZone};
use reqwest::Method;
use serde_json::{Value, json};

use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

#[derive(clap::Args)]
pub struct Rewind {
    connector: String,
    /// With its zone, as in 2026-12-24T03:00:00Z, or how long ago, as in 90m or "2 days".
    #[arg(value_parser = past_time)]
    time: Timestamp,
}

fn past_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |span: Span| Timestamp::now().to_zoned(TimeZone::UTC).checked_sub(span.abs()).map(Into::into);
    let time = text.trim().parse().or_else(|_| text.trim().parse().and_then(ago));
    time.map_err(|_| "write a time with its zone, as in 2026-12-24T03:00:00Z, or how long ago, as in 90m")
}

pub async fn run(session: &Session, Rewind { connector, time }: Rewind) -> Result<ExitCode> {
    let response = session.request(Method::POST, &connector, "rewind", json!({ "time": time.to_string() })).await?;
    session.show(&response, |response| {
        let row = |partition: &Value| ["topic", "partition", "from", "to"].map(|name| text(&partition[name]));
        print::table(["TOPIC", "PARTITION", "FROM", "TO"], items(&response["partitions"]).iter().map(row));
        print::line(format_args!("{}.", text(&response["message"])));
    });
    Ok(ExitCode::SUCCESS)
}
