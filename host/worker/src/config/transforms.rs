//! A connector's transforms and predicates: finding their classes, and checking their settings.

use std::sync::Arc;

use ferrule_data::KAFKA_VERSION;
use ferrule_data::transforms::{Condition, PREDICATES, PredicateClass, TRANSFORMS, TransformClass};
use ferrule_model::Error;
use ferrule_model::config::{Importance, Key, KeyType, Problem, Settings, Width, split_list, trim, with_prefix};
use ferrule_model::plugin::PluginKind;
use ferrule_sandbox::Plugin;

use super::Validation;
use crate::plugins::{Miss, check_built_in_version, resolve_alias};
use crate::{Result, Worker};

const MAX_ALIASES: usize = 200;

#[derive(Clone)]
pub enum TransformKind {
    Standard(&'static TransformClass),
    Plugin(Arc<Plugin>),
}

/// One alias of `transforms`, resolved.
pub struct TransformSpec {
    pub prefix: String,
    pub kind: TransformKind,
    /// Its own, without the prefix.
    pub settings: Settings,
    predicate: Option<(&'static PredicateClass, Settings, bool)>,
}

impl TransformSpec {
    pub fn guest_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        settings.retain(|key, _| !key.starts_with("sandbox.") && !super::keys::is_for_converter(key));
        settings
    }

    pub fn condition(&self) -> Result<Option<Condition>, Error> {
        self.predicate.clone().map(|(class, settings, negate)| class.configure(settings, negate)).transpose()
    }
}

pub fn find_transform(name: &str) -> Option<&'static TransformClass> {
    let name = resolve_alias(trim(name), TRANSFORMS.iter().map(|class| (class.name.as_str(), "Transformation")))?;
    TRANSFORMS.iter().find(|class| class.name == name)
}

pub fn find_predicate(name: &str) -> Option<&'static PredicateClass> {
    let name = resolve_alias(trim(name), PREDICATES.iter().map(|class| (class.name.as_str(), "Predicate")))?;
    PREDICATES.iter().find(|class| class.name == name)
}

/// Each alias in `list`, with its prefix and settings.
fn aliases<'a>(list: &'a str, config: &'a Settings) -> impl Iterator<Item = (&'a str, String, Settings)> {
    split_list(config.get(list).map_or("", String::as_str)).take(MAX_ALIASES + 1).map(move |alias| {
        let prefix = format!("{list}.{alias}.");
        let settings = with_prefix(config, &prefix);
        (alias, prefix, settings)
    })
}

fn not_found(prefix: &str, class: &str) -> Problem {
    Problem::invalid(&format!("{prefix}type"), class, format!("Class {} could not be found.", trim(class)))
}

fn range(settings: &Settings) -> &str {
    settings.get("plugin.version").map_or("", String::as_str)
}

/// The keys that the worker reads under an alias.
fn frame_keys(kind: &str, group: &str, alias: &str, version: Option<String>) -> Vec<Key> {
    let version =
        Key { default_value: version, ..Key::new("plugin.version", KeyType::String, "A version, or a Maven range.") };
    vec![
        Key::new("type", KeyType::Class, "The class.").required().shown(
            group,
            0,
            Width::Long,
            &format!("{kind} type for {alias}"),
        ),
        version.importance(Importance::High).shown(group, 1, Width::Long, &format!("{kind} version for {alias}")),
    ]
}

impl Validation {
    fn define_in_group(&mut self, prefix: &str, group: &str, keys: Vec<Key>, settings: &Settings) {
        let grouped = keys.into_iter().zip(2..).map(|(key, order_in_group)| Key {
            group: Some(group.into()),
            order_in_group,
            ..key
        });
        self.define(prefix, grouped, settings);
    }
}

impl Worker {
    async fn transform_kind(&self, prefix: &str, settings: &Settings) -> Result<TransformKind, Problem> {
        let class = settings.get("type").map_or("", String::as_str);
        let wrong_version = |message| Problem::new(format!("{prefix}plugin.version"), message);
        if let Some(standard) = find_transform(class) {
            return check_built_in_version(&standard.name, range(settings))
                .map(|()| TransformKind::Standard(standard))
                .map_err(wrong_version);
        }
        match self.await_plugin(class, range(settings), |kind| kind == PluginKind::Transform).await {
            Ok(plugin) => Ok(TransformKind::Plugin(plugin)),
            Err(Miss::Class) => Err(not_found(prefix, class)),
            Err(Miss::Version { message, .. } | Miss::Range(message)) => Err(wrong_version(message)),
        }
    }

    /// The config has passed `check_transforms`.
    pub(crate) async fn transform_specs(&self, config: &Settings) -> Result<Vec<TransformSpec>, Problem> {
        let mut specs = Vec::new();
        for (_, prefix, mut settings) in aliases("transforms", config) {
            let kind = self.transform_kind(&prefix, &settings).await?;
            let [_, _, predicate, negate] =
                ["type", "plugin.version", "predicate", "negate"].map(|key| settings.remove(key));
            let predicate = predicate.map(|wanted| {
                let found = aliases("predicates", config).find(|(alias, ..)| *alias == trim(&wanted));
                let found = found.and_then(|(.., settings)| Some((find_predicate(settings.get("type")?)?, settings)));
                let negate = negate.is_some_and(|negate| trim(&negate).eq_ignore_ascii_case("true"));
                let unlisted =
                    || Problem::invalid(&format!("{prefix}predicate"), &wanted, "It is not listed in 'predicates'");
                found.map(|(class, settings)| (class, settings, negate)).ok_or_else(unlisted)
            });
            specs.push(TransformSpec { predicate: predicate.transpose()?, prefix, kind, settings });
        }
        Ok(specs)
    }

    pub(super) async fn check_transforms(&self, config: &Settings, validation: &mut Validation) -> Result<()> {
        for list in ["transforms", "predicates"] {
            let names: Vec<_> = aliases(list, config).map(|(alias, ..)| alias).collect();
            if names.len() > MAX_ALIASES || names.iter().enumerate().any(|(at, name)| names[..at].contains(name)) {
                validation.report(Problem::invalid(
                    list,
                    &config[list],
                    format!("Aliases must be unique, and at most {MAX_ALIASES}"),
                ));
                return Ok(());
            }
        }
        for (alias, prefix, settings) in aliases("predicates", config) {
            let (group, errors) = (format!("Predicates: {alias}"), validation.errors().count());
            validation.define(&prefix, frame_keys("Predicate", &group, alias, Some(KAFKA_VERSION.into())), &settings);
            validation.entry(&format!("{prefix}type")).recommended_values =
                PREDICATES.iter().map(|class| class.name.clone()).collect();
            let Some(name) = settings.get("type") else { continue };
            let Some(class) = find_predicate(name) else {
                validation.report(not_found(&prefix, name));
                continue;
            };
            validation.entry(&format!("{prefix}plugin.version")).recommended_values = vec![KAFKA_VERSION.into()];
            validation.define_in_group(&prefix, &group, (class.keys)(), &settings);
            let usable = check_built_in_version(&class.name, range(&settings))
                .and(class.configure(settings, false).map_err(|error| error.message));
            if let (true, Err(message)) = (validation.errors().count() == errors, usable) {
                validation.report(Problem::new(format!("{prefix}type"), format!("{prefix}*: {message}")));
            }
        }
        for (alias, prefix, settings) in aliases("transforms", config) {
            let (group, errors) = (format!("Transforms: {alias}"), validation.errors().count());
            let kind = self.transform_kind(&prefix, &settings).await;
            let (versions, own_keys) = match &kind {
                Ok(TransformKind::Standard(class)) => (vec![KAFKA_VERSION.into()], (class.keys)()),
                Ok(TransformKind::Plugin(plugin)) => (self.versions(&plugin.class), plugin.keys().await?.to_vec()),
                Err(_) => Default::default(),
            };
            validation.define(
                &prefix,
                frame_keys("Transformation", &group, alias, versions.last().cloned()),
                &settings,
            );
            validation.entry(&format!("{prefix}plugin.version")).recommended_values = versions;
            let classes = self.plugins(false).into_iter().filter(|plugin| plugin.kind == PluginKind::Transform.name());
            validation.entry(&format!("{prefix}type")).recommended_values =
                classes.map(|plugin| plugin.class).collect();
            let mut keys = vec![
                Key::new("predicate", KeyType::String, "The alias of the predicate that picks the records."),
                Key::new("negate", KeyType::Boolean, "Whether it picks those that do not match.").default(false),
            ];
            keys.extend(own_keys);
            validation.define_in_group(&prefix, &group, keys, &settings);
            let problem = match kind {
                _ if validation.errors().count() > errors => continue,
                Err(problem) => problem,
                Ok(_) if settings.contains_key("negate") && !settings.contains_key("predicate") => {
                    Problem::new(format!("{prefix}negate"), format!("{prefix}negate needs {prefix}predicate"))
                }
                Ok(TransformKind::Standard(class)) => match class.configure(settings, None) {
                    Err(error) => Problem::new(format!("{prefix}type"), format!("{prefix}*: {error}")),
                    Ok(_) => continue,
                },
                Ok(TransformKind::Plugin(_)) => continue,
            };
            validation.report(problem);
        }
        Ok(())
    }
}
