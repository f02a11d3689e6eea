//! What a plugin says of itself, as forms and operators are shown it.

use std::path::Path;
use std::sync::Arc;

use ferrule_model::config::{HIDDEN, Key, KeyType, Rule};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::{Catalog, Fault, Plugin};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::keys;
use crate::plugins::Found;
use crate::{PluginInfo, Result, Worker};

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

#[derive(Serialize, ToSchema)]
pub struct ShownKey {
    #[serde(flatten)]
    info: KeyInfo,
    /// Empty if it takes any value.
    choices: Vec<String>,
    /// What setting it lets the plugin reach: `host`, `url`, `read` or `write`.
    grant: Option<&'static str>,
    /// Whether the plugin defines it, and not the worker.
    own: bool,
}

impl ShownKey {
    pub fn new(key: Key, own: bool) -> Self {
        let choices = match &key.rule {
            Rule::OneOf(choices) | Rule::OneOfIgnoringCase(choices) => choices.clone(),
            _ => Vec::new(),
        };
        Self { choices, grant: key.grant.name(), own, info: key.into() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Import {
    name: String,
    /// A call to one that is not served fails.
    served: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Definition {
    #[serde(flatten)]
    plugin: PluginInfo,
    /// Null if it is part of Ferrule.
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
            keys: plugin.keys().await?.iter().map(|key| ShownKey::new(key.clone(), true)).collect(),
            imports: imports.map(|(name, served)| Import { name, served }).collect(),
        })
    }
}

impl Worker {
    /// A connector's has the worker's keys too.
    pub async fn definition(&self, name: &str, range: &str) -> Result<Definition> {
        let plugin = match self.find_any(name, range).await? {
            Found::Component(plugin) => plugin,
            Found::BuiltIn(plugin, keys) => {
                let keys = keys.into_iter().map(|key| ShownKey::new(key, true)).collect();
                return Ok(Definition { plugin, file: None, keys, imports: Vec::new() });
            }
        };
        let mut definition = Definition::of(&plugin).await?;
        if plugin.kind != PluginKind::Transform {
            // As in validation, a plugin cannot define the worker's keys anew.
            let common =
                [keys::common(Some(plugin.kind), &plugin.version.to_string()), keys::own(plugin.kind)].concat();
            definition.keys.retain(|own| common.iter().all(|key| key.name != own.info.name));
            definition.keys.extend(common.into_iter().map(|key| ShownKey::new(key, false)));
        }
        Ok(definition)
    }
}

/// Compiles a file outside any worker.
pub(crate) async fn load(file: &Path, scratch: &Path) -> Result<Vec<Arc<Plugin>>, String> {
    let copy = scratch.join("plugin.wasm");
    std::fs::copy(file, &copy).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let catalog = Catalog::start(&[], vec![copy], scratch.join("cache"))?;
    catalog.settle(|| false).await;
    let error = catalog.files().into_values().find_map(|file| file.error);
    error.map_or_else(|| Ok(catalog.plugins()), |reason| Err(format!("{} does not load: {reason}", file.display())))
}

/// The plugins of a file, which describe themselves in the sandbox with no grant.
pub async fn inspect(file: &Path) -> Result<Vec<Definition>, String> {
    let scratch = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let mut definitions = Vec::new();
    for plugin in load(file, scratch.path()).await? {
        let definition = Definition::of(&plugin).await.map_err(|fault| fault.to_string())?;
        definitions.push(Definition { file: Some(file.display().to_string()), ..definition });
    }
    Ok(definitions)
}
