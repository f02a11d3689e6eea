//! Checks the options of a connector's converters, transforms and predicates.

use std::collections::BTreeSet;

use ferrule_config::built_in::{self, find_predicate};
use ferrule_config::{Result, WorkerConfig, class_names, converter_key};
use ferrule_data::KAFKA_VERSION;
use ferrule_data::converters::{self, RecordPart};
use ferrule_data::transforms::PREDICATES;
use ferrule_model::config::{Importance, Key, KeyType, Problem, Settings, Width};

use super::report::Validation;
use crate::converters::{ConverterSpec, with_registry_keys};
use crate::plugins::Plugins;
use crate::transforms::{Alias, MAX_ALIASES, TransformKind, aliases};

pub async fn check_pipeline(
    worker: &WorkerConfig,
    plugins: &Plugins,
    config: &Settings,
    validation: &mut Validation,
) -> Result<()> {
    for part in RecordPart::ALL.into_iter().filter(|part| config.contains_key(&converter_key(*part))) {
        check_converter_options(worker, plugins, part, config, validation).await?;
    }
    for list in ["transforms", "predicates"] {
        let names = Vec::from_iter(aliases(list, config).map(|alias| alias.name));
        if names.len() > MAX_ALIASES || BTreeSet::from_iter(&names).len() < names.len() {
            let reason = format!("Aliases must be unique, and at most {MAX_ALIASES}");
            validation.report(Problem::invalid(list, &config[list], reason));
            return Ok(());
        }
    }
    for alias in aliases("predicates", config) {
        check_predicate(&alias, validation);
    }
    for alias in aliases("transforms", config) {
        check_transform(plugins, &alias, validation).await?;
    }
    Ok(())
}

async fn check_converter_options(
    worker: &WorkerConfig,
    plugins: &Plugins,
    part: RecordPart,
    config: &Settings,
    validation: &mut Validation,
) -> Result<()> {
    let Ok(converter) = worker.converter(part, config) else { return Ok(()) };
    let Ok(spec) = ConverterSpec::find(worker, plugins, part, config).await else { return Ok(()) };
    let keys = match &spec {
        Some(ConverterSpec { plugin, .. }) => with_registry_keys(plugin).await?,
        None => converter.built_in.map(|class| (class.keys)()).unwrap_or_default(),
    };
    let key = converter_key(part);
    let mut options = converter.options.clone();
    options.insert(converters::TYPE_KEY.into(), part.name().into());
    let earlier_errors = validation.errors().count();
    validation.define(&format!("{key}."), keys, &options);
    if validation.errors().count() == earlier_errors
        && let Err(error) = spec.map_or_else(|| converter.check(), |spec| spec.check())
    {
        validation.report(Problem::new(key, error.message));
    }
    Ok(())
}

/// Defines `type` and `plugin.version`, which the worker reads under every alias.
fn class_keys(kind: &str, group: &str, alias: &Alias<'_>, newest_version: Option<String>) -> [Key; 2] {
    let class = Key::new("type", KeyType::Class, "The class.").required();
    let mut version = Key::new("plugin.version", KeyType::String, "A version, or a Maven range.");
    version.default_value = newest_version;
    [
        class.shown(group, 0, Width::Long, &format!("{kind} type for {}", alias.name)),
        version.importance(Importance::High).shown(
            group,
            1,
            Width::Long,
            &format!("{kind} version for {}", alias.name),
        ),
    ]
}

/// Lists `keys` in a group, after the two class keys.
fn in_group(group: &str, keys: Vec<Key>) -> impl Iterator<Item = Key> {
    keys.into_iter().zip(2..).map(|(key, order_in_group)| Key { group: Some(group.into()), order_in_group, ..key })
}

/// Reports an error that concerns an alias as a whole, and not one of its keys.
fn report_for_alias(alias: &Alias<'_>, message: &str, validation: &mut Validation) {
    validation.report(Problem::new(alias.key("type"), format!("{}*: {message}", alias.prefix)));
}

fn check_predicate(alias: &Alias<'_>, validation: &mut Validation) {
    let Alias { name, prefix, settings } = alias;
    let group = format!("Predicates: {name}");
    let earlier_errors = validation.errors().count();
    validation.define(prefix, class_keys("Predicate", &group, alias, Some(KAFKA_VERSION.into())), settings);
    let known = Vec::from_iter(PREDICATES.iter().map(|class| class.name.clone()));
    validation.entry(&alias.key("type")).recommended_values = known.clone();
    let Some(class_name) = settings.get("type") else { return };
    let Some(class) = find_predicate(class_name) else {
        validation.report(class_names::no_such_class(&alias.key("type"), class_name, known));
        return;
    };
    validation.entry(&alias.key("plugin.version")).recommended_values = vec![KAFKA_VERSION.into()];
    validation.define(prefix, in_group(&group, (class.keys)()), settings);
    if validation.errors().count() > earlier_errors {
        return;
    }
    if let Err(message) = built_in::check_version(&class.name, alias.version_range()) {
        report_for_alias(alias, &message, validation);
    } else if let Err(error) = class.configure(settings.clone(), false) {
        report_for_alias(alias, &error.message, validation);
    }
}

async fn check_transform(plugins: &Plugins, alias: &Alias<'_>, validation: &mut Validation) -> Result<()> {
    let Alias { name, prefix, settings } = alias;
    let group = format!("Transforms: {name}");
    let earlier_errors = validation.errors().count();
    let kind = alias.find_transform(plugins).await;
    let (versions, own_keys) = match &kind {
        Ok(TransformKind::Standard(class)) => (vec![KAFKA_VERSION.into()], (class.keys)()),
        Ok(TransformKind::Plugin(plugin)) => (plugins.versions(&plugin.class), plugin.keys().await?.to_vec()),
        Err(_) => Default::default(),
    };
    validation.define(prefix, class_keys("Transformation", &group, alias, versions.last().cloned()), settings);
    validation.entry(&alias.key("plugin.version")).recommended_values = versions;
    validation.entry(&alias.key("type")).recommended_values = plugins.transform_names();
    let mut keys = vec![
        Key::new("predicate", KeyType::String, "The alias of the predicate that picks the records."),
        Key::new("negate", KeyType::Boolean, "Whether it picks those that do not match.").default(false),
    ];
    keys.extend(own_keys);
    validation.define(prefix, in_group(&group, keys), settings);
    if validation.errors().count() > earlier_errors {
        return Ok(());
    }
    match kind {
        Err(problem) => validation.report(problem),
        Ok(_) if settings.contains_key("negate") && !settings.contains_key("predicate") => {
            validation.report(Problem::new(alias.key("negate"), format!("{prefix}negate needs {prefix}predicate")));
        }
        Ok(TransformKind::Standard(class)) => {
            if let Err(error) = class.configure(settings.clone(), None) {
                report_for_alias(alias, &error.to_string(), validation);
            }
            for (old, new) in class.old_keys().iter().filter(|(old, _)| settings.contains_key(*old)) {
                let note = format!("{prefix}{old} is now named {prefix}{new}, and is read as that");
                validation.advice.push(Problem::new(alias.key(old), note));
                validation.unlisted.push(alias.key(old));
            }
        }
        Ok(TransformKind::Plugin(_)) => {}
    }
    Ok(())
}
