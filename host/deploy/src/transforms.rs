//! Finds the classes of a connector's transforms and predicates.

use std::sync::Arc;

use ferrule_config::built_in::{self, find_predicate, find_transform};
use ferrule_config::{class_names, keys};
use ferrule_data::transforms::{Condition, PredicateClass, TransformClass};
use ferrule_model::Error;
use ferrule_model::config::{Problem, Settings, trim, with_prefix};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::Plugin;

use crate::plugins::{LookupError, Plugins};

pub const MAX_ALIASES: usize = 200;

/// One entry of `transforms` or `predicates`, with the settings under it.
pub struct Alias<'a> {
    pub name: &'a str,
    pub prefix: String,
    /// The keys have no prefix.
    pub settings: Settings,
}

/// Gives at most one alias more than is allowed, so that validation can tell that there are too many.
pub fn aliases<'a>(list: &'a str, config: &'a Settings) -> impl Iterator<Item = Alias<'a>> {
    keys::list(config, list).take(MAX_ALIASES + 1).map(move |name| {
        let prefix = format!("{list}.{name}.");
        Alias { name, settings: with_prefix(config, &prefix), prefix }
    })
}

impl Alias<'_> {
    /// Gives the full name of one of its keys.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn version_range(&self) -> &str {
        self.settings.get("plugin.version").map_or("", String::as_str)
    }

    pub async fn find_transform(&self, plugins: &Plugins) -> Result<TransformKind, Problem> {
        let class = self.settings.get("type").map_or("", String::as_str);
        let wrong_version = |message| Problem::new(self.key("plugin.version"), message);
        if let Some(standard) = find_transform(class, &self.settings) {
            built_in::check_version(&standard.name, self.version_range()).map_err(wrong_version)?;
            return Ok(TransformKind::Standard(standard));
        }
        match plugins.find(class, self.version_range(), |kind| kind == PluginKind::Transform).await {
            Ok(plugin) => Ok(TransformKind::Plugin(plugin)),
            Err(LookupError::NoSuchClass) => {
                Err(class_names::no_such_class(&self.key("type"), class, plugins.transform_names()))
            }
            Err(LookupError::NoSuchVersion { message, .. } | LookupError::BadVersionRange(message)) => {
                Err(wrong_version(message))
            }
        }
    }

    /// Finds the predicate that this transform names, if it names one.
    fn find_predicate(&self, config: &Settings) -> Result<Option<PredicateSpec>, Problem> {
        let Some(name) = self.settings.get("predicate") else { return Ok(None) };
        let unlisted = || Problem::invalid(&self.key("predicate"), name, "It is not listed in 'predicates'");
        let settings =
            aliases("predicates", config).find(|alias| alias.name == trim(name)).ok_or_else(unlisted)?.settings;
        let class = settings.get("type").and_then(|class| find_predicate(class)).ok_or_else(unlisted)?;
        let negate = self.settings.get("negate").is_some_and(|negate| trim(negate).eq_ignore_ascii_case("true"));
        Ok(Some(PredicateSpec { class, settings, negate }))
    }
}

pub enum TransformKind {
    Standard(&'static TransformClass),
    Plugin(Arc<Plugin>),
}

struct PredicateSpec {
    class: &'static PredicateClass,
    settings: Settings,
    negate: bool,
}

/// A transform whose class and predicate have been found.
pub struct TransformSpec {
    /// The prefix of its keys, such as `transforms.mask.`.
    pub prefix: String,
    pub kind: TransformKind,
    /// The keys have no prefix, and those that only the worker reads are left out.
    pub settings: Settings,
    predicate: Option<PredicateSpec>,
}

impl TransformSpec {
    pub(crate) async fn all(plugins: &Plugins, config: &Settings) -> Result<Vec<Self>, Problem> {
        let mut specs = Vec::new();
        for alias in aliases("transforms", config) {
            let kind = alias.find_transform(plugins).await?;
            let predicate = alias.find_predicate(config)?;
            let Alias { prefix, mut settings, .. } = alias;
            settings.retain(|key, _| !matches!(key.as_str(), "type" | "plugin.version" | "predicate" | "negate"));
            specs.push(Self { prefix, kind, settings, predicate });
        }
        Ok(specs)
    }

    /// Gives the name by which messages call it, such as `transforms.mask`.
    pub fn name(&self) -> &str {
        self.prefix.trim_end_matches('.')
    }

    pub fn guest_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        settings.retain(|key, _| !key.starts_with("sandbox.") && !keys::is_for_converter(key));
        settings
    }

    pub fn condition(&self) -> Result<Option<Condition>, Error> {
        let Some(PredicateSpec { class, settings, negate }) = &self.predicate else { return Ok(None) };
        class.configure(settings.clone(), *negate).map(Some)
    }
}
