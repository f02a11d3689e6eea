//! `ferrule preview`.

use std::path::PathBuf;
use std::process::ExitCode;

use reqwest::Method;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::files::Files;
use super::print::{self, text};
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

#[derive(clap::Args)]
pub struct Preview {
    /// A file with one connector. Only its converters and transforms are used.
    file: PathBuf,
    /// A sample record's value, in JSON. It may be given several times.
    #[arg(long = "value", value_name = "JSON", required_unless_present = "topic")]
    values: Vec<String>,
    /// Takes the last records of this topic as samples, for a sink.
    #[arg(long, conflicts_with = "values")]
    topic: Option<String>,
    /// How many records of each partition to take.
    #[arg(short = 'n', long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    count: u16,
}

/// The samples stay text, so that their numbers keep every digit.
fn sample(value: &str, is_sink: bool) -> Result<String> {
    // A sink's sample is the bytes on its topic.
    if is_sink {
        return Ok(json!({ "value": value }).to_string());
    }
    let value: &RawValue = serde_json::from_str(value).map_err(|error| format!("--value must be JSON: {error}"))?;
    Ok(format!(r#"{{"value":{value}}}"#))
}

async fn last_records(session: &Session, topic: &str, count: u16) -> Result<Vec<String>> {
    let page = session.get(&format!("/ferrule/v1/topics/{}/records?offset=-{count}", escaped(topic))).await?;
    let with_topic = |record: &Value| {
        let mut sample = record.clone();
        sample["topic"] = topic.into();
        sample.to_string()
    };
    let samples = Vec::from_iter(items(&page["records"]).iter().map(with_topic));
    if samples.is_empty() { Err(format!("the topic {topic} has no records")) } else { Ok(samples) }
}

pub async fn run(session: &Session, Preview { file, values, topic, count }: Preview) -> Result<ExitCode> {
    let Files { connectors, errors } = Files::read(std::slice::from_ref(&file));
    let ([wanted], []) = (&connectors[..], &errors[..]) else {
        return Err(errors.into_iter().next().unwrap_or_else(|| format!("{} must have one connector", file.display())));
    };
    let config = &wanted.connector.config.0;
    let is_sink = config.contains_key("topics") || config.contains_key("topics.regex");
    let samples = match topic {
        Some(topic) if is_sink => last_records(session, &topic, count).await?,
        Some(_) => return Err("--topic is for a sink. Give a source's samples with --value".into()),
        None => values.iter().map(|value| sample(value, is_sink)).collect::<Result<_>>()?,
    };
    let body = format!(r#"{{"config":{},"records":[{}]}}"#, json!(config), samples.join(","));
    let response = session.worker.request_text(Method::POST, "/ferrule/v1/preview", body).await?;
    session.show(&response, show);
    let mut steps = items(&response["records"]).iter().flat_map(|record| items(&record["steps"]));
    Ok(if steps.any(|step| step["error"].is_string()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn show(response: &Value) {
    for (number, record) in (1..).zip(items(&response["records"])) {
        print::line(format_args!("Sample {number}"));
        for step in items(&record["steps"]) {
            let name = text(&step["step"]);
            if step["error"].is_string() {
                print::line(format_args!("  {name}: error: {}", text(&step["error"])));
            } else if items(&step["records"]).is_empty() {
                print::line(format_args!("  {name}: filtered out"));
            }
            for shown in items(&step["records"]) {
                let [topic, key, value] = ["topic", "key", "value"].map(|member| text(&shown[member]));
                print::line(format_args!("  {name}: topic {topic}, key {key}, value {value}"));
            }
        }
    }
}
