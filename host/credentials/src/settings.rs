//! Kafka's `ssl.*` settings.

use ferrule_model::config::{Problem, Settings, split_list, trim};

use crate::key_store::{Certificates, Identity, KeyStore};
use crate::store_formats::{parse_java, parse_pem, read_file};
use crate::tls::Verification;

const TRUSTSTORE_LOCATION: &str = "ssl.truststore.location";
const KEYSTORE_LOCATION: &str = "ssl.keystore.location";

/// Lists the key stores that the settings name.
pub(crate) fn store_files(settings: &Settings) -> impl Iterator<Item = &str> {
    [TRUSTSTORE_LOCATION, KEYSTORE_LOCATION].into_iter().filter_map(|key| non_empty(settings, key))
}

/// Says how much of the certificate of the server at `url` is to be checked.
pub fn verification(settings: &Settings, url: &str) -> Verification {
    if url.starts_with("http:") {
        // Plain HTTP needs no root certificates, and the system's take a while to read.
        Verification::Nothing
    } else if checks_host_name(settings) {
        Verification::Full
    } else {
        Verification::Chain
    }
}

/// Java checks the server's name unless this setting is empty.
pub fn checks_host_name(settings: &Settings) -> bool {
    settings.get("ssl.endpoint.identification.algorithm").is_none_or(|value| !trim(value).is_empty())
}

impl Certificates {
    /// Reads the files that the `ssl.*` settings name, and refuses any setting that Ferrule cannot honour.
    pub fn load(settings: &Settings) -> Result<Self, Problem> {
        for key in settings.keys().filter(|key| key.starts_with("ssl.")) {
            if let Some(value) = non_empty(settings, key) {
                check_setting(key, value).map_err(|reason| problem(key, reason))?;
            }
        }
        Ok(Self { roots: load_roots(settings)?, identity: load_identity(settings)? })
    }
}

pub(crate) fn non_empty<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty())
}

pub(crate) fn problem(key: &str, reason: impl std::fmt::Display) -> Problem {
    Problem::new(key, format!("{key}: {reason}"))
}

fn both_set(key: &str, other: &str) -> Problem {
    problem(key, format!("{other} is set too. Remove one of them"))
}

fn check_setting(key: &str, value: &str) -> Result<(), &'static str> {
    const VERSIONS: &str = "TLS 1.2 and 1.3 are both offered. Restrict the versions on the other side";
    let one_of = |choices: &[&str], remedy| {
        if choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)) { Ok(()) } else { Err(remedy) }
    };
    match key.trim_start_matches("ssl.") {
        "truststore.location"
        | "truststore.password"
        | "truststore.certificates"
        | "keystore.location"
        | "keystore.password"
        | "keystore.key"
        | "keystore.certificate.chain"
        | "key.password"
        | "client.auth"
        | "secure.random.implementation" => Ok(()),
        "truststore.type" | "keystore.type" => one_of(&["JKS", "PKCS12", "PEM"], "use JKS, PKCS12 or PEM"),
        "endpoint.identification.algorithm" => one_of(&["https"], "use https, or leave it empty"),
        "keymanager.algorithm" | "trustmanager.algorithm" => one_of(&["PKIX", "SunX509"], "use PKIX"),
        "protocol" => one_of(&["TLS", "TLSv1.2", "TLSv1.3"], VERSIONS),
        "enabled.protocols" if split_list(value).any(|version| version == "TLSv1.2") => Ok(()),
        "enabled.protocols" => Err(VERSIONS),
        "cipher.suites" => Err("Java's names cannot be passed on. Restrict the suites on the other side"),
        "provider" | "engine.factory.class" => Err("Ferrule cannot run Java classes. Remove the setting"),
        _ => Err("there is no such setting. Check its spelling"),
    }
}

/// `prefix` is `ssl.truststore` or `ssl.keystore`.
fn read_store(settings: &Settings, prefix: &str, key_password: Option<&str>) -> Result<Option<KeyStore>, Problem> {
    let location_key = format!("{prefix}.location");
    let Some(path) = non_empty(settings, &location_key) else { return Ok(None) };
    let refusal = |reason: String| problem(&location_key, format!("{path}: {reason}"));
    let bytes = read_file(path).map_err(|error| refusal(error.to_string()))?;
    let is_pem = non_empty(settings, &format!("{prefix}.type")).is_some_and(|name| name.eq_ignore_ascii_case("PEM"));
    let store = if is_pem {
        parse_pem(&String::from_utf8_lossy(&bytes), key_password)
    } else {
        parse_java(&bytes, non_empty(settings, &format!("{prefix}.password")), key_password)
    };
    store.map(Some).map_err(refusal)
}

fn load_roots(settings: &Settings) -> Result<Option<String>, Problem> {
    const INLINE: &str = "ssl.truststore.certificates";
    let (setting, store) = match (non_empty(settings, INLINE), read_store(settings, "ssl.truststore", None)?) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(both_set(INLINE, TRUSTSTORE_LOCATION)),
        (Some(pem), None) => (INLINE, parse_pem(pem, None)),
        (None, Some(store)) => (TRUSTSTORE_LOCATION, Ok(store)),
    };
    store.and_then(KeyStore::into_roots).map(Some).map_err(|reason| problem(setting, reason))
}

fn load_identity(settings: &Settings) -> Result<Option<Identity>, Problem> {
    const KEY: &str = "ssl.keystore.key";
    const CHAIN: &str = "ssl.keystore.certificate.chain";
    let key_password = non_empty(settings, "ssl.key.password");
    let file_key_password = key_password.or(non_empty(settings, "ssl.keystore.password")).unwrap_or_default();
    let from_file = read_store(settings, "ssl.keystore", Some(file_key_password))?;
    let (setting, store) = match (non_empty(settings, KEY), non_empty(settings, CHAIN), from_file) {
        (None, None, None) => return Ok(None),
        (None, None, Some(store)) => (KEYSTORE_LOCATION, Ok(store)),
        (Some(key), Some(chain), None) => {
            (KEY, parse_pem(&format!("{key}\n{chain}"), Some(key_password.unwrap_or_default())))
        }
        (.., Some(_)) => return Err(both_set(KEY, KEYSTORE_LOCATION)),
        _ => return Err(problem(KEY, format!("set it together with {CHAIN}"))),
    };
    store.and_then(KeyStore::into_identity).map(Some).map_err(|reason| problem(setting, reason))
}
