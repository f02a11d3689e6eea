//! Decides which values of a config are hidden from read-only users, and in lists of changes.

use ferrule_model::config::HIDDEN;

use crate::keys::{self, CLASS, NAME};

#[derive(Default)]
pub struct SecretKeys {
    /// The keys that the connector's plugins define as passwords.
    pub passwords: Vec<String>,
    /// The keys that they define as something else.
    pub others: Vec<String>,
    /// A plugin is only on another worker, so any of its keys may be a password.
    pub lacks_definitions: bool,
}

impl SecretKeys {
    pub fn hides(&self, key: &str, value: &str) -> bool {
        // A name such as `dimension.key` only looks like that of a secret.
        let is_plain_key = key.ends_with(".key") && self.others.iter().any(|other| other == key);
        url_holds_secret(value)
            || (keys::looks_secret(key) && !is_plain_key)
            || self.passwords.iter().any(|password| password == key)
            || self.lacks_definitions && key != NAME && key != CLASS
    }

    pub fn hide<C>(&self, config: &mut C)
    where
        C: Default + IntoIterator<Item = (String, String)> + FromIterator<(String, String)>,
    {
        let shown = |(key, value): (String, String)| {
            let value = if self.hides(&key, &value) { HIDDEN.into() } else { value };
            (Self::shown_key(&key), value)
        };
        *config = std::mem::take(config).into_iter().map(shown).collect();
    }

    /// Debezium puts the salt of a hash in the name of a key. Whoever knows the salt can guess hashed values.
    pub fn shown_key(key: &str) -> String {
        const SALT: &str = ".with.salt.";
        key.split_once(SALT).map_or_else(|| key.into(), |(start, _)| format!("{start}{SALT}{HIDDEN}"))
    }
}

/// A mistyped URL counts too, such as one that lacks a slash.
fn url_holds_secret(value: &str) -> bool {
    const WORDS: [&str; 8] = ["key", "token", "secret", "password", "pwd", "sig", "auth", "credential"];
    let value = value.to_ascii_lowercase();
    let mut parameters = value.split(['?', '&', ';', ':']).filter_map(|part| part.split_once('='));
    let is_url = value.contains(":/") || value.trim_start().starts_with("jdbc:");
    is_url && (value.contains('@') || parameters.any(|(name, _)| WORDS.iter().any(|word| name.contains(word))))
}
