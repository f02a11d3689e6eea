//! The result of a validation: each key with its definition, value and errors, as Connect lists them.

use std::collections::BTreeSet;

use ferrule_config::{ConnectorConfig, Resolved, Result, SentConfig, WorkerError, spelling};
use ferrule_model::config::{Checked, HIDDEN, Key, KeyType, Problem, Rule, Settings, split_list, trim};

use crate::grants::Granted;

/// A check for mistakes stops after this many keys, which limits the work that one request can cause.
pub const MAX_REPORTED: usize = 100;

#[derive(Default)]
pub struct ValidationEntry {
    /// A key that nothing defines has none.
    pub definition: Option<Key>,
    pub name: String,
    pub value: Option<String>,
    pub recommended_values: Vec<String>,
    pub errors: Vec<String>,
}

impl ValidationEntry {
    /// A form does not ask for the version of a plugin that is not known yet.
    pub fn is_visible(&self) -> bool {
        !self.name.ends_with(".plugin.version") || !self.recommended_values.is_empty()
    }

    pub(super) fn set_default(&mut self, value: Option<String>) {
        if let Some(definition) = &mut self.definition {
            definition.default_value = value;
        }
    }
}

#[derive(Default)]
pub struct Validation {
    pub entries: Vec<ValidationEntry>,
    /// This is empty unless the config has passed the checks that need no running plugin.
    pub grants: Vec<Granted>,
    /// What the plugin and the Kafka clients have to say of a config that they accept.
    pub(crate) advice: Vec<Problem>,
    /// These keys are known, but have no entry because they are not set.
    pub(super) unlisted: Vec<String>,
    /// The plugin reads every key that has one of these starts.
    pub(super) key_families: Vec<String>,
}

impl Validation {
    pub fn errors(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().flat_map(|entry| &entry.errors)
    }

    pub fn groups(&self) -> Vec<&str> {
        let groups = self.entries.iter().filter_map(|entry| entry.definition.as_ref()?.group.as_deref());
        groups.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    pub fn as_result(&self) -> Result<()> {
        let errors = Vec::from_iter(self.errors().map(String::as_str));
        if errors.is_empty() {
            return Ok(());
        }
        Err(WorkerError::Invalid(format!(
            "Connector configuration is invalid and contains the following {} error(s):\n{}\nYou can also find the above \
             list of errors at the endpoint `/connector-plugins/{{connectorType}}/config/validate`",
            errors.len(),
            errors.join("\n")
        )))
    }

    /// Lists what is allowed but looks like a mistake: misspelt keys, unused predicates, and the plugin's advice.
    pub fn warnings(&self, config: &ConnectorConfig) -> Vec<Problem> {
        let has_error = |key: &str| self.entries.iter().any(|entry| entry.name == key && !entry.errors.is_empty());
        let typos = self.typos(config.keys()).into_iter().filter(|(key, _)| !has_error(key));
        let mut warnings = Vec::from_iter(typos.map(|(key, known)| Problem::new(key, spelling::hint(key, known))));

        let list = |key: &str| split_list(config.get(key).map_or("", String::as_str));
        let named = list("transforms").filter_map(|alias| config.get(&format!("transforms.{alias}.predicate")));
        let named = BTreeSet::from_iter(named.map(|alias| trim(alias)));
        let unused = list("predicates").filter(|alias| !named.contains(alias) && !alias.contains("${"));
        for alias in unused.take(MAX_REPORTED) {
            let message = format!("No transform names the predicate '{alias:.200}'. Set transforms.ALIAS.predicate");
            warnings.push(Problem::new("predicates", message));
        }
        warnings.extend(self.advice.iter().take(MAX_REPORTED).cloned());
        warnings
    }

    /// Lists the keys that nothing defines, other than those that have an error or a warning of their own.
    pub fn unknown_keys<'a>(&self, config: &'a ConnectorConfig) -> Vec<&'a str> {
        let typos = self.typos(config.keys());
        // A list such as `transforms` or `converters` names aliases, and other keys take options after a dot.
        let aliases = BTreeSet::from_iter(config.get("converters").into_iter().flat_map(|list| split_list(list)));
        let is_option = |key: &str| {
            let mut starts = key.match_indices('.').map(|(dot, _)| &key[..dot]);
            starts.any(|start| self.has_entry(start) || aliases.contains(start) || start == "topic.creation")
        };
        let is_known = |key: &str| {
            self.has_entry(key)
                || is_option(key)
                || self.key_families.iter().any(|start| key.starts_with(start))
                || typos.iter().any(|(typo, _)| *typo == key)
        };
        config.keys().map(String::as_str).filter(|key| !is_known(key)).take(MAX_REPORTED).collect()
    }

    pub(super) fn defined_keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|entry| entry.definition.is_some()).map(|entry| entry.name.as_str())
    }

    /// Pairs each unknown key that looks like a typo with the known key that it resembles.
    pub(super) fn typos<'a>(&'a self, keys: impl Iterator<Item = &'a String>) -> Vec<(&'a str, &'a str)> {
        let known = Vec::from_iter(self.defined_keys().chain(self.unlisted.iter().map(String::as_str)));
        let unknown = keys.map(String::as_str).filter(|key| !known.contains(key)).take(MAX_REPORTED);
        unknown.filter_map(|key| Some((key, spelling::nearest(key, &known)?))).collect()
    }

    /// Shows each provided value as its placeholder. A message may quote the value as it was parsed, or one item of a
    /// list, so those are hidden too.
    pub(crate) fn without_secrets(mut self, resolved: &Resolved) -> Self {
        let mut secrets = resolved.secrets.clone();
        for entry in &mut self.entries {
            let Some(placeholder) = resolved.placeholder(&entry.name) else { continue };
            let Some(value) = entry.value.as_mut().filter(|value| *value != HIDDEN) else { continue };
            if entry.definition.as_ref().is_some_and(|key| key.key_type == KeyType::List) {
                for item in split_list(value) {
                    secrets.add(item, placeholder);
                }
            }
            secrets.add(value, placeholder);
            value.clone_from(placeholder);
        }
        for error in self.entries.iter_mut().flat_map(|entry| &mut entry.errors) {
            *error = secrets.redact(error);
        }
        self
    }

    /// Checks `keys` against `settings`, and lists them under `prefix`.
    pub(crate) fn define(&mut self, prefix: &str, keys: impl IntoIterator<Item = Key>, settings: &Settings) {
        for mut key in keys {
            let Checked { value, errors } = key.check(settings.get(&key.name).map(String::as_str));
            key.name.insert_str(0, prefix);
            let entry = self.entry(&key.name);
            entry.value = value.map(|value| if key.key_type == KeyType::Password { HIDDEN.into() } else { value });
            entry.errors.extend(errors);
            entry.definition = Some(key);
        }
    }

    pub(super) fn has_entry(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    /// Adds the entry if there is none.
    pub(crate) fn entry(&mut self, name: &str) -> &mut ValidationEntry {
        match self.entries.iter().position(|entry| entry.name == name) {
            Some(index) => &mut self.entries[index],
            None => self.entries.push_mut(ValidationEntry { name: name.into(), ..Default::default() }),
        }
    }

    pub(crate) fn report(&mut self, Problem { key, message }: Problem) {
        self.entry(&key).errors.push(message);
    }

    pub(crate) fn report_all(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            self.report(problem);
        }
    }

    /// Reports each null value with the one or two errors that Connect gives for it.
    pub(crate) fn report_nulls(&mut self, sent: &SentConfig) {
        for (name, _) in sent.0.iter().filter(|(_, value)| value.is_none()) {
            let entry = self.entry(name);
            entry.value = None;
            if let Some(Key { rule: Rule::Range(_), default_value: Some(_), .. }) = entry.definition {
                entry.errors.push(Problem::invalid(name, "null", "Value must be non-null").message);
            }
            entry.errors.push("Null value can not be supplied as the configuration value.".into());
        }
    }
}
