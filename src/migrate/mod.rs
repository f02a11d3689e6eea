//! `ferrule migrate`: reports on the connectors of one cluster, and moves them to another.

mod transfer;
mod validator;

use std::time::Duration;

use serde_json::Value;

use self::transfer::Transfer;
use self::validator::Validator;
use crate::command::Result;
use crate::remote::{Connector, RestClient, items};

#[derive(clap::Args)]
pub struct Arguments {
    /// The REST API of the cluster that has the connectors, with any USER:PASSWORD@ before the host.
    #[arg(long, value_name = "URL")]
    from: String,
    /// The REST API of the cluster that is to run them. Without it, they are checked against this program's own plugins.
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Stops each connector, copies its config and offsets, and starts the copy. If that fails, the original is resumed.
    #[arg(long, requires = "to")]
    apply: bool,
    /// The seconds that a connector may take to stop or to start.
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    /// By default, all.
    connectors: Vec<String>,
}

/// Returns what consumers may see change, or why the connector would not run.
async fn assess(
    connector: &Connector,
    from: &RestClient,
    to: Option<&RestClient>,
    validator: &Validator<'_>,
) -> Result<Vec<String>> {
    if let Some((key, _)) =
        connector.config.iter().find(|(key, value)| *value == "[hidden]" || key.ends_with("[hidden]"))
    {
        return Err(format!("{from} hides the value of {key}. Use a login that may read it"));
    }
    let mut notes = validator.differences(connector).await?;
    if to.is_some_and(|to| to.kafka_cluster_id != from.kafka_cluster_id) {
        if connector.is_sink {
            return Err("the two clusters do not use the same Kafka, so its offsets would mean nothing. Check bootstrap.servers".into());
        }
        notes.push("the two clusters do not use the same Kafka, so its records will go elsewhere".into());
    }
    let inherited = Vec::from_iter(
        ["key.converter", "value.converter"].into_iter().filter(|key| !connector.config.contains_key(*key)),
    );
    if !inherited.is_empty() {
        notes.push(format!("it takes {} from its worker. Give the new one the same settings", inherited.join(" and ")));
    }
    Ok(notes)
}

fn print(name: &str, outcome: &str, details: &[String]) {
    println!("{name}: {outcome}");
    for line in details.iter().flat_map(|detail| detail.lines()) {
        println!("  {line}");
    }
}

pub async fn run(Arguments { from, to, apply, timeout, connectors }: &Arguments) -> Result<()> {
    let from = RestClient::connect("--from", from).await?;
    let to = match to {
        Some(url) => Some(RestClient::connect("--to", url).await?),
        None => None,
    };
    let mut names = connectors.clone();
    if names.is_empty() {
        let listed = from.get("/connectors").await?;
        names = items(&listed).iter().filter_map(Value::as_str).map(String::from).collect();
        names.sort();
    }
    let validator = Validator::new(to.as_ref()).await?;
    let mut succeeded = 0;
    for name in &names {
        let connector = from.connector(name).await?.ok_or_else(|| format!("{from} has no connector named {name}"))?;
        let notes = match assess(&connector, &from, to.as_ref(), &validator).await {
            Ok(notes) => notes,
            Err(reason) => {
                print(name, "would not run", &[reason]);
                continue;
            }
        };
        let Some(to) = to.as_ref().filter(|_| *apply) else {
            print(name, "would run", &notes);
            succeeded += 1;
            continue;
        };
        let mut transfer = Transfer::new(&connector, &from, to, Duration::from_secs((*timeout).into()));
        match transfer.run().await {
            Ok(outcome) => {
                print(name, outcome, &notes);
                succeeded += 1;
            }
            Err(reason) => print(name, "not moved", &[reason]),
        }
        if transfer.is_interrupted {
            break;
        }
    }
    let summary = format!("{succeeded} of {} connectors {}", names.len(), if *apply { "moved" } else { "would run" });
    if *apply && succeeded < names.len() {
        return Err(format!("only {summary}"));
    }
    println!("{summary}");
    Ok(())
}
