//! Finding a plugin by the names that Connect accepts for it.

use std::sync::Arc;

use ferrule_data::KAFKA_VERSION;
use ferrule_data::converters::{self, ConverterClass, Part};
use ferrule_data::transforms::{PREDICATES, TRANSFORMS};
use ferrule_model::config::{Key, Settings, trim};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Plugin, Version, VersionRange};

use crate::config::keys::{self, CLASS, PLUGIN_VERSION};
use crate::config::transforms::{find_predicate, find_transform};
use crate::{Result, Worker, WorkerError};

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

pub enum Found {
    BuiltIn(PluginInfo, Vec<Key>),
    Component(Arc<Plugin>),
}

pub enum Miss {
    Class,
    /// The class exists, but not in a version that was asked for.
    Version {
        newest: Arc<Plugin>,
        message: String,
    },
    /// The range cannot be read.
    Range(String),
}

/// The full name wins; else the simple name, with or without `suffix`, if only one class has it.
pub fn resolve_alias<'a>(name: &str, classes: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Option<&'a str> {
    let mut aliased = classes.clone().filter(|(class, suffix)| {
        let simple = class.rsplit(['.', '$']).next().unwrap_or(class);
        !name.is_empty() && (simple == name || simple.strip_suffix(suffix) == Some(name))
    });
    let exact = classes.map(|(class, _)| class).find(|class| *class == name);
    exact.or_else(|| {
        aliased.next().filter(|(first, _)| aliased.all(|(other, _)| other == *first)).map(|(class, _)| class)
    })
}

pub fn find_converter(name: &str, part: Option<Part>) -> Option<&'static ConverterClass> {
    let classes = converters::CLASSES.iter().filter(|class| part.is_none_or(|part| class.serves(part)));
    let suffix = |class: &ConverterClass| if class.for_records { "Converter" } else { "HeaderConverter" };
    let name = resolve_alias(trim(name), classes.clone().map(|class| (class.name, suffix(class))))?;
    classes.copied().find(|class| class.name == name)
}

fn no_such_version(class: &str, range: &VersionRange, versions: &[String]) -> String {
    let versions = versions.join(", ");
    format!("Plugin {class} not found that matches the version range {range}, available versions: [{versions}]")
}

/// Built-in plugins come in one version.
pub fn check_built_in_version(class: &str, range: &str) -> Result<(), String> {
    let range: VersionRange = range.parse()?;
    let matches = range.contains(&Version::new(KAFKA_VERSION));
    matches.then_some(()).ok_or_else(|| no_such_version(class, &range, &[KAFKA_VERSION.into()]))
}

fn is_connector(kind: PluginKind) -> bool {
    kind != PluginKind::Transform
}

impl Worker {
    pub fn plugins(&self, connectors_only: bool) -> Vec<PluginInfo> {
        let mut plugins = self.catalog.plugins();
        plugins.sort_by_key(|plugin| plugin.kind);
        plugins.retain(|plugin| !connectors_only || is_connector(plugin.kind));
        let mut listed = Vec::from_iter(plugins.iter().map(|plugin| PluginInfo::from(&**plugin)));
        if connectors_only {
            return listed;
        }
        for (kind, part) in [("converter", Part::Value), ("header_converter", Part::Header)] {
            let classes = converters::CLASSES.iter().filter(|class| class.serves(part));
            listed.extend(classes.map(|class| PluginInfo::built_in(class.name, kind)));
        }
        listed.extend(TRANSFORMS.iter().map(|class| PluginInfo::built_in(&class.name, PluginKind::Transform.name())));
        listed.extend(PREDICATES.iter().map(|class| PluginInfo::built_in(&class.name, "predicate")));
        listed
    }

    pub(crate) async fn find_any(&self, name: &str, range: &str) -> Result<Found> {
        let converter = |class: &ConverterClass| if class.for_records { "converter" } else { "header_converter" };
        let built_in = (find_converter(name, None).map(|class| (class.name, converter(class), class.keys)))
            .or_else(|| {
                find_transform(name).map(|class| (class.name.as_str(), PluginKind::Transform.name(), class.keys))
            })
            .or_else(|| find_predicate(name).map(|class| (class.name.as_str(), "predicate", class.keys)));
        if let Some((class, kind, keys)) = built_in {
            check_built_in_version(class, range).map_err(WorkerError::Invalid)?;
            return Ok(Found::BuiltIn(PluginInfo::built_in(class, kind), keys()));
        }
        let found = self.await_plugin(name, range, |_| true).await;
        self.cluster().map_or(Ok(()), |cluster| cluster.require(self, |profile| profile.offers(name)))?;
        found.map(Found::Component).map_err(|miss| match miss {
            Miss::Class => WorkerError::NotFound(format!("Unknown plugin {name}.")),
            Miss::Version { message, .. } | Miss::Range(message) => WorkerError::Invalid(message),
        })
    }

    /// A connector's own keys come before the common ones.
    pub async fn plugin_keys(&self, name: &str, range: &str) -> Result<Vec<Key>> {
        let plugin = match self.find_any(name, range).await? {
            Found::BuiltIn(_, keys) => return Ok(keys),
            Found::Component(plugin) => plugin,
        };
        let mut keys = plugin.keys().await?.to_vec();
        if is_connector(plugin.kind) {
            let mut common = keys::common(Some(plugin.kind), &plugin.version.to_string());
            common.retain(|key| keys.iter().all(|own| own.name != key.name));
            keys.extend(common);
        }
        Ok(keys)
    }

    pub(crate) fn versions(&self, class: &str) -> Vec<String> {
        self.catalog.plugins().iter().filter(|plugin| plugin.class == class).map(|p| p.version.to_string()).collect()
    }

    fn find_plugin(&self, name: &str, range: &str, wanted: fn(PluginKind) -> bool) -> Result<Arc<Plugin>, Miss> {
        let mut plugins = self.catalog.plugins();
        plugins.retain(|plugin| wanted(plugin.kind));
        let suffix = |kind| if is_connector(kind) { "Connector" } else { "Transformation" };
        let class =
            resolve_alias(trim(name), plugins.iter().map(|plugin| (plugin.class.as_str(), suffix(plugin.kind))));
        let mut newest_first = plugins.iter().rev().filter(|plugin| Some(plugin.class.as_str()) == class).peekable();
        let newest = (*newest_first.peek().ok_or(Miss::Class)?).clone();
        let range: VersionRange = range.parse().map_err(Miss::Range)?;
        newest_first.find(|plugin| range.contains(&plugin.version)).cloned().ok_or_else(|| Miss::Version {
            message: no_such_version(&newest.class, &range, &self.versions(&newest.class)),
            newest,
        })
    }

    /// Those that were there at the start.
    pub(crate) async fn await_plugin_files(&self) {
        self.plugins_loaded.get_or_init(|| self.catalog.settle(|| false)).await;
    }

    /// Waits for files that are still being compiled.
    pub(crate) async fn await_plugin(
        &self,
        name: &str,
        range: &str,
        wanted: fn(PluginKind) -> bool,
    ) -> Result<Arc<Plugin>, Miss> {
        // Or the version that a connector gets after a restart would depend on which file loads first.
        self.await_plugin_files().await;
        let find = || self.find_plugin(name, range, wanted);
        if find().is_err() {
            self.catalog.settle(|| find().is_ok()).await;
        }
        find()
    }

    pub(crate) fn find_connector(&self, class: Option<&String>, range: Option<&String>) -> Result<Arc<Plugin>, Miss> {
        self.find_plugin(class.ok_or(Miss::Class)?, range.map_or("", String::as_str), is_connector)
    }

    pub(crate) async fn await_connector(&self, config: &Settings) -> Result<Arc<Plugin>, Miss> {
        let range = config.get(PLUGIN_VERSION).map_or("", String::as_str);
        self.await_plugin(config.get(CLASS).ok_or(Miss::Class)?, range, is_connector).await
    }

    pub(crate) fn explain_miss(&self, config: &Settings, miss: Miss) -> String {
        match (miss, config.get(CLASS)) {
            (Miss::Version { message, .. } | Miss::Range(message), _) => message,
            (Miss::Class, None) => "Connector config contains no connector type. Set connector.class".into(),
            (Miss::Class, Some(class)) => {
                let known: Vec<_> = self.plugins(true).iter().map(|p| format!("{} {}", p.class, p.version)).collect();
                let mut message = format!(
                    "Failed to find any class that implements Connector and which name matches {class}, available \
                     connectors are: {}",
                    known.join(", ")
                );
                for (path, file) in self.catalog.files() {
                    message.extend(file.error.map(|error| format!("\n{} is not loaded: {error}", path.display())));
                }
                message
            }
        }
    }
}
