//! `ferrule state`: exports connectors with their offsets and plugin state, and imports them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ferrule_config::parse_json;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::command::Result;
use crate::remote::{Address, RestClient, escaped};

const FORMAT: u32 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Writes a file that only its owner can read, since configs hold passwords. Connectors may go on running.
    Export {
        #[command(flatten)]
        common: Common,
    },
    /// Creates the file's connectors, or replaces those that are stopped, and gives each the state that it had.
    ///
    /// Exits with 1 unless every connector was imported.
    Import {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        options: ImportOptions,
    },
}

#[derive(clap::Args)]
pub struct ImportOptions {
    /// Accepts that the topics are not those of the export: sources go on where they were, and sinks start afresh.
    #[arg(long)]
    other_topics: bool,
    /// Starts the connectors, also those that were paused or stopped for the export.
    #[arg(long)]
    resume: bool,
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    address: Address,
    file: PathBuf,
    /// By default, all.
    connectors: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Export {
    format: u32,
    kafka_cluster_id: Value,
    connectors: Vec<ExportedConnector>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedConnector {
    name: String,
    config: Map<String, Value>,
    state: State,
    /// A source's partitions, with their offsets and plugin state.
    #[serde(default)]
    partitions: Vec<Value>,
    /// A sink's offsets.
    #[serde(default)]
    offsets: Vec<Value>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum State {
    Running,
    Paused,
    Stopped,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let (Self::Export { common } | Self::Import { common, .. }) = &self;
        let worker = common.address.connect().await?;
        if !worker.is_ferrule {
            return Err(format!("{worker} is not a Ferrule worker. Use 'ferrule migrate' for Kafka Connect"));
        }
        match self {
            Self::Export { common } => export(&worker, common).await,
            Self::Import { common, options } => import(&worker, common, options).await,
        }
    }
}

async fn list(worker: &RestClient, path: &str, member: &str) -> Result<Vec<Value>> {
    serde_json::from_value(worker.get(path).await?[member].take()).map_err(|error| error.to_string())
}

async fn export(worker: &RestClient, Common { file, connectors: mut names, .. }: Common) -> Result<()> {
    if names.is_empty() {
        names = serde_json::from_value(worker.get("/connectors").await?).map_err(|error| error.to_string())?;
    }
    let mut connectors = Vec::new();
    for name in names {
        let found = worker.connector(&name).await?.ok_or_else(|| format!("{worker} has no connector named {name}"))?;
        let path = format!("/connectors/{}", escaped(&name));
        let mut stored = worker.get(&format!("/ferrule/v1{path}/state")).await?;
        let state = serde_json::from_value(stored["state"].take()).map_err(|error| error.to_string())?;
        let partitions = serde_json::from_value(stored["partitions"].take()).map_err(|error| error.to_string())?;
        let offsets =
            if found.is_sink { list(worker, &format!("{path}/offsets"), "offsets").await? } else { Vec::new() };
        connectors.push(ExportedConnector { name, config: found.config, state, partitions, offsets });
    }
    let count = connectors.len();
    let export = Export { format: FORMAT, kafka_cluster_id: worker.kafka_cluster_id.clone(), connectors };
    write_atomically(&file, &export).map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    println!("{count} connectors exported");
    Ok(())
}

/// An earlier backup of that name stays until the new one is complete.
fn write_atomically(path: &Path, export: &Export) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(&serde_json::to_vec_pretty(export)?)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

async fn import(
    worker: &RestClient,
    Common { file, connectors: names, .. }: Common,
    ImportOptions { other_topics, resume }: ImportOptions,
) -> Result<()> {
    let unreadable = |reason: String| format!("cannot import {}: {reason}", file.display());
    let text = fs::read(&file).map_err(|error| unreadable(error.to_string()))?;
    let all: Value = parse_json(&text).map_err(|error| unreadable(error.to_string()))?;
    if all["format"] != FORMAT {
        return Err(unreadable(format!(
            "it is not an export of format {FORMAT}. Make it with 'ferrule state export', or run a newer Ferrule"
        )));
    }
    let Export { kafka_cluster_id, mut connectors, .. } =
        serde_json::from_value(all).map_err(|error| unreadable(error.to_string()))?;
    if let Some(name) = names.iter().find(|name| connectors.iter().all(|saved| saved.name != **name)) {
        return Err(unreadable(format!("it has no connector named {name}")));
    }
    if kafka_cluster_id != worker.kafka_cluster_id && !other_topics {
        return Err(unreadable(format!(
            "its offsets count records as delivered to the topics of {kafka_cluster_id}, which those of {} never got. To go on from them anyway, add --other-topics",
            worker.kafka_cluster_id
        )));
    }
    connectors.retain(|saved| names.is_empty() || names.contains(&saved.name));
    let count = connectors.len();
    let mut imported = 0;
    for mut saved in connectors {
        if other_topics {
            saved.offsets.clear();
        }
        if resume {
            saved.state = State::Running;
        }
        match restore(worker, &saved).await {
            Ok(()) => {
                println!("{}: imported", saved.name);
                imported += 1;
            }
            Err(reason) => println!("{}: not imported. {reason}", saved.name),
        }
    }
    if imported < count {
        return Err(format!("only {imported} of {count} connectors imported"));
    }
    Ok(())
}

/// The connector stays stopped until all is in place, so an import that was cut short can be run again.
async fn restore(
    worker: &RestClient,
    ExportedConnector { name, config, state, partitions, offsets }: &ExportedConnector,
) -> Result<()> {
    let path = format!("/connectors/{}", escaped(name));
    let state_path = format!("/ferrule/v1{path}/state");
    let offsets_path = format!("{path}/offsets");
    match worker.try_send(Method::GET, &state_path, Value::Null).await? {
        None => {
            let body = json!({ "name": name, "config": config, "initial_state": "STOPPED" });
            worker.send(Method::POST, "/connectors", body).await?
        }
        Some(stored) if stored["state"] == "STOPPED" => {
            worker.send(Method::PUT, &format!("{path}/config"), json!(config)).await?
        }
        Some(_) => return Err("It exists already. Stop it to have it replaced".into()),
    };
    worker.send(Method::PUT, &state_path, json!({ "partitions": partitions })).await?;
    if !offsets.is_empty() && list(worker, &offsets_path, "offsets").await? != *offsets {
        worker.send(Method::PATCH, &offsets_path, json!({ "offsets": offsets })).await?;
    }
    let verb = match state {
        State::Running => "resume",
        State::Paused => "pause",
        State::Stopped => return Ok(()),
    };
    worker.send(Method::PUT, &format!("{path}/{verb}"), Value::Null).await?;
    Ok(())
}
