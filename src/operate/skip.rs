//! `ferrule skip`.

use std::process::ExitCode;

use reqwest::Method;
use serde_json::Value;

use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::items;

#[derive(clap::Args)]
pub struct Skip {
    connector: String,
}

pub async fn run(session: &Session, Skip { connector }: Skip) -> Result<ExitCode> {
    let response = session.request(Method::POST, &connector, "skip", Value::Null).await?;
    session.show(&response, show);
    Ok(ExitCode::SUCCESS)
}

fn show(response: &Value) {
    let dead_letter_topic = text(&response["dead_letter_topic"]);
    for record in items(&response["skipped"]) {
        let [task, topic, partition, offset] = ["task", "topic", "partition", "offset"].map(|name| text(&record[name]));
        let which = if record["offset"].is_null() {
            "its record".into()
        } else {
            format!("offset {offset} of {topic}-{partition}")
        };
        print::line(format_args!("Task {task} skips {which}, which goes to {dead_letter_topic}:"));
        print::indented(&record["message"]);
    }
}
