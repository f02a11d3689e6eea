//! Finds keys that nothing would read, although they were meant to decide which records flow, or how securely.

use std::collections::BTreeSet;

use ferrule_config::built_in::{find_predicate, find_transform};
use ferrule_config::{WorkerConfig, converter_key, is_critical_client_key, keys, override_prefix, spelling};
use ferrule_data::converters::RecordPart;
use ferrule_model::config::{Problem, Settings, trim, with_prefix};
use ferrule_topics::Role;

use super::report::{MAX_REPORTED, Validation};

/// A key with one of these words in its name keeps data from going where it should not, so a typo in it is an error.
const PROTECTIVE_WORDS: [&str; 6] = ["include", "exclude", "skipped", "ssl", "transforms", "predicate"];

/// Finds settings under an alias that is missing from its list, such as `transforms`.
pub fn unlisted_aliases(config: &Settings) -> Vec<Problem> {
    let mut problems = unlisted_transforms(config);
    problems.extend(unlisted(config, "predicates", "predicates.", None));
    problems.extend(unlisted(config, "topic.creation.groups", "topic.creation.", Some("default")));
    problems
}

pub fn unlisted_transforms(config: &Settings) -> Vec<Problem> {
    unlisted(config, "transforms", "transforms.", None)
}

fn unlisted(config: &Settings, list: &str, prefix: &str, implied: Option<&str>) -> Vec<Problem> {
    let listed = BTreeSet::from_iter(keys::list(config, list).chain(implied));
    // An alias may have dots in it.
    let is_listed = |rest: &str| rest.match_indices('.').any(|(dot, _)| listed.contains(&rest[..dot]));
    let unread = config.keys().filter_map(|key| key.strip_prefix(prefix)).filter(|rest| !is_listed(rest));
    let aliases = BTreeSet::from_iter(unread.filter_map(|rest| Some(rest.split_once('.')?.0)));
    let problem = |alias: &str| {
        let message = format!(
            "{prefix}{alias:.200}.* would have no effect, because '{list}' does not list '{alias:.200}'. Add the alias \
             there, or remove those keys"
        );
        Problem::new(list, message)
    };
    aliases.into_iter().take(MAX_REPORTED).map(problem).collect()
}

/// `validation` must already have the keys that the worker and the plugins define.
pub fn ineffective_keys(worker: &WorkerConfig, config: &Settings, validation: &Validation) -> Vec<Problem> {
    let mut problems = ineffective_protections(worker, config, validation);
    for part in RecordPart::ALL {
        problems.extend(options_without_converter(worker, part, config));
    }
    problems
}

/// Finds the keys without which data may go where it should not. They stop even a connector that is already stored.
pub fn ineffective_protections(worker: &WorkerConfig, config: &Settings, validation: &Validation) -> Vec<Problem> {
    let defined = BTreeSet::from_iter(validation.defined_keys());
    let mut problems = unknown_options("transforms", config, &defined);
    problems.extend(unknown_options("predicates", config, &defined));
    for (key, known) in validation.typos(config.keys()) {
        // A key under one alias may merely resemble a key under another.
        let is_under_alias = key.starts_with("transforms.") || key.starts_with("predicates.");
        if !is_under_alias && PROTECTIVE_WORDS.iter().any(|word| known.contains(word)) {
            problems.push(Problem::new(key, spelling::hint(key, known)));
        }
    }
    for role in Role::ALL {
        let prefix = override_prefix(role);
        for name in with_prefix(config, &format!("{}.", role.name())).keys() {
            let key = format!("{}.{name}", role.name());
            if is_critical_client_key(name) && !defined.contains(key.as_str()) {
                let message = format!("{key} would have no effect. In a connector, write {prefix}{name}");
                problems.push(Problem::new(key, message));
            }
        }
        problems.extend(worker.unused_client_setting(&worker.client(role, "", config), config, &prefix));
    }
    problems.truncate(MAX_REPORTED);
    problems
}

/// A standard transform or predicate reads only the keys that it defines.
fn unknown_options(list: &str, config: &Settings, defined: &BTreeSet<&str>) -> Vec<Problem> {
    let prefixes = Vec::from_iter(keys::list(config, list).take(MAX_REPORTED).map(|alias| format!("{list}.{alias}.")));
    let mut problems = Vec::new();
    for prefix in &prefixes {
        let Some(class) = config.get(&format!("{prefix}type")) else { continue };
        let transform = find_transform(class, &with_prefix(config, prefix));
        let is_old_key = |key: &str| {
            transform.is_some_and(|class| class.old_keys().iter().any(|(old, _)| key[prefix.len()..] == **old))
        };
        let Some(keys) = transform.map(|class| class.keys).or(find_predicate(class).map(|class| class.keys)) else {
            continue;
        };
        let names = Vec::from_iter(keys().into_iter().map(|key| key.name));
        let options = if names.is_empty() { "none".into() } else { names.join(", ") };
        let is_under_longer_alias =
            |key: &str| prefixes.iter().any(|other| other.len() > prefix.len() && key.starts_with(other));
        for key in config.keys().filter(|key| key.starts_with(prefix) && !is_under_longer_alias(key)) {
            if !defined.contains(key.as_str()) && !is_old_key(key) {
                let message = format!("{key:.200} is not a setting of {}, which takes {options}", trim(class));
                problems.push(Problem::new(key, message));
            }
        }
    }
    problems
}

/// As in Connect, a connector's converter options count only if it names the converter too. An option that only repeats
/// the worker's value does no harm.
fn options_without_converter(worker: &WorkerConfig, part: RecordPart, config: &Settings) -> Vec<Problem> {
    let class_key = converter_key(part);
    let inherited = match worker.converter(part, config) {
        Ok(inherited) if !config.contains_key(&class_key) => inherited,
        _ => return Vec::new(),
    };
    let mut problems = Vec::new();
    let defined = inherited.built_in.map(|class| (class.keys)());
    for (name, wanted) in with_prefix(config, &format!("{class_key}.")) {
        let definition = defined.iter().flatten().find(|key| key.name == name);
        // Any option may be one of a plugin's, but a built-in converter reads only those that it defines.
        if definition.is_none() && defined.is_some() {
            continue;
        }
        let key = format!("{class_key}.{name}");
        let actual = inherited.options.get(&name).or(definition.and_then(|key| key.default_value.as_ref()));
        if actual.is_none_or(|actual| !trim(actual).eq_ignore_ascii_case(trim(&wanted))) {
            let message =
                format!("{key} would have no effect, because the connector names no converter. Set {class_key} too");
            problems.push(Problem::new(key, message));
        }
    }
    problems
}
