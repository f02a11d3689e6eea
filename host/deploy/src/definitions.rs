//! A plugin's keys and imports, in the form that the API shows.

use std::path::Path;
use std::sync::Arc;

use ferrule_config::{Result, keys};
use ferrule_model::config::{HIDDEN, Key, KeyType, Rule};
use ferrule_sandbox::{Catalog, Fault, Plugin};
use serde::Serialize;
use utoipa::ToSchema;

use crate::converters::with_registry_keys;
use crate::host::DeployHost;
use crate::plugins::{AnyPlugin, PluginInfo, Plugins};

/// A key, as Connect shows it.
#[derive(Serialize, ToSchema)]
pub struct KeyInfo {
    name: String,
    #[serde(rename = "type")]
    key_type: String,
    required: bool,
    default_value: Option<String>,
    importance: String,
    documentation: String,
    group: Option<String>,
    /// Connect renamed this member in 4.2, and clients read one or the other.
    order: i32,
    order_in_group: i32,
    width: String,
    display_name: String,
    dependents: Vec<String>,
}

impl From<Key> for KeyInfo {
    fn from(key: Key) -> Self {
        let upper = |name: &dyn std::fmt::Debug| format!("{name:?}").to_uppercase();
        let is_password = key.key_type == KeyType::Password;
        Self {
            name: key.name,
            key_type: upper(&key.key_type),
            required: key.required,
            default_value: key.default_value.map(|value| if is_password { HIDDEN.into() } else { value }),
            importance: upper(&key.importance),
            documentation: key.documentation,
            group: key.group,
            order: key.order_in_group,
            order_in_group: key.order_in_group,
            width: upper(&key.width),
            display_name: key.display_name,
            dependents: key.dependents,
        }
    }
}

/// A key, with what Ferrule knows about it beyond what Connect shows.
#[derive(Serialize, ToSchema)]
pub struct ShownKey {
    #[serde(flatten)]
    info: KeyInfo,
    /// The list is empty if the key takes any value.
    choices: Vec<String>,
    /// What setting it lets the plugin reach: `host`, `url`, `read` or `write`.
    grant: Option<&'static str>,
    /// Whether the plugin defines it, and not the worker.
    own: bool,
}

impl ShownKey {
    pub fn of_worker(key: Key) -> Self {
        let choices = match &key.rule {
            Rule::OneOf(choices) | Rule::OneOfIgnoringCase(choices) => choices.clone(),
            _ => Vec::new(),
        };
        Self { choices, grant: key.grant.name(), own: false, info: key.into() }
    }

    fn of_plugin(key: Key) -> Self {
        Self { own: true, ..Self::of_worker(key) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Import {
    name: String,
    /// A call to an import that is not served fails.
    served: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Definition {
    #[serde(flatten)]
    plugin: PluginInfo,
    /// The file is null for a plugin that is part of Ferrule.
    file: Option<String>,
    keys: Vec<ShownKey>,
    /// The interfaces that its component imports. Without a grant, none of them reaches anything.
    imports: Vec<Import>,
}

impl Definition {
    async fn of(plugin: &Plugin) -> Result<Self, Fault> {
        let imports = plugin.imports().await?.iter().cloned();
        Ok(Self {
            plugin: plugin.into(),
            file: plugin.file.as_ref().map(|file| file.display().to_string()),
            keys: with_registry_keys(plugin).await?.into_iter().map(ShownKey::of_plugin).collect(),
            imports: imports.map(|(name, served)| Import { name, served }).collect(),
        })
    }
}

/// A connector's definition includes the keys that the worker reads.
pub async fn definition(plugins: &Plugins, name: &str, range: &str, host: &dyn DeployHost) -> Result<Definition> {
    let plugin = match plugins.find_any(name, range, host).await? {
        AnyPlugin::Component(plugin) => plugin,
        AnyPlugin::BuiltIn(plugin, keys) => {
            let keys = keys.into_iter().map(ShownKey::of_plugin).collect();
            return Ok(Definition { plugin, file: None, keys, imports: Vec::new() });
        }
    };
    let mut definition = Definition::of(&plugin).await?;
    if plugin.kind.is_connector() {
        let mut worker_keys = keys::common(Some(plugin.kind), &plugin.version.to_string());
        worker_keys.extend(keys::extensions(plugin.kind));
        // As in validation, a plugin cannot redefine the worker's keys.
        definition.keys.retain(|own| worker_keys.iter().all(|key| key.name != own.info.name));
        definition.keys.extend(worker_keys.into_iter().map(ShownKey::of_worker));
    }
    Ok(definition)
}

/// Compiles the plugins of a file outside any worker. The folder `scratch` must outlive them.
pub async fn load_file(file: &Path, scratch: &Path) -> Result<Vec<Arc<Plugin>>, String> {
    let copy = scratch.join("plugin.wasm");
    std::fs::copy(file, &copy).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let cache_dir = ferrule_machine::user_cache_dir().unwrap_or_else(|| scratch.join("cache"));
    let catalog = Catalog::start(&[], vec![copy], cache_dir.into())?;
    catalog.settle(|| false).await;
    match catalog.files().into_values().find_map(|file| file.error) {
        Some(reason) => Err(format!("{} does not load: {reason}", file.display())),
        None => Ok(catalog.plugins()),
    }
}

/// Asks the plugins of a file to describe themselves. They run in the sandbox, with no grants.
pub async fn inspect(file: &Path) -> Result<Vec<Definition>, String> {
    let scratch = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let mut definitions = Vec::new();
    for plugin in load_file(file, scratch.path()).await? {
        let definition = Definition::of(&plugin).await.map_err(|fault| fault.to_string())?;
        definitions.push(Definition { file: Some(file.display().to_string()), ..definition });
    }
    Ok(definitions)
}
