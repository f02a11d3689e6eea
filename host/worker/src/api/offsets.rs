//! Reading, changing and resetting a connector's offsets.

use std::collections::BTreeMap;
use std::str::FromStr;

use ferrule_config::{Result, WorkerError};
use ferrule_control::{ConnectorView, NO_PARTITION, partition_key, run_detached};
use ferrule_deploy::{Deployment, within_call_timeout};
use ferrule_model::config::Settings;
use ferrule_model::plugin::{OffsetChanges, PluginKind, TopicPartition};
use ferrule_sandbox::SourceGuest;
use ferrule_task::flat_json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::sink_offsets::SinkOffsets;
use super::stopped::StoppedConnector;
use crate::worker::Worker;

type Object = Map<String, Value>;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OffsetEntry {
    #[schema(value_type = Option<Object>)]
    pub partition: Option<Object>,
    /// Null forgets the partition.
    #[schema(value_type = Option<Object>)]
    pub offset: Option<Object>,
}

pub enum OffsetsRequest {
    Alter(Vec<OffsetEntry>),
    Reset,
}

pub async fn read(worker: &Worker, view: &ConnectorView) -> Result<Vec<OffsetEntry>> {
    let resolved = view.resolved(&worker.services).await?;
    let offsets = read_as_json(worker, view, &resolved.settings).await;
    let offsets = offsets.map_err(|error| error.map_message(|text| resolved.secrets.redact(text)))?;
    let entry = |pair| match pair {
        (Value::Object(partition), Value::Object(offset)) => {
            Some(OffsetEntry { partition: Some(partition), offset: Some(offset) })
        }
        _ => None,
    };
    Ok(offsets.into_iter().filter_map(entry).collect())
}

/// Returns each partition with its offset.
async fn read_as_json(worker: &Worker, view: &ConnectorView, config: &Settings) -> Result<Vec<(Value, Value)>> {
    let name = &view.stored.name;
    let plugins = &worker.services.deployer.plugins;
    let kind = match worker.control.kind_of(view) {
        Some(kind) => kind,
        None => {
            plugins
                .find_connector(config)
                .await
                .map_err(|error| WorkerError::Invalid(plugins.explain(config, error)))?
                .kind
        }
    };
    if kind == PluginKind::Sink {
        let offsets = SinkOffsets::new(&worker.services, name, config).committed().await?;
        let to_json = |(TopicPartition { topic, partition }, offset)| {
            (json!({ "kafka_partition": partition, "kafka_topic": topic }), json!({ "kafka_offset": offset }))
        };
        Ok(offsets.into_iter().map(to_json).collect())
    } else {
        let offsets = worker.control.source_positions(name, config).offsets().await?;
        let parse = |text: &str| serde_json::from_str(text).unwrap_or_default();
        Ok(offsets.iter().map(|(partition, offset)| (parse(partition), parse(offset))).collect())
    }
}

/// Returns the message for the operator.
pub async fn change(worker: &Worker, name: &str, request: OffsetsRequest) -> Result<String> {
    let stopped = StoppedConnector::lock(worker, name).await?;
    let verb = match request {
        OffsetsRequest::Alter(_) => "altered",
        OffsetsRequest::Reset => "reset",
    };
    let deployment = worker.deploy(&stopped.view).await?;
    let is_complete = run_detached(async move {
        let changed = match deployment.plugin.kind {
            PluginKind::Sink => change_sink(&stopped.worker, &deployment, request).await,
            _ => change_source(&stopped.worker, &deployment, request).await,
        };
        let is_complete = changed.map_err(|error| error.map_message(|text| deployment.redact(text)))?;
        stopped.check_still_stopped().await?;
        Ok(is_complete)
    });
    Ok(if is_complete.await? {
        format!("The offsets for this connector have been {verb} successfully")
    } else {
        format!(
            "The Connect framework-managed offsets for this connector have been {verb} successfully. However, if \
             this connector manages offsets externally, they will need to be manually {verb} in the system that \
             the connector uses."
        )
    })
}

/// Returns whether the plugin has changed any offsets of its own too.
async fn change_source(worker: &Worker, deployment: &Deployment, request: OffsetsRequest) -> Result<bool> {
    let positions = worker.control.source_positions(&deployment.name, deployment.config());
    let changes: BTreeMap<String, Option<String>> = match request {
        OffsetsRequest::Reset => positions.offsets().await?.into_keys().map(|partition| (partition, None)).collect(),
        OffsetsRequest::Alter(entries) => {
            entries.into_iter().map(source_change).collect::<Result<_, _>>().map_err(WorkerError::Invalid)?
        }
    };
    let for_plugin = changes.clone().into_iter();
    let for_plugin =
        for_plugin.map(|(partition, offset)| ((partition != NO_PARTITION).then_some(partition), offset)).collect();
    let call = async {
        SourceGuest::new(deployment.instantiate().await?)?.alter_offsets(&deployment.guest_config, for_plugin).await
    };
    let is_complete = within_call_timeout(call).await?;
    positions.alter_offsets(changes).await?;
    Ok(is_complete)
}

fn source_change(OffsetEntry { partition, offset }: OffsetEntry) -> Result<(String, Option<String>), String> {
    let partition = partition_key(partition.map_or(Value::Null, Value::Object))?;
    let offset = offset.map(|offset| flat_json::canonical(offset.into())).transpose()?;
    Ok((partition, offset))
}

async fn change_sink(worker: &Worker, deployment: &Deployment, request: OffsetsRequest) -> Result<bool> {
    let offsets = SinkOffsets::new(&worker.services, &deployment.name, deployment.config());
    match request {
        OffsetsRequest::Reset => offsets.reset(deployment).await,
        OffsetsRequest::Alter(entries) => {
            let changes: Result<OffsetChanges, _> = entries.iter().map(sink_change).collect();
            offsets.alter(deployment, changes.map_err(WorkerError::Invalid)?).await
        }
    }
}

/// The errors have Connect's words.
fn sink_change(entry: &OffsetEntry) -> Result<(TopicPartition, Option<i64>), String> {
    let partition =
        entry.partition.as_ref().ok_or("The partition for a sink connector offset cannot be null or missing")?;
    let partition = match (partition.get("kafka_topic"), partition.get("kafka_partition")) {
        (Some(Value::String(_)), Some(Value::Null)) => {
            Err("Kafka partitions must be valid numbers and may not be null")
        }
        (Some(Value::String(topic)), Some(number)) => {
            Ok(TopicPartition { topic: topic.clone(), partition: non_negative(number, "Partition")? })
        }
        (Some(_), Some(_)) => Err("Kafka topic names must be valid strings and may not be null"),
        _ => Err("The partition for a sink connector offset must contain the keys 'kafka_topic' and 'kafka_partition'"),
    }?;
    let Some(offset) = &entry.offset else { return Ok((partition, None)) };
    let missing = "The offset for a sink connector should either be null or contain the key 'kafka_offset'";
    Ok((partition, Some(non_negative(offset.get("kafka_offset").ok_or(missing)?, "Offset")?)))
}

/// Reads a number, which may be written as a string.
fn non_negative<T: FromStr + Default + PartialOrd>(value: &Value, what: &str) -> Result<T, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.parse::<T>() {
        Ok(number) if number >= T::default() => Ok(number),
        Ok(_) => Err(format!("{what} values for sink connectors cannot be negative")),
        Err(_) => Err(format!(
            "Failed to parse the following Kafka {} value in the provided offsets: '{text}'. {what} values for sink \
             connectors need to be integers.",
            what.to_lowercase()
        )),
    }
}
