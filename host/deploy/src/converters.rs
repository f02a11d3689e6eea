//! Finds the plugins among a connector's converters.

use std::sync::Arc;

use ferrule_config::{ConverterConfig, Secrets, WorkerConfig, class_names, converter_key};
use ferrule_data::converters::RecordPart;
use ferrule_data::converters::registry::{SchemaRegistry, confluent};
use ferrule_model::config::{Key, Problem, Settings};
use ferrule_model::plugin::PluginKind;
use ferrule_model::{Alterations, Error};
use ferrule_sandbox::{Fault, Grants, Plugin, Policy};

use crate::grants::grants_and_passwords;
use crate::plugins::{LookupError, Plugins};

/// A converter whose plugin has been found.
pub struct ConverterSpec {
    pub config: ConverterConfig,
    pub plugin: Arc<Plugin>,
    uses_registry: bool,
}

pub struct ConverterPlugin {
    pub spec: ConverterSpec,
    /// A converter is granted only what its own options name.
    pub grants: Arc<Grants>,
    /// The options that the plugin may see.
    pub guest_settings: Settings,
    pub(crate) passwords: Secrets,
}

impl ConverterSpec {
    /// Returns `None` if the connector's converter for `part` is built in.
    pub async fn find(
        worker: &WorkerConfig,
        plugins: &Plugins,
        part: RecordPart,
        connector: &Settings,
    ) -> Result<Option<Self>, Problem> {
        let config = worker.converter(part, connector)?;
        if config.built_in.is_some() {
            return Ok(None);
        }
        let key = converter_key(part);
        match plugins.find(&config.name, &config.version_range, |kind| kind == PluginKind::Converter).await {
            Ok(plugin) => {
                let uses_registry =
                    plugin.uses_registry().await.map_err(|fault| Problem::new(key, fault.to_string()))?;
                Ok(Some(Self { config, plugin, uses_registry }))
            }
            Err(LookupError::NoSuchClass) => {
                Err(class_names::no_such_class(&key, &config.name, plugins.converter_names(part)))
            }
            Err(LookupError::NoSuchVersion { message, .. } | LookupError::BadVersionRange(message)) => {
                Err(Problem::new(format!("{key}.plugin.version"), message))
            }
        }
    }

    /// The prefix of its options, such as `value.converter.`.
    pub fn prefix(&self) -> String {
        format!("{}.", converter_key(self.config.part))
    }

    /// Makes the registry that the worker serves to the plugin, if that uses one.
    pub fn registry(&self) -> Result<Option<SchemaRegistry>, Error> {
        let ConverterConfig { part, options, .. } = &self.config;
        let registry = self.uses_registry.then(|| SchemaRegistry::for_plugin(*part, options.clone()));
        registry.transpose().map_err(|error| Error::bad_config(format!("{}: {error}", converter_key(*part))))
    }

    /// Checks the options that the worker reads, and reads the key stores that they name.
    pub fn check(&self) -> Result<(), Error> {
        self.registry()?.map_or(Ok(()), |registry| self.config.check_registry(&registry))
    }

    pub(crate) async fn grant(self, policy: &Arc<Policy>, connector: &Settings) -> Result<ConverterPlugin, Problem> {
        let mut guest_settings = self.config.options.clone();
        guest_settings.retain(|key, _| !(self.uses_registry && confluent::is_registry_key(key)));
        let (grants, passwords) = grants_and_passwords(policy, &self.plugin, guest_settings.clone())
            .await
            .map_err(|Problem { key, message }| Problem::new(format!("{}{key}", self.prefix()), message))?;
        guest_settings.retain(|key, _| !key.starts_with("sandbox."));
        guest_settings.extend(connector.get(Alterations::KEY).map(|strict| (Alterations::KEY.into(), strict.clone())));
        Ok(ConverterPlugin { spec: self, grants: grants.into(), guest_settings, passwords })
    }
}

/// Adds to a plugin's own keys those that the worker reads to serve it a registry.
pub(crate) async fn with_registry_keys(plugin: &Plugin) -> Result<Vec<Key>, Fault> {
    let mut keys = plugin.keys().await?.to_vec();
    if plugin.uses_registry().await? {
        let registry_keys = confluent::keys();
        keys.retain(|own| registry_keys.iter().all(|key| key.name != own.name));
        keys.splice(..0, registry_keys);
    }
    Ok(keys)
}
