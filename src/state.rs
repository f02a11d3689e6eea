//! `ferrule state`: exports connectors with their offsets and plugin state, and imports them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ferrule_worker::config::parse_json;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::remote::{Address, Cluster, Result, escaped};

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
        /// Accepts that the topics are not those of the export: sources go on where they were, and sinks start afresh.
        #[arg(long)]
        other_topics: bool,
        /// Starts the connectors, also those that were paused or stopped for the export.
        #[arg(long)]
        resume: bool,
    },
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
    connectors: Vec<Saved>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    name: String,
    config: Map<String, Value>,
    state: State,
    /// A source's, with their offsets and plugin state.
    #[serde(default)]
    partitions: Vec<Value>,
    /// A sink's.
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
        let cluster = common.address.connect().await?;
        if !cluster.is_ferrule {
            return Err(format!("{cluster} is not a Ferrule worker. Use 'ferrule migrate' for Kafka Connect"));
        }
        match self {
            Self::Export { common } => export(&cluster, common).await,
            Self::Import { common, other_topics, resume } => import(&cluster, common, other_topics, resume).await,
        }
    }
}

async fn list(cluster: &Cluster, path: &str, member: &str) -> Result<Vec<Value>> {
    serde_json::from_value(cluster.get(path).await?[member].take()).map_err(|error| error.to_string())
}

async fn export(cluster: &Cluster, Common { file, connectors: mut names, .. }: Common) -> Result<()> {
    if names.is_empty() {
        names = serde_json::from_value(cluster.get("/connectors").await?).map_err(|error| error.to_string())?;
    }
    let mut connectors = Vec::new();
    for name in names {
        let found =
            cluster.connector(&name).await?.ok_or_else(|| format!("{cluster} has no connector named {name}"))?;
        let path = format!("/connectors/{}", escaped(&name));
        let mut stored = cluster.get(&format!("/ferrule/v1{path}/state")).await?;
        let both = ["state", "partitions"].map(|member| stored[member].take());
        let (state, partitions) = serde_json::from_value(Value::from_iter(both)).map_err(|error| error.to_string())?;
        let offsets =
            if found.is_sink { list(cluster, &format!("{path}/offsets"), "offsets").await? } else { Vec::new() };
        connectors.push(Saved { name, config: found.config, state, partitions, offsets });
    }
    let count = connectors.len();
    let export = Export { format: FORMAT, kafka_cluster_id: cluster.kafka.clone(), connectors };
    write_whole(&file, &export).map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    println!("{count} connectors exported");
    Ok(())
}

/// An earlier backup of that name stays until the new one is complete.
fn write_whole(path: &Path, export: &Export) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(&serde_json::to_vec_pretty(export)?)?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}

async fn import(
    cluster: &Cluster,
    Common { file, connectors: names, .. }: Common,
    other_topics: bool,
    resume: bool,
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
    } else if kafka_cluster_id != cluster.kafka && !other_topics {
        return Err(unreadable(format!(
            "its offsets count records as delivered to the topics of {kafka_cluster_id}, which those of {} never got. To go on from them anyway, add --other-topics",
            cluster.kafka
        )));
    }
    connectors.retain(|saved| names.is_empty() || names.contains(&saved.name));
    let (count, mut imported) = (connectors.len(), 0);
    for mut saved in connectors {
        saved.offsets.retain(|_| !other_topics);
        saved.state = if resume { State::Running } else { saved.state };
        match restore(cluster, &saved).await {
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
async fn restore(cluster: &Cluster, Saved { name, config, state, partitions, offsets }: &Saved) -> Result<()> {
    let path = format!("/connectors/{}", escaped(name));
    let (own_path, offsets_path) = (format!("/ferrule/v1{path}/state"), format!("{path}/offsets"));
    match cluster.try_send(Method::GET, &own_path, Value::Null).await? {
        None => {
            cluster
                .send(
                    Method::POST,
                    "/connectors",
                    json!({ "name": name, "config": config, "initial_state": "STOPPED" }),
                )
                .await?
        }
        Some(stored) if stored["state"] == "STOPPED" => {
            cluster.send(Method::PUT, &format!("{path}/config"), json!(config)).await?
        }
        Some(_) => return Err("It exists already. Stop it to have it replaced".into()),
    };
    cluster.send(Method::PUT, &own_path, json!({ "partitions": partitions })).await?;
    if !offsets.is_empty() && list(cluster, &offsets_path, "offsets").await? != *offsets {
        cluster.send(Method::PATCH, &offsets_path, json!({ "offsets": offsets })).await?;
    }
    let verb = match state {
        State::Running => "resume",
        State::Paused => "pause",
        State::Stopped => return Ok(()),
    };
    cluster.send(Method::PUT, &format!("{path}/{verb}"), Value::Null).await.map(drop)
}
