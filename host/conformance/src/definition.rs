//! Checks that a worker and a form can use a plugin's keys.

use ferrule_config::keys;
use ferrule_model::config::{Grant, Key, KeyType, Rule};
use ferrule_model::plugin::PluginKind;

use crate::verdict::{Outcome, Verdict};

pub fn check(kind: PluginKind, keys: &[Key]) -> Outcome {
    let problems: Vec<_> =
        keys.iter().filter_map(|key| Some(format!("'{}' {}", key.name, problem(kind, key, keys)?))).collect();
    if problems.is_empty() { Ok(format!("{} keys", keys.len())) } else { Err(Verdict::Failed(problems.join("; "))) }
}

/// Returns the rest of a sentence that starts with the key.
fn problem(kind: PluginKind, key: &Key, all: &[Key]) -> Option<String> {
    let is_defined = |name: &String| all.iter().any(|other| other.name == *name);
    let is_number = matches!(key.key_type, KeyType::Short | KeyType::Int | KeyType::Long | KeyType::Double);
    let is_converter_class = matches!(key.name.as_str(), "key.converter" | "value.converter" | "header.converter");
    let is_reserved = match kind {
        PluginKind::Transform => matches!(key.name.as_str(), "type" | "predicate" | "negate" | "plugin.version"),
        PluginKind::Converter => key.name == "plugin.version" || key.name.starts_with("sandbox."),
        // The worker takes this default as the connector's converter.
        _ if is_converter_class && key.default_value.is_some() => false,
        _ => keys::is_hidden_from_plugin(&key.name),
    };
    Some(match (&key.rule, &key.grant) {
        _ if key.name.is_empty() || key.name.contains(char::is_whitespace) => "is no name for a key".into(),
        _ if is_reserved => "is the worker's key, and never reaches the plugin".into(),
        _ if key.documentation.trim().is_empty() => "has no documentation".into(),
        _ if key.required && key.default_value.is_some() => "is required, so its default is never used".into(),
        (Rule::Range((min, max)), _) if min > max || !is_number => "has a range that no value can meet".into(),
        (Rule::OneOf(choices) | Rule::OneOfIgnoringCase(choices), _) if choices.is_empty() => "has no choices".into(),
        (_, Grant::Host(port)) if !port.is_empty() && !is_defined(port) => {
            format!("takes its port from '{port}', which is not defined")
        }
        _ if !key.dependents.iter().all(is_defined) => "has a dependent that is not defined".into(),
        _ if key.required => return None,
        _ => format!("has a default that it does not accept: {}", key.check(None).errors.first()?),
    })
}
