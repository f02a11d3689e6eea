//! Finds the converters, transforms and predicates that are part of the worker, by any name that Connect accepts.

use ferrule_data::KAFKA_VERSION;
use ferrule_data::converters::{self, ConverterClass, RecordPart};
use ferrule_data::transforms::{PREDICATES, PredicateClass, TRANSFORMS, TransformClass};
use ferrule_model::config::{Settings, trim};
use ferrule_sandbox::{Version, VersionRange};

use crate::class_names;

/// Finds the class that `name` stands for. Each of `classes` is a full name, and a suffix that may be left out.
///
/// A full name wins. A simple name, with or without the suffix, counts if only one class has it.
pub fn resolve_alias<'a>(name: &str, classes: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Option<&'a str> {
    if let Some((class, _)) = classes.clone().find(|(class, _)| *class == name) {
        return Some(class);
    }
    let mut matches = classes.filter(|(class, suffix)| {
        let simple = class.rsplit(['.', '$']).next().unwrap_or(class);
        !name.is_empty() && (simple == name || simple.strip_suffix(suffix) == Some(name))
    });
    let (first, _) = matches.next()?;
    matches.all(|(other, _)| other == first).then_some(first)
}

/// With a `part`, only the converters that can handle it are considered.
pub fn find_converter(name: &str, part: Option<RecordPart>) -> Option<&'static ConverterClass> {
    let classes = converters::CLASSES.iter().filter(|class| part.is_none_or(|part| class.serves(part)));
    let suffix = |class: &ConverterClass| if class.for_records { "Converter" } else { "HeaderConverter" };
    let name = resolve_alias(trim(name), classes.clone().map(|class| (class.name, suffix(class))))?;
    classes.copied().find(|class| class.name == name)
}

pub fn converter_names(part: RecordPart) -> Vec<String> {
    converters::CLASSES.iter().filter(|class| class.serves(part)).map(|class| class.name.into()).collect()
}

/// `options` are the transform's, and tell which class a short name means.
pub fn find_transform(name: &str, options: &Settings) -> Option<&'static TransformClass> {
    let name = class_names::intended(trim(name), |key| options.contains_key(key));
    let name = resolve_alias(name, TRANSFORMS.iter().map(|class| (class.name.as_str(), "Transformation")))?;
    TRANSFORMS.iter().find(|class| class.name == name)
}

pub fn find_predicate(name: &str) -> Option<&'static PredicateClass> {
    let name = resolve_alias(trim(name), PREDICATES.iter().map(|class| (class.name.as_str(), "Predicate")))?;
    PREDICATES.iter().find(|class| class.name == name)
}

/// Checks that a Maven range includes the one version that built-in classes come in.
pub fn check_version(class: &str, range: &str) -> Result<(), String> {
    let range: VersionRange = range.parse()?;
    if !range.contains(&Version::new(KAFKA_VERSION)) {
        return Err(no_such_version(class, &range, &[KAFKA_VERSION.into()]));
    }
    Ok(())
}

pub fn no_such_version(class: &str, range: &VersionRange, versions: &[String]) -> String {
    let versions = versions.join(", ");
    format!("Plugin {class} not found that matches the version range {range}, available versions: [{versions}]")
}
