//! Java's key stores and login settings, for Kafka, Schema Registry and the REST API.
//!
//! Errors name settings and files, and never quote a password or a key.

mod jaas;
mod jks;
mod stores;
pub mod tls;

use ferrule_model::config::{Problem, Settings, split_list, trim};

pub use jaas::Login;
use stores::Store;

/// What a party trusts and what it shows, in PEM.
#[derive(Clone, Default)]
pub struct Certificates {
    /// `None` leaves it to the system's.
    pub roots: Option<String>,
    pub identity: Option<Identity>,
}

#[derive(Clone)]
pub struct Identity {
    /// The party's own certificate first.
    pub chain: String,
    /// Not encrypted.
    pub key: String,
}

/// The settings that name a file.
pub const LOCATIONS: [&str; 2] = ["ssl.truststore.location", "ssl.keystore.location"];

fn get<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty())
}

fn problem(key: &str, reason: impl std::fmt::Display) -> Problem {
    Problem::new(key, format!("{key}: {reason}"))
}

/// Java checks the server's name unless this setting is empty.
pub fn checks_host_name(settings: &Settings) -> bool {
    settings.get("ssl.endpoint.identification.algorithm").is_none_or(|value| !trim(value).is_empty())
}

/// A JKS or PKCS#12 store's key and chain if it is an `identity`, and otherwise its certificates.
pub fn store_as_pem(store: &[u8], password: Option<&str>, identity: bool) -> Result<String, String> {
    let store = Store::from_java(store, password, identity.then(|| password.unwrap_or_default()))?;
    if identity { store.into_identity().map(|Identity { chain, key }| chain + &key) } else { store.into_roots() }
}

impl Certificates {
    /// Takes Kafka's `ssl.*` settings, and refuses those that cannot be honoured. Reads the files that they name.
    pub fn load(settings: &Settings) -> Result<Self, Problem> {
        for key in settings.keys().filter(|key| key.starts_with("ssl.")) {
            get(settings, key).map_or(Ok(()), |value| check(key, value)).map_err(|reason| problem(key, reason))?;
        }
        Ok(Self { roots: roots(settings)?, identity: identity(settings)? })
    }
}

fn check(key: &str, value: &str) -> Result<(), &'static str> {
    let one_of = |choices: &[&str], reason| {
        choices.iter().any(|one| one.eq_ignore_ascii_case(value)).then_some(()).ok_or(reason)
    };
    const VERSIONS: &str = "TLS 1.2 and 1.3 are both offered. Restrict the versions on the other side";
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
        "enabled.protocols" => split_list(value).any(|version| version == "TLSv1.2").then_some(()).ok_or(VERSIONS),
        "cipher.suites" => Err("Java's names cannot be passed on. Restrict the suites on the other side"),
        "provider" | "engine.factory.class" => Err("Ferrule cannot run Java classes. Remove the setting"),
        _ => Err("there is no such setting. Check its spelling"),
    }
}

/// `kind` is `truststore` or `keystore`.
fn read_store(settings: &Settings, kind: &str) -> Result<Option<(String, Store)>, Problem> {
    let [location, file_type, password] = ["location", "type", "password"].map(|name| format!("ssl.{kind}.{name}"));
    let Some(path) = get(settings, &location) else { return Ok(None) };
    let is_pem = get(settings, &file_type).is_some_and(|name| name.eq_ignore_ascii_case("PEM"));
    let password = get(settings, &password);
    // A trust store's keys, if it has any, are of no interest.
    let key_password = (kind == "keystore").then(|| get(settings, "ssl.key.password").or(password).unwrap_or_default());
    let store = Store::read(path, is_pem, password, key_password)
        .map_err(|why| problem(&location, format!("{path}: {why}")))?;
    Ok(Some((location, store)))
}

fn both_set(key: &str, other: &str) -> Problem {
    problem(key, format!("{other} is set too. Remove one of them"))
}

fn roots(settings: &Settings) -> Result<Option<String>, Problem> {
    const INLINE: &str = "ssl.truststore.certificates";
    let (key, store) = match (get(settings, INLINE), read_store(settings, "truststore")?) {
        (None, None) => return Ok(None),
        (Some(_), Some((location, _))) => return Err(both_set(INLINE, &location)),
        (Some(pem), None) => (INLINE.into(), Store::from_pem(pem, None).map_err(|why| problem(INLINE, why))?),
        (None, Some(read)) => read,
    };
    store.into_roots().map(Some).map_err(|why| problem(&key, why))
}

fn identity(settings: &Settings) -> Result<Option<Identity>, Problem> {
    const KEY: &str = "ssl.keystore.key";
    const CHAIN: &str = "ssl.keystore.certificate.chain";
    let (key, store) = match (get(settings, KEY), get(settings, CHAIN), read_store(settings, "keystore")?) {
        (None, None, None) => return Ok(None),
        (None, None, Some(read)) => read,
        (Some(key), Some(chain), None) => {
            let password = get(settings, "ssl.key.password").unwrap_or_default();
            (KEY.into(), Store::from_pem(&[key, chain].join("\n"), Some(password)).map_err(|why| problem(KEY, why))?)
        }
        (.., Some((location, _))) => return Err(both_set(KEY, &location)),
        _ => return Err(problem(KEY, format!("set it together with {CHAIN}"))),
    };
    store.into_identity().map(Some).map_err(|why| problem(&key, why))
}
