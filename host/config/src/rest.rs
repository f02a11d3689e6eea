//! The worker's settings for its REST API.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};

use ferrule_credentials::Certificates;
use ferrule_credentials::tls::ClientAuth;
use ferrule_model::Error;
use ferrule_model::config::KeyType::{Boolean, Int, List, String as Text};
use ferrule_model::config::{Config, Key, Settings, trim, with_prefix};

use crate::files::read_properties;

const BASIC_AUTH: &str = "org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension";
pub(crate) const UNAUTHENTICATED: &str = "rest.allow.unauthenticated";
pub(crate) const LOCAL_ONLY: &str = "rest.local.only";
const CLEAR_TEXT: &str = "rest.allow.cleartext.passwords";
pub(crate) const ADMIN_FILE: &str = "rest.auth.admin.file";
pub(crate) const READ_ONLY_FILE: &str = "rest.auth.readonly.file";

pub struct RestConfig {
    pub listeners: Vec<Listener>,
    /// Without these, `/admin` is served on the main listeners.
    pub admin_listeners: Option<Vec<Listener>>,
    /// If there are no users, nobody has to log in.
    pub users: Vec<User>,
    /// A worker with no users also accepts requests for these host names.
    pub allowed_hosts: Vec<String>,
    /// Whether requests may come from other machines, directly or through a proxy.
    pub is_exposed: bool,
    pub is_local_only: bool,
    /// Whether the operator has accepted that anyone who reaches the API may use it.
    pub is_open_to_all: bool,
    pub allowed_origins: Vec<String>,
    pub allowed_methods: Vec<String>,
    /// The text of `response.http.headers.config`.
    pub response_headers: String,
    pub advertised_host: Option<String>,
    pub advertised_port: Option<u16>,
    /// Whether the worker advertises its first HTTPS listener, or its first HTTP one.
    pub advertises_https: Option<bool>,
}

pub struct Listener {
    /// An empty host stands for every interface.
    pub host: String,
    pub port: u16,
    pub is_loopback: bool,
    /// An HTTPS listener has its `ssl.*` settings here.
    pub tls: Option<(Settings, ClientAuth)>,
}

impl Listener {
    pub fn requires_certificates(&self) -> bool {
        matches!(self.tls, Some((_, ClientAuth::Required)))
    }
}

pub struct User {
    pub name: String,
    pub password: String,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    Admin,
}

/// Who has sent a request.
#[derive(Clone)]
pub struct Caller {
    pub access: Access,
    /// There is no user where nobody has to log in.
    pub user: Option<String>,
}

pub fn keys() -> Vec<Key> {
    vec![
        Key::new(
            "listeners",
            List,
            "The URLs that the API is served on. One beyond loopback needs users, client certificates or rest.allow.unauthenticated.",
        )
        .default("http://127.0.0.1:8083")
        .non_empty(),
        Key::new("admin.listeners", List, "Where /admin is served, if not on the main listeners. Empty turns it off."),
        Key::new("rest.advertised.host.name", Text, "The host in worker_id, at which other workers reach this one."),
        Key::new("rest.advertised.port", Int, "The port in worker_id.")
            .between(0, 65_535),
        Key::new(
            "rest.advertised.listener",
            Text,
            "The listener whose host and port are advertised. By default the first HTTPS one, or else the first.",
        )
        .one_of_ignoring_case(&["http", "https", ""]),
        Key::new(
            "rest.extension.classes",
            List,
            "Only Kafka's BasicAuthSecurityRestExtension, together with rest.auth.admin.file.",
        ),
        Key::new(ADMIN_FILE, Text, "A file of the users who may do everything, as lines of user=password.").non_empty(),
        Key::new(READ_ONLY_FILE, Text, "A file of the users who may only read.").non_empty(),
        Key::new(
            UNAUTHENTICATED,
            Boolean,
            "Allows a listener beyond loopback with no login. Whoever reaches it can run connectors and read topics.",
        )
        .default(false),
        Key::new(
            LOCAL_ONLY,
            Boolean,
            "Answers other machines only for probes and for the cluster's own requests. In a container with no login it is true.",
        )
        .default(false),
        Key::new(
            CLEAR_TEXT,
            Boolean,
            "Allows users to log in over plain HTTP beyond loopback, as behind a proxy or a mesh that encrypts the traffic.",
        )
        .default(false),
        Key::new(
            "rest.allowed.hosts",
            List,
            "Without users or HTTPS, the host names that requests may use besides addresses, localhost and the worker's own. * allows any.",
        ),
        Key::new("access.control.allow.origin", List, "Origins whose pages may use the API, exact or *."),
        Key::new("access.control.allow.methods", List, "The methods that those pages may use. By default GET, POST and HEAD."),
        Key::new("response.http.headers.config", Text, "Headers for every response: 'set NAME: VALUE' and 'add NAME: VALUE', split by commas.")
            .default(""),
    ]
}

/// Lists the files of passwords and private keys that the settings name.
pub fn secret_files(config: &Config) -> impl Iterator<Item = PathBuf> {
    let names_secret_file =
        |key: &str| key.ends_with("ssl.keystore.location") || key == ADMIN_FILE || key == READ_ONLY_FILE;
    config
        .settings()
        .iter()
        .filter(move |(key, path)| names_secret_file(key) && !trim(path).is_empty())
        .map(|(_, path)| trim(path).into())
}

impl RestConfig {
    pub const HOW_TO_OPEN: &str = "The REST API answers only requests from the worker's own machine or container, because \
        whoever uses it can run connectors and read topics. To open it with no login, set the variable \
        CONNECT_REST_ALLOW_UNAUTHENTICATED=true. For logins, set CONNECT_REST_AUTH_ADMIN_FILE";

    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let non_empty = |key| config.text(key).filter(|text| !text.is_empty());
        let users = users(config)?;
        check_extensions(config, &users)?;
        let main = listeners(config, "listeners")?;
        let allowed_hosts = config.list("rest.allowed.hosts");
        if let Some(host) = allowed_hosts.iter().find(|host| *host != "*" && host.contains([':', '/', '*'])) {
            return Err(Error::bad_config(format!(
                "rest.allowed.hosts: write '{host}' as a host name with no port, or as *"
            )));
        }
        let rest = Self {
            is_exposed: !allowed_hosts.is_empty() || main.iter().any(|listener| !listener.is_loopback),
            allowed_hosts,
            is_local_only: config.get(LOCAL_ONLY)?,
            is_open_to_all: config.get(UNAUTHENTICATED)?,
            listeners: main,
            admin_listeners: config
                .text("admin.listeners")
                .map(|_| listeners(config, "admin.listeners"))
                .transpose()?,
            users,
            allowed_origins: config.list("access.control.allow.origin"),
            allowed_methods: config.list("access.control.allow.methods"),
            response_headers: config.get("response.http.headers.config")?,
            advertised_host: non_empty("rest.advertised.host.name").map(Into::into),
            advertised_port: config.optional("rest.advertised.port")?,
            advertises_https: non_empty("rest.advertised.listener").map(|scheme| scheme.eq_ignore_ascii_case("https")),
        };
        rest.check_logins(config)?;
        rest.check_https(config)?;
        Ok(rest)
    }

    fn check_logins(&self, config: &Config) -> Result<(), Error> {
        let has_users = !self.users.is_empty();
        if self.is_local_only {
            tracing::warn!("{}", Self::HOW_TO_OPEN);
            return Ok(());
        }
        let all = self.listeners.iter().chain(self.admin_listeners.iter().flatten());
        for listener in all.filter(|listener| !listener.is_loopback) {
            let Listener { host, port, .. } = listener;
            if !has_users && !listener.requires_certificates() && !self.is_open_to_all {
                return Err(Error::bad_config(format!(
                    "the listener {host}:{port} is open to other machines and has no login, so whoever reaches it could run \
                     connectors and read topics. Set rest.auth.admin.file, or {UNAUTHENTICATED}=true to accept that"
                )));
            }
            if has_users && listener.tls.is_none() && !config.get::<bool>(CLEAR_TEXT)? {
                return Err(Error::bad_config(format!(
                    "passwords would cross the network to {host}:{port} in clear text. Use an https listener, or set \
                     {CLEAR_TEXT}=true if something else encrypts the traffic"
                )));
            }
        }
        Ok(())
    }

    /// Refuses the settings that ask for HTTPS or for clients' certificates, and would not get them.
    fn check_https(&self, config: &Config) -> Result<(), Error> {
        let has_https = self.listeners.iter().any(|listener| listener.tls.is_some());
        let admin_listeners = self.admin_listeners.as_deref().unwrap_or_default();
        let is_required = |key| config.text(key).is_some_and(|value| trim(value).eq_ignore_ascii_case("required"));
        let has_client_auth = |listeners: &[Listener]| listeners.iter().any(Listener::requires_certificates);
        let message = if self.advertises_https == Some(true) && !has_https {
            "rest.advertised.listener is https, but no listener is. Add one to listeners"
        } else if is_required("listeners.https.ssl.client.auth") && !has_https {
            "listeners.https.ssl.client.auth would have no effect, because no listener is https. Add one to listeners"
        } else if is_required("admin.listeners.https.ssl.client.auth") && !has_client_auth(admin_listeners) {
            "admin.listeners.https.ssl.client.auth would have no effect. Add an https listener to admin.listeners"
        } else if is_required("ssl.client.auth")
            && !has_client_auth(&self.listeners)
            && !has_client_auth(admin_listeners)
        {
            "ssl.client.auth would have no effect. Use an https listener, and set listeners.https.ssl.client.auth"
        } else {
            return Ok(());
        };
        Err(Error::bad_config(message))
    }

    /// Gives the index of the listener that the worker advertises. As in Connect, HTTPS is preferred.
    pub fn advertised_listener(&self) -> usize {
        let https = self.advertises_https.unwrap_or(true);
        self.listeners.iter().position(|listener| listener.tls.is_some() == https).unwrap_or(0)
    }
}

fn check_extensions(config: &Config, users: &[User]) -> Result<(), Error> {
    let message = match config.list("rest.extension.classes").as_slice() {
        [] => return Ok(()),
        [only] if only == BASIC_AUTH && !users.is_empty() => return Ok(()),
        [only] if only == BASIC_AUTH => {
            "rest.extension.classes: Ferrule reads no JAAS file. Set rest.auth.admin.file to the file of passwords that it names"
        }
        _ => "rest.extension.classes is not supported, except for Kafka's basic auth: Ferrule cannot run Java classes",
    };
    Err(Error::bad_config(message))
}

fn users(config: &Config) -> Result<Vec<User>, Error> {
    let mut users = Vec::<User>::new();
    for (key, access) in [(ADMIN_FILE, Access::Admin), (READ_ONLY_FILE, Access::ReadOnly)] {
        let Some(path) = config.text(key) else { continue };
        let invalid = |reason: &str| Error::bad_config(format!("{key}: {reason}"));
        let listed = read_properties(Path::new(path)).map_err(|reason| invalid(&reason))?;
        // Kafka's login module lets everyone in if its file is empty.
        if listed.is_empty() || listed.values().any(|password| trim(password).is_empty()) {
            return Err(invalid(&format!("{path} must have lines of user=password, and no others")));
        }
        if let Some(duplicate) = users.iter().find(|user| listed.contains_key(&user.name)) {
            return Err(invalid(&format!("{} is an admin too. Remove one of the two", duplicate.name)));
        }
        users.extend(listed.into_iter().map(|(name, password)| User {
            name,
            password: trim(&password).into(),
            access,
        }));
    }
    Ok(users)
}

fn is_loopback(host: &str) -> std::io::Result<bool> {
    Ok(!host.is_empty() && (host, 0).to_socket_addrs()?.all(|address| address.ip().to_canonical().is_loopback()))
}

fn listeners(config: &Config, key: &str) -> Result<Vec<Listener>, Error> {
    let listener = |url: &String| {
        let invalid = || {
            Error::bad_config(format!(
                "the listener {url} is not supported. Write http://HOST:PORT or https://HOST:PORT"
            ))
        };
        let (scheme, address) = url.split_once("://").ok_or_else(invalid)?;
        let (host, port) = address.trim_end_matches('/').rsplit_once(':').ok_or_else(invalid)?;
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" => None,
            "https" => Some(tls(config, key)?),
            _ => return Err(invalid()),
        };
        let host = host.trim_matches(['[', ']']);
        let port = port.parse().map_err(|_| invalid())?;
        let is_loopback =
            is_loopback(host).map_err(|error| Error::bad_config(format!("the listener {url}: {error}")))?;
        Ok(Listener { host: host.into(), port, is_loopback, tls })
    };
    config.list(key).iter().map(listener).collect()
}

/// As in Connect, the settings under the listeners' prefix replace the worker's `ssl.*` altogether.
fn tls_settings(config: &Config, listeners: &str) -> Settings {
    let prefixed = with_prefix(config.settings(), &format!("{listeners}.https."));
    if prefixed.is_empty() { config.settings().clone() } else { prefixed }
}

fn tls(config: &Config, listeners: &str) -> Result<(Settings, ClientAuth), Error> {
    let settings = &tls_settings(config, listeners);
    let invalid = |reason: &str| Error::bad_config(format!("HTTPS on {listeners}: {reason}"));
    let client_auth =
        match settings.get("ssl.client.auth").map_or("none", |value| trim(value)).to_ascii_lowercase().as_str() {
            "none" => ClientAuth::None,
            "requested" => ClientAuth::Requested,
            "required" => ClientAuth::Required,
            _ => return Err(invalid("ssl.client.auth must be none, requested or required")),
        };
    let certificates = Certificates::load(settings).map_err(|problem| invalid(&problem.message))?;
    certificates.server_config(client_auth).map_err(|reason| invalid(&reason))?;
    Ok((settings.clone(), client_auth))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest(settings: &[(&str, &str)]) -> Result<RestConfig, Error> {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        RestConfig::new(&Config::new(&keys(), settings)?)
    }

    #[test]
    fn a_listener_beyond_loopback_needs_an_encrypted_login_or_the_keys() {
        let mut users = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut users, b"ada=secret").unwrap();
        for url in ["http://:8083", "http://0.0.0.0:8083", "http://[::]:1", "http://127.0.0.1:1, http://192.0.2.1:1"] {
            for key in ["listeners", "admin.listeners"] {
                assert!(rest(&[(key, url)]).err().unwrap().message.contains(UNAUTHENTICATED), "{key}={url}");
            }
            assert!(rest(&[("listeners", url), (UNAUTHENTICATED, "TRUE")]).unwrap().is_exposed);
            let login = (ADMIN_FILE, users.path().to_str().unwrap());
            for key in ["listeners", "admin.listeners"] {
                assert!(rest(&[(key, url), login]).err().unwrap().message.contains(CLEAR_TEXT), "{key}={url}");
            }
            assert!(rest(&[("listeners", url), login, (CLEAR_TEXT, "true")]).unwrap().is_exposed);
        }
        for url in ["http://127.0.0.2:1", "http://localhost:1", "http://[::1]:1", "http://[::ffff:127.0.0.1]:1"] {
            assert!(!rest(&[("listeners", url)]).unwrap().is_exposed, "{url}");
        }
    }
}
