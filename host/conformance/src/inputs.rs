//! The configs and records that plugins are checked with: the user's, or generated ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrule_config::built_in::resolve_alias;
use ferrule_config::{keys, parse_json, read_connector_file};
use ferrule_model::Batch;
use ferrule_model::config::{Grant, Key, Settings, trim};
use ferrule_sandbox::Plugin;
use ferrule_task::samples::{self, Sample};
use serde_json::{Value, json};

const TOPIC: &str = "ferrule-check";
const SAMPLE_LINES: usize = 50;

/// Returns, for each plugin, the config of the file that names it.
pub fn configs_by_plugin(plugins: &[Arc<Plugin>], files: &[PathBuf]) -> Result<Vec<Option<Settings>>, String> {
    let mut configs = vec![None; plugins.len()];
    for file in files {
        let config = read_connector_file(file)?.config.without_nulls().map_err(|error| error.to_string())?;
        let name = config.get(keys::CLASS).map_or("", |name| trim(name));
        let class =
            resolve_alias(name, plugins.iter().map(|plugin| (plugin.class.as_str(), plugin.kind.class_suffix())));
        let index = plugins.iter().position(|plugin| Some(plugin.class.as_str()) == class);
        let index = index.ok_or_else(|| format!("{}: its connector.class is not in the component", file.display()))?;
        configs[index] = Some(config);
    }
    Ok(configs)
}

/// The config names a topic, and a new file for each of the plugin's paths. The files' paths start with `stem`.
pub fn generated_config(keys: &[Key], stem: &Path) -> Result<Settings, String> {
    let mut config: Settings = [keys::NAME, keys::TOPICS, "topic"].map(|key| (key.into(), TOPIC.into())).into();
    let lines: String = (0..SAMPLE_LINES).map(|number| format!("line {number}\n")).collect();
    for (number, key) in keys.iter().enumerate() {
        let content = match key.grant {
            Grant::ReadPath => lines.as_str(),
            Grant::WritePath => "",
            _ => continue,
        };
        let path = stem.with_extension(number.to_string());
        std::fs::write(&path, content).map_err(|error| error.to_string())?;
        config.insert(key.name.clone(), path.to_string_lossy().into());
    }
    Ok(config)
}

pub fn sample_batch(file: Option<&Path>) -> Result<Batch, String> {
    let json = match file {
        Some(file) => std::fs::read(file).map_err(|error| error.to_string()),
        None => Ok(generated_samples().to_string().into_bytes()),
    };
    let batch = json.and_then(|json| parse_samples(&json));
    batch.map_err(|reason| format!("{}: {reason}", file.unwrap_or(Path::new("samples")).display()))
}

fn generated_samples() -> Value {
    let string = |text: String| json!({ "schema": { "type": "string" }, "payload": text });
    let sample = |number| json!({ "key": string(format!("key {number}")), "value": string(format!("line {number}")) });
    (0..SAMPLE_LINES).map(sample).collect()
}

fn parse_samples(json: &[u8]) -> Result<Batch, String> {
    let samples: Vec<Sample> = parse_json(json).map_err(|error| error.to_string())?;
    let typed = samples::typed(&samples, TOPIC)?;
    match typed.failures.first() {
        Some(failure) => Err(format!("record {}: {}", failure.input, failure.message)),
        None if typed.batch.is_empty() => Err("it holds no records".into()),
        None => Ok(typed.batch),
    }
}
