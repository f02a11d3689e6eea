//! Java's TLS and SASL settings, for librdkafka.

use ferrule_credentials::{Certificates, KafkaLogin, Login, Reach, checks_host_name};
use ferrule_model::config::{Problem, Settings, trim};

use super::settings::{Client, NativeSettings};

const MECHANISM: &str = "sasl.mechanism";
const JAAS: &str = "sasl.jaas.config";
const PROTOCOL: &str = "security.protocol";
/// librdkafka keeps this setting secret and does not read it, so it carries the others to `ffi/security.rs`.
const OWN_SETTINGS: &str = "sasl.oauthbearer.config";

pub fn is_security_key(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|prefix| key.starts_with(prefix))
}

fn mechanism(settings: &Settings) -> &str {
    settings.get(MECHANISM).map_or("GSSAPI", |mechanism| trim(mechanism))
}

/// Reads a login that needs more than a password.
pub fn login(settings: &Settings) -> Result<KafkaLogin, Problem> {
    let mechanism = mechanism(settings);
    if !KafkaLogin::MECHANISMS.contains(&mechanism) {
        let choices = "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM";
        return Err(Problem::invalid(MECHANISM, mechanism, choices));
    }
    KafkaLogin::new(mechanism, settings)
}

impl Client {
    fn protocol(&self) -> String {
        self.get(PROTOCOL).unwrap_or("PLAINTEXT").to_ascii_uppercase()
    }

    pub(crate) fn is_secured(&self) -> bool {
        self.protocol() != "PLAINTEXT"
    }

    /// Tells what the login would read and whom it would ask, without doing so.
    pub fn login_reach(&self) -> Reach {
        let login = self.protocol().starts_with("SASL_").then(|| login(&self.settings).ok()).flatten();
        login.map(|login| login.reach()).unwrap_or_default()
    }

    /// Reads the key stores. As in Java, the settings of a layer that the protocol does not use have no effect.
    pub(crate) fn security(&self) -> Result<NativeSettings, Problem> {
        let protocol = self.protocol();
        let (tls, sasl) = match protocol.as_str() {
            "PLAINTEXT" => return Ok(NativeSettings::new()),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            other => return Err(Problem::invalid(PROTOCOL, other, "Use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
        };
        let mut own = self.settings.clone();
        own.retain(|key, _| is_security_key(key));
        for (key, class) in own.iter().filter(|(key, _)| key.ends_with(".class") || *key == "security.providers") {
            if !trim(class).is_empty() && !KafkaLogin::replaces(trim(class)) {
                return Err(Problem::new(key, format!("{key}: Ferrule cannot run Java classes. Remove the setting")));
            }
        }
        let mut native = vec![(PROTOCOL, protocol), (OWN_SETTINGS, serde_json::json!(own).to_string())];
        if tls {
            let Certificates { roots, .. } = Certificates::load(&own)?;
            let check = if checks_host_name(&own) { "https" } else { "none" };
            native.push(("ssl.endpoint.identification.algorithm", check.into()));
            // Each connection gets its certificates anew. This only keeps librdkafka from reading the system's roots.
            native.extend(roots.map(|pem| ("ssl.ca.pem", pem)));
        }
        if sasl {
            let mechanism = mechanism(&own);
            native.push((MECHANISM, mechanism.into()));
            if matches!(mechanism, "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") {
                let login = self.get(JAAS).ok_or("it must be set, since a JAAS file is not read").and_then(str::parse);
                let Login { username, password } = login.map_err(|why| Problem::new(JAAS, format!("{JAAS}: {why}")))?;
                native.extend([("sasl.username", username), ("sasl.password", password)]);
            } else {
                login(&own)?;
            }
        }
        Ok(native.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}
