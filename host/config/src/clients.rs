//! The settings of Kafka clients that a connector may override.

use ferrule_model::Error;
use ferrule_model::config::Config;
use ferrule_topics::{Role, is_security_key};

pub const POLICY: &str = "connector.client.config.override.policy";
pub const ALLOWLIST: &str = "connector.client.config.override.allowlist";

/// Gives `producer.override.`, `consumer.override.` or `admin.override.`.
pub fn override_prefix(role: Role) -> String {
    format!("{}.override.", role.name())
}

/// Whether a client key decides which records flow, or how securely. Such a key is never ignored silently.
pub fn is_critical_client_key(key: &str) -> bool {
    matches!(key, "bootstrap.servers" | "group.id" | "auto.offset.reset" | "isolation.level") || is_security_key(key)
}

pub enum OverridePolicy {
    All,
    Only { name: &'static str, keys: Vec<String> },
}

impl OverridePolicy {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let class: String = config.get(POLICY)?;
        let name = class.rsplit('.').next().unwrap_or_default().trim_end_matches("ConnectorClientConfigOverridePolicy");
        let allowlist = config.list(ALLOWLIST);
        if name != "Allowlist" && !allowlist.is_empty() {
            return Err(Error::bad_config(format!("{ALLOWLIST} needs {POLICY}=Allowlist")));
        }
        match name {
            "All" => Ok(Self::All),
            "None" => Ok(Self::Only { name: "None", keys: Vec::new() }),
            "Principal" => {
                let keys = ["security.protocol", "sasl.mechanism", "sasl.jaas.config"].map(String::from).into();
                Ok(Self::Only { name: "Principal", keys })
            }
            "Allowlist" => Ok(Self::Only { name: "Allowlist", keys: allowlist }),
            _ => Err(Error::bad_config(format!("{POLICY} must be All, None, Principal or Allowlist"))),
        }
    }

    pub fn check(&self, key: &str) -> Result<(), String> {
        match self {
            Self::Only { name, keys } if !keys.iter().any(|allowed| allowed == key) => Err(format!(
                "The '{name}' policy does not allow '{key}' to be overridden in the connector configuration."
            )),
            _ => Ok(()),
        }
    }
}
