//! Java's TLS and SASL settings, for librdkafka.

use ferrule_credentials::{Certificates, Login, checks_host_name};
use ferrule_model::config::Problem;

use super::settings::{Client, NativeSettings};

const MECHANISM: &str = "sasl.mechanism";
const JAAS: &str = "sasl.jaas.config";
const PROTOCOL: &str = "security.protocol";

pub fn is_security_key(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|prefix| key.starts_with(prefix))
}

impl Client {
    fn protocol(&self) -> String {
        self.get(PROTOCOL).unwrap_or("PLAINTEXT").to_ascii_uppercase()
    }

    pub(crate) fn is_secured(&self) -> bool {
        self.protocol() != "PLAINTEXT"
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
        let runs_java = |key: &&String| key.ends_with(".class") || *key == "security.providers";
        let set = self.settings.keys().filter(|key| is_security_key(key) && self.get(key) != Some(""));
        if let Some(key) = set.into_iter().find(runs_java) {
            return Err(Problem::new(key, format!("{key}: Ferrule cannot run Java classes. Remove the setting")));
        }
        let mut native = vec![(PROTOCOL, protocol)];
        if tls {
            let Certificates { roots, identity } = Certificates::load(&self.settings)?;
            let check = if checks_host_name(&self.settings) { "https" } else { "none" };
            native.push(("ssl.endpoint.identification.algorithm", check.into()));
            if let Some(pem) = roots {
                native.push(("ssl.ca.pem", pem));
            }
            if let Some(identity) = identity {
                native.push(("ssl.certificate.pem", identity.chain));
                native.push(("ssl.key.pem", identity.key));
            }
        }
        if sasl {
            let mechanism = self.get(MECHANISM).unwrap_or("GSSAPI");
            if !matches!(mechanism, "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") {
                return Err(Problem::invalid(MECHANISM, mechanism, "Use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"));
            }
            let login = self.get(JAAS).ok_or("it must be set, since a JAAS file is not read").and_then(str::parse);
            let Login { username, password } = login.map_err(|why| Problem::new(JAAS, format!("{JAAS}: {why}")))?;
            native.extend([(MECHANISM, mechanism.into()), ("sasl.username", username), ("sasl.password", password)]);
        }
        Ok(native.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}
