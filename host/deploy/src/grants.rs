//! What a config lets a plugin reach, and which of its values are the plugin's passwords.

use std::sync::Arc;

use ferrule_config::Secrets;
use ferrule_config::keys::CLASS;
use ferrule_model::config::{HIDDEN, KeyType, Problem, Settings};
use ferrule_sandbox::{Grants, Plugin, Policy};

/// Something that a plugin may reach.
#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Granted {
    pub(crate) plugin: String,
    /// `host`, `read`, `write` or `console`.
    pub(crate) kind: &'static str,
    pub(crate) target: Option<String>,
}

pub async fn grants_and_passwords(
    policy: &Arc<Policy>,
    plugin: &Plugin,
    settings: Settings,
) -> Result<(Grants, Secrets), Problem> {
    let keys = plugin.keys().await.map_err(|fault| Problem::new(CLASS, fault.to_string()))?.to_vec();
    let mut passwords = Secrets::default();
    for key in keys.iter().filter(|key| key.key_type == KeyType::Password) {
        if let Some(password) = settings.get(&key.name) {
            passwords.add(password, HIDDEN);
        }
    }
    let policy = policy.clone();
    match tokio::task::spawn_blocking(move || Grants::derive(policy, &keys, &settings)).await {
        Ok(grants) => Ok((grants?, passwords)),
        Err(panic) => Err(Problem::new(CLASS, panic.to_string())),
    }
}
