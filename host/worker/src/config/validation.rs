//! The answer to a validation: each key, with its definition, value and errors, as Connect lists them.

use ferrule_model::config::{Checked, HIDDEN, Key, KeyType, Problem, Settings, split_list};

use super::providers::Resolved;
use crate::deployment::Granted;
use crate::{Result, WorkerError};

pub struct ValidationEntry {
    /// `None` for a key that nothing defines.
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
}

#[derive(Default)]
pub struct Validation {
    pub entries: Vec<ValidationEntry>,
    /// Keys that are known, but that have an entry only when they are set.
    pub(super) unlisted: Vec<String>,
    pub(crate) grants: Vec<Granted>,
}

impl Validation {
    pub fn errors(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().flat_map(|entry| &entry.errors)
    }

    pub fn groups(&self) -> Vec<&str> {
        let groups = self.entries.iter().filter_map(|entry| entry.definition.as_ref()?.group.as_deref());
        groups.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Shows a provided value as its placeholder, also where a message quotes it, or its items, in another spelling.
    pub(crate) fn without_secrets(mut self, resolved: &Resolved) -> Self {
        let mut secrets = resolved.secrets.clone();
        for entry in &mut self.entries {
            if let Some(written) = resolved.placeholder(&entry.name) {
                let is_list = entry.definition.as_ref().is_some_and(|key| key.key_type == KeyType::List);
                if let Some(value) = entry.value.as_mut().filter(|value| *value != HIDDEN) {
                    split_list(value)
                        .filter(|_| is_list)
                        .chain([value.as_str()])
                        .for_each(|part| secrets.add(part, written));
                    value.clone_from(written);
                }
            }
        }
        self.entries.iter_mut().flat_map(|entry| &mut entry.errors).for_each(|error| *error = secrets.redact(error));
        self
    }

    pub(crate) fn as_result(&self) -> Result<()> {
        let errors: Vec<_> = self.errors().map(String::as_str).collect();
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

    pub(super) fn entry(&mut self, name: &str) -> &mut ValidationEntry {
        let index = self.entries.iter().position(|entry| entry.name == name).unwrap_or(self.entries.len());
        if index == self.entries.len() {
            let (definition, value, recommended_values, errors) = Default::default();
            self.entries.push(ValidationEntry { definition, name: name.into(), value, recommended_values, errors });
        }
        &mut self.entries[index]
    }

    pub(super) fn report(&mut self, Problem { key, message }: Problem) {
        self.entry(&key).errors.push(message);
    }
}
