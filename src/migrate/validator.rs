//! Finds out whether a config would run on the target, and what would change.

use std::error::Error;

use ferrule_config::{ConfigFile, Level, Loggers, WorkerConfig};
use ferrule_worker::{Worker, api};
use reqwest::Method;
use serde_json::{Value, json};

use crate::command::Result;
use crate::remote::{Connector, RestClient, escaped, items};
use crate::run::BUNDLED_PLUGINS;

pub enum Validator<'a> {
    Remote(&'a RestClient),
    /// A worker in this process, which listens nowhere and runs no connector.
    Local {
        worker: Worker,
        _data_dir: tempfile::TempDir,
    },
}

impl<'a> Validator<'a> {
    pub async fn new(target: Option<&'a RestClient>) -> Result<Self> {
        match target {
            Some(client) => Ok(Self::Remote(client)),
            None => Self::local().await.map_err(|error| format!("cannot load the plugins: {error}")),
        }
    }

    async fn local() -> Result<Self, Box<dyn Error>> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("worker.properties");
        std::fs::write(&file, format!("data.dir={}", folder.path().join("data").display()))?;
        let config = WorkerConfig::load(Some(&ConfigFile::read(&file)?), &Default::default(), &[])?;
        let store = ferrule_worker::lock_data_dir(&config).await?;
        let unbound = vec![([127, 0, 0, 1], 0).into()];
        let worker =
            ferrule_worker::open(config, store, unbound, BUNDLED_PLUGINS, Loggers::new(Level::Off).into()).await?;
        let running = worker.clone();
        tokio::spawn(async move { ferrule_worker::run(&running, Vec::new()).await });
        Ok(Self::Local { worker, _data_dir: folder })
    }

    /// The error says why the connector would not run.
    pub async fn differences(&self, connector: &Connector) -> Result<Vec<String>> {
        match self {
            Self::Local { worker, .. } => local_differences(worker, connector).await,
            Self::Remote(ferrule) if ferrule.is_ferrule => {
                let body = json!({ "config": connector.config, "version": connector.java_version });
                let response = ferrule.send(Method::POST, "/ferrule/v1/differences", body).await?;
                Ok(strings(&response["differences"]).collect())
            }
            Self::Remote(connect) => {
                validate_on_connect(connect, connector).await?;
                Ok(Vec::new())
            }
        }
    }
}

async fn local_differences(worker: &Worker, connector: &Connector) -> Result<Vec<String>> {
    // The local worker has no config providers, so placeholders are validated as literal text.
    let has_placeholder = |key: &&String| connector.config[*key].as_str().is_some_and(|text| text.contains("${"));
    let literal_keys = Vec::from_iter(connector.config.keys().filter(has_placeholder).map(String::as_str));
    let hint =
        if literal_keys.is_empty() { "" } else { "\nTo check it with your worker's config providers, give --to" };
    let mut config = json!(connector.config);
    config["config.literal.keys"] = literal_keys.join(",").into();
    let config = serde_json::from_value(config).map_err(|error| error.to_string())?;
    let differences = api::migration::differences(worker, config, connector.java_version.as_deref()).await;
    differences.map_err(|error| format!("{error}{hint}"))
}

async fn validate_on_connect(connect: &RestClient, Connector { config, .. }: &Connector) -> Result<()> {
    let class = escaped(config.get("connector.class").and_then(Value::as_str).unwrap_or_default());
    let path = format!("/connector-plugins/{class}/config/validate");
    let response = connect.send(Method::PUT, &path, json!(config)).await?;
    let errors = Vec::from_iter(items(&response["configs"]).iter().flat_map(|key| strings(&key["value"]["errors"])));
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    items(list).iter().filter_map(Value::as_str).map(String::from)
}
