//! Which values of a config are not shown to those who may only read, nor in lists of changes.

use ferrule_model::config::{HIDDEN, KeyType};

use crate::config::ConnectorConfig;
use crate::config::keys::{self, CLASS, NAME};
use crate::{Worker, WorkerError};

#[derive(Default)]
pub struct SecretKeys {
    passwords: Vec<String>,
    /// Only another worker has the plugin, and so knows which keys those are.
    is_unknown: bool,
}

impl SecretKeys {
    pub fn hides(&self, key: &str, value: &str) -> bool {
        let has_login =
            value.contains("://") && (value.contains('@') || value.to_ascii_lowercase().contains("password="));
        has_login
            || keys::looks_secret(key)
            || self.passwords.iter().any(|password| password == key)
            || self.is_unknown && key != NAME && key != CLASS
    }

    pub fn hide<'a>(&self, config: impl IntoIterator<Item = (&'a String, &'a mut String)>) {
        config.into_iter().filter(|(key, value)| self.hides(key, value)).for_each(|(_, value)| *value = HIDDEN.into());
    }
}

impl Worker {
    pub async fn secret_keys(&self, config: &ConnectorConfig) -> SecretKeys {
        let transforms = config.iter().filter_map(|(key, class)| {
            Some((key.strip_suffix("type").filter(|prefix| prefix.starts_with("transforms."))?, class))
        });
        let mut secrets = SecretKeys::default();
        for (prefix, class) in Vec::from_iter(config.get(CLASS).map(|class| ("", class)).into_iter().chain(transforms))
        {
            let defined = self.plugin_keys(class, "").await;
            secrets.is_unknown |= matches!(defined, Err(WorkerError::Elsewhere(_)));
            let passwords = defined.unwrap_or_default().into_iter().filter(|key| key.key_type == KeyType::Password);
            secrets.passwords.extend(passwords.map(|key| format!("{prefix}{}", key.name)));
        }
        secrets
    }
}
