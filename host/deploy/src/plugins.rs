//! Lists the worker's plugins, and finds one by any name that Connect accepts for it.

use std::sync::Arc;

use ferrule_config::built_in::{self, find_converter, find_predicate, find_transform, resolve_alias};
use ferrule_config::keys::{self, CLASS, PLUGIN_VERSION};
use ferrule_config::{ConnectorConfig, Result, SecretKeys, WorkerError, class_names};
use ferrule_data::KAFKA_VERSION;
use ferrule_data::converters::{self, RecordPart};
use ferrule_data::transforms::{PREDICATES, TRANSFORMS};
use ferrule_model::config::{Key, KeyType, Settings, trim};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Catalog, Plugin, VersionRange};
use tokio::sync::OnceCell;

use crate::converters::with_registry_keys;
use crate::host::DeployHost;

#[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema, serde::Deserialize)]
pub struct PluginInfo {
    pub class: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub version: String,
}

impl PluginInfo {
    fn built_in(class: &str, kind: &str) -> Self {
        Self { class: class.into(), kind: kind.into(), version: KAFKA_VERSION.into() }
    }
}

impl From<&Plugin> for PluginInfo {
    fn from(plugin: &Plugin) -> Self {
        Self { class: plugin.class.clone(), kind: plugin.kind.name().into(), version: plugin.version.to_string() }
    }
}

pub enum AnyPlugin {
    BuiltIn(PluginInfo, Vec<Key>),
    Component(Arc<Plugin>),
}

pub enum LookupError {
    NoSuchClass,
    /// The class exists, but not in a version that was asked for.
    NoSuchVersion {
        newest: Arc<Plugin>,
        message: String,
    },
    BadVersionRange(String),
}

fn find_built_in(name: &str) -> Option<(PluginInfo, Vec<Key>)> {
    let name = class_names::intended(trim(name), |_| false);
    if let Some(class) = find_converter(name, None) {
        let kind = if class.for_records { "converter" } else { "header_converter" };
        return Some((PluginInfo::built_in(class.name, kind), (class.keys)()));
    }
    if let Some(class) = find_transform(name, &Settings::new()) {
        return Some((PluginInfo::built_in(&class.name, PluginKind::Transform.name()), (class.keys)()));
    }
    let class = find_predicate(name)?;
    Some((PluginInfo::built_in(&class.name, "predicate"), (class.keys)()))
}

#[derive(Clone)]
pub struct Plugins {
    pub catalog: Arc<Catalog>,
    first_files_loaded: Arc<OnceCell<()>>,
}

impl Plugins {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, first_files_loaded: Arc::default() }
    }

    fn components(&self, wanted: fn(PluginKind) -> bool) -> Vec<PluginInfo> {
        let mut plugins = self.catalog.plugins();
        plugins.retain(|plugin| wanted(plugin.kind));
        plugins.sort_by_key(|plugin| plugin.kind);
        plugins.iter().map(|plugin| PluginInfo::from(&**plugin)).collect()
    }

    pub fn connectors(&self) -> Vec<PluginInfo> {
        self.components(PluginKind::is_connector)
    }

    /// Lists connectors, converters, transforms and predicates.
    pub fn all(&self) -> Vec<PluginInfo> {
        let mut all = self.components(|_| true);
        for (kind, part) in [("converter", RecordPart::Value), ("header_converter", RecordPart::Header)] {
            let classes = converters::CLASSES.iter().filter(|class| class.serves(part));
            all.extend(classes.map(|class| PluginInfo::built_in(class.name, kind)));
        }
        all.extend(TRANSFORMS.iter().map(|class| PluginInfo::built_in(&class.name, PluginKind::Transform.name())));
        all.extend(PREDICATES.iter().map(|class| PluginInfo::built_in(&class.name, "predicate")));
        all
    }

    pub(crate) fn transform_names(&self) -> Vec<String> {
        let transforms = self.all().into_iter().filter(|plugin| plugin.kind == PluginKind::Transform.name());
        transforms.map(|plugin| plugin.class).collect()
    }

    pub(crate) fn converter_names(&self, part: RecordPart) -> Vec<String> {
        let mut names = built_in::converter_names(part);
        if part != RecordPart::Header {
            names.extend(self.components(|kind| kind == PluginKind::Converter).into_iter().map(|plugin| plugin.class));
        }
        names.dedup();
        names
    }

    pub(crate) fn versions(&self, class: &str) -> Vec<String> {
        let plugins = self.catalog.plugins();
        plugins.iter().filter(|plugin| plugin.class == class).map(|plugin| plugin.version.to_string()).collect()
    }

    /// Waits until the files that were in `plugin.path` at the start are loaded.
    pub async fn wait_for_files(&self) {
        self.first_files_loaded.get_or_init(|| self.catalog.settle(|| false)).await;
    }

    fn find_loaded(&self, name: &str, range: &str, wanted: fn(PluginKind) -> bool) -> Result<Arc<Plugin>, LookupError> {
        let mut plugins = self.catalog.plugins();
        plugins.retain(|plugin| wanted(plugin.kind));
        let aliases = plugins.iter().map(|plugin| (plugin.class.as_str(), plugin.kind.class_suffix()));
        let class = resolve_alias(trim(name), aliases).ok_or(LookupError::NoSuchClass)?;
        let newest_first = Vec::from_iter(plugins.iter().rev().filter(|plugin| plugin.class == class));
        let range: VersionRange = range.parse().map_err(LookupError::BadVersionRange)?;
        match newest_first.iter().find(|plugin| range.contains(&plugin.version)) {
            Some(plugin) => Ok(Arc::clone(plugin)),
            None => Err(LookupError::NoSuchVersion {
                newest: newest_first[0].clone(),
                message: built_in::no_such_version(class, &range, &self.versions(class)),
            }),
        }
    }

    /// Finds the newest version in the range, and waits for files that are still being compiled.
    pub(crate) async fn find(
        &self,
        name: &str,
        range: &str,
        wanted: fn(PluginKind) -> bool,
    ) -> Result<Arc<Plugin>, LookupError> {
        // Otherwise the version that a connector gets after a restart would depend on which file loads first.
        self.wait_for_files().await;
        let find = || self.find_loaded(name, range, wanted);
        if find().is_err() {
            self.catalog.settle(|| find().is_ok()).await;
        }
        find()
    }

    /// Unlike `find_connector`, this does not wait for files that are still being compiled.
    pub fn loaded_connector<'a>(&self, setting: impl Fn(&str) -> Option<&'a String>) -> Option<Arc<Plugin>> {
        let class = class_names::intended(trim(setting(CLASS)?), |key| setting(key).is_some());
        self.find_loaded(class, setting(PLUGIN_VERSION).map_or("", String::as_str), PluginKind::is_connector).ok()
    }

    pub async fn find_connector(&self, config: &Settings) -> Result<Arc<Plugin>, LookupError> {
        let class = keys::connector_class(config).ok_or(LookupError::NoSuchClass)?;
        self.find(class, config.get(PLUGIN_VERSION).map_or("", String::as_str), PluginKind::is_connector).await
    }

    /// Words an error of `find_connector` for the operator.
    pub fn explain(&self, config: &Settings, error: LookupError) -> String {
        let class = match error {
            LookupError::NoSuchVersion { message, .. } | LookupError::BadVersionRange(message) => return message,
            LookupError::NoSuchClass => keys::connector_class(config),
        };
        let Some(class) = class else {
            return "Connector config contains no connector type. Set connector.class".into();
        };
        let known = Vec::from_iter(self.connectors().iter().map(|known| format!("{} {}", known.class, known.version)));
        let mut message = format!(
            "Failed to find any class that implements Connector and which name matches {class}, available connectors \
             are: {}",
            known.join(", ")
        );
        let mut classes = Vec::from_iter(self.connectors().into_iter().map(|known| known.class));
        classes.dedup();
        if let Some(hint) = class_names::nearest(class, &classes) {
            message += &format!("\n{hint}");
        }
        for (path, file) in self.catalog.files() {
            if let Some(error) = file.error {
                message += &format!("\n{} is not loaded: {error}", path.display());
            }
        }
        message
    }

    pub(crate) async fn find_any(&self, name: &str, range: &str, host: &dyn DeployHost) -> Result<AnyPlugin> {
        if let Some((info, keys)) = find_built_in(name) {
            built_in::check_version(&info.class, range).map_err(WorkerError::Invalid)?;
            return Ok(AnyPlugin::BuiltIn(info, keys));
        }
        let found = self.find(name, range, |_| true).await;
        host.require_plugin(name)?;
        found.map(AnyPlugin::Component).map_err(|error| match error {
            LookupError::NoSuchClass => WorkerError::NotFound(format!("Unknown plugin {name}.")),
            LookupError::NoSuchVersion { message, .. } | LookupError::BadVersionRange(message) => {
                WorkerError::Invalid(message)
            }
        })
    }

    /// A connector's own keys are followed by those that all connectors have.
    pub async fn keys(&self, name: &str, range: &str, host: &dyn DeployHost) -> Result<Vec<Key>> {
        let plugin = match self.find_any(name, range, host).await? {
            AnyPlugin::BuiltIn(_, keys) => return Ok(keys),
            AnyPlugin::Component(plugin) => plugin,
        };
        let mut keys = with_registry_keys(&plugin).await?;
        if plugin.kind.is_connector() {
            let mut common = keys::common(Some(plugin.kind), &plugin.version.to_string());
            common.retain(|key| keys.iter().all(|own| own.name != key.name));
            keys.extend(common);
        }
        Ok(keys)
    }

    /// Finds the keys that the connector's plugin, its transforms and its converters define as passwords.
    pub async fn secret_keys(&self, config: &ConnectorConfig, host: &dyn DeployHost) -> SecretKeys {
        let mut classes = Vec::new();
        for (key, class) in config.iter() {
            let prefix = match key.strip_suffix("type") {
                Some(prefix) if key.starts_with("transforms.") => prefix.into(),
                _ if key == CLASS => String::new(),
                _ if key.ends_with("key.converter") || key.ends_with("value.converter") => format!("{key}."),
                _ => continue,
            };
            classes.push((prefix, class));
        }
        let mut secrets = SecretKeys::default();
        for (prefix, class) in classes {
            let class = class_names::intended(trim(class), |key| config.get(&format!("{prefix}{key}")).is_some());
            let defined = self.keys(class, "", host).await;
            secrets.lacks_definitions |= matches!(defined, Err(WorkerError::Elsewhere(_)));
            for key in defined.unwrap_or_default() {
                let list = if key.key_type == KeyType::Password { &mut secrets.passwords } else { &mut secrets.others };
                list.push(format!("{prefix}{}", key.name));
            }
        }
        secrets
    }
}
