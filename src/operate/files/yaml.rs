//! Connectors in YAML: flat configs, bodies of `POST /connectors`, and Strimzi's `KafkaConnector` resources.
//!
//! A value keeps its spelling, so that `007` and `1.10` do not become `7` and `1.1`. A document is therefore read twice:
//! once to learn its shape, and once into types that take every value as text.

use ferrule_config::keys::{CLASS, NAME, PLUGIN_VERSION, RESTART};
use ferrule_config::{NewConnector, SentConfig};
use ferrule_store::TargetState;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_norway::{Deserializer, Value};

use super::WantedConnector;
use crate::command::Result;

const CONNECTOR_KIND: &str = "KafkaConnector";

type Config = IndexMap<String, Option<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CreateRequest {
    name: String,
    config: Config,
    initial_state: Option<String>,
}

#[derive(Deserialize)]
struct Resource {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct ResourceList {
    items: Vec<Resource>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    class: String,
    version: Option<String>,
    tasks_max: Option<String>,
    #[serde(default)]
    config: Config,
    state: Option<String>,
    pause: Option<bool>,
    auto_restart: Option<AutoRestart>,
    /// These two only name config maps, which Strimzi uses when an annotation asks for it.
    #[serde(rename = "listOffsets")]
    _list_offsets: Option<IgnoredAny>,
    #[serde(rename = "alterOffsets")]
    _alter_offsets: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoRestart {
    enabled: Option<bool>,
    max_restarts: Option<u32>,
}

/// The parser repeats an error for ever, so this ends at the first.
fn shapes(text: &str) -> Vec<serde_norway::Result<Value>> {
    let mut shapes = Vec::new();
    for document in Deserializer::from_str(text) {
        if shapes.push_mut(Value::deserialize(document)).is_err() {
            break;
        }
    }
    shapes
}

pub fn is_resource(text: &str) -> bool {
    shapes(text).iter().flatten().any(|shape| shape["apiVersion"].is_string() && shape["kind"].is_string())
}

/// Lines of `key: value` are properties too, and mean the same there but for quotes. JSON has a reader of its own.
pub fn is_yaml_only(text: &str) -> bool {
    let is_connector = |shape: &Value| shape["config"].is_mapping() || shape[CLASS].is_string();
    !text.trim_start().starts_with('{') && shapes(text).iter().flatten().any(is_connector)
}

/// Leaves out empty documents, and resources of other kinds.
pub fn connectors(file: &str, text: &str) -> Vec<Result<WantedConnector>> {
    let mut found = Vec::new();
    for (shape, document) in shapes(text).into_iter().zip(Deserializer::from_str(text)) {
        let read = shape.map_err(|error| error.to_string()).and_then(|shape| read_document(&shape, document));
        match read {
            Ok(connectors) => {
                let wanted = |(connector, sets_state)| Ok(WantedConnector { file: file.into(), connector, sets_state });
                found.extend(connectors.into_iter().map(wanted));
            }
            Err(reason) => found.push(Err(format!("{file}: {reason}"))),
        }
    }
    found
}

fn parse<T: DeserializeOwned>(document: Deserializer<'_>) -> Result<T> {
    T::deserialize(document).map_err(|error| error.to_string())
}

/// Each connector comes with whether the document sets its state.
fn read_document(shape: &Value, document: Deserializer<'_>) -> Result<Vec<(NewConnector, bool)>> {
    match shape["kind"].as_str().filter(|_| shape["apiVersion"].is_string()) {
        _ if shape.is_null() => Ok(Vec::new()),
        _ if !shape.is_mapping() => Err("a document must be a connector's config, with lines of 'key: value'".into()),
        Some(CONNECTOR_KIND) => Ok(vec![from_resource(parse(document)?)?]),
        Some("List" | "KafkaConnectorList") => {
            parse::<ResourceList>(document)?.items.into_iter().map(from_resource).collect()
        }
        // To pass over a mistyped kind would let --prune delete its connector.
        Some(kind) if shape["spec"]["class"].is_string() => Err(format!("the kind {kind} must be {CONNECTOR_KIND}")),
        Some(_) => Ok(Vec::new()),
        None if shape["config"].is_mapping() => {
            let CreateRequest { name, config, initial_state } = parse(document)?;
            Ok(vec![(connector(&name, config, initial_state.as_deref())?, false)])
        }
        None => {
            let config: Config = parse(document)?;
            let name = config.get(NAME).cloned().flatten().ok_or("a connector must set 'name'")?;
            Ok(vec![(connector(&name, config, None)?, false)])
        }
    }
}

fn from_resource(Resource { metadata, spec }: Resource) -> Result<(NewConnector, bool)> {
    let mut config = spec.config;
    config.insert(CLASS.into(), Some(spec.class));
    for (key, value) in [("tasks.max", spec.tasks_max), (PLUGIN_VERSION, spec.version)] {
        config.extend(value.map(|value| (key.into(), Some(value))));
    }
    if let Some(restart) = spec.auto_restart.filter(|restart| restart.enabled != Some(false)) {
        if restart.max_restarts.is_some() {
            return Err("Ferrule restarts a failed task any number of times. Remove autoRestart.maxRestarts".into());
        }
        config.entry(RESTART.into()).or_insert(Some("true".into()));
    }
    let state = spec.state.as_deref().or((spec.pause == Some(true)).then_some("paused"));
    Ok((connector(&metadata.name, config, state)?, true))
}

fn connector(name: &str, config: Config, state: Option<&str>) -> Result<NewConnector> {
    let initial_state = match state.map(str::to_ascii_lowercase).as_deref() {
        None | Some("running") => TargetState::Started,
        Some("paused") => TargetState::Paused,
        Some("stopped") => TargetState::Stopped,
        Some(_) => return Err("a connector's state must be running, paused or stopped".into()),
    };
    let config = SentConfig(config).named(name).map_err(|error| error.to_string())?;
    Ok(NewConnector { name: name.into(), config, initial_state })
}
