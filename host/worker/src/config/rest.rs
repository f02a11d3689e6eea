//! The worker's settings for its REST API.

use std::path::{Path, PathBuf};

use ferrule_credentials::Certificates;
use ferrule_credentials::tls::ClientAuth;
use ferrule_model::Error;
use ferrule_model::config::KeyType::{List, String as Text};
use ferrule_model::config::{Config, Key, Settings, trim, with_prefix};

use super::input::read_properties;

const BASIC_AUTH: &str = "org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension";
const USER_FILES: [(&str, Access); 2] =
    [("rest.auth.admin.file", Access::Admin), ("rest.auth.readonly.file", Access::ReadOnly)];

pub struct RestConfig {
    pub listeners: Vec<Listener>,
    /// `None` serves `/admin` on the main listeners.
    pub admin_listeners: Option<Vec<Listener>>,
    /// With none, nobody has to log in.
    pub users: Vec<User>,
    pub allowed_origins: Vec<String>,
    pub allowed_methods: Vec<String>,
    /// The text of `response.http.headers.config`.
    pub response_headers: String,
    pub advertised_host: Option<String>,
    pub(crate) advertised_port: Option<u16>,
    /// Whether the first HTTPS listener names the worker, or the first HTTP one.
    pub advertises_https: Option<bool>,
    /// Whether another worker's certificate must name its host.
    pub(crate) checks_host_name: bool,
}

pub struct Listener {
    /// Empty is every interface.
    pub host: String,
    pub port: u16,
    pub tls: Option<(Certificates, ClientAuth)>,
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
    /// `None` where nobody has to log in.
    pub user: Option<String>,
}

pub fn definition() -> Vec<Key> {
    vec![
        Key::new("listeners", List, "Whoever reaches them can run connectors, unless they are secured. In a cluster the default is http://:8083.").default("http://127.0.0.1:8083").non_empty(),
        Key::new("admin.listeners", List, "Where /admin is served, if not on the main listeners. Empty turns it off."),
        Key::new("rest.advertised.host.name", Text, "The host in worker_id, at which other workers reach this one."),
        Key::new("rest.advertised.port", ferrule_model::config::KeyType::Int, "The port in worker_id.").between(0, 65_535),
        Key::new("rest.advertised.listener", Text, "The listener that those default to. By default the first HTTPS one, or else the first.").one_of_ignoring_case(&["http", "https", ""]),
        Key::new("rest.extension.classes", List, "Only Kafka's BasicAuthSecurityRestExtension, together with rest.auth.admin.file."),
        Key::new(USER_FILES[0].0, Text, "Users who may do everything, as lines of user=password.").non_empty(),
        Key::new(USER_FILES[1].0, Text, "Users who may only read.").non_empty(),
        Key::new("access.control.allow.origin", List, "Origins whose pages may use the API, exact or *."),
        Key::new("access.control.allow.methods", List, "Their methods. By default GET, POST and HEAD."),
        Key::new("response.http.headers.config", Text, "'set NAME: VALUE' and 'add NAME: VALUE', split by commas.").default(""),
    ]
}

/// The files of passwords and keys that the settings name.
pub fn secret_files(config: &Config) -> impl Iterator<Item = PathBuf> {
    let names_one =
        |key: &str| key.ends_with("ssl.keystore.location") || USER_FILES.iter().any(|(file, _)| *file == key);
    config
        .settings()
        .iter()
        .filter(move |(key, path)| names_one(key) && !trim(path).is_empty())
        .map(|(_, path)| trim(path).into())
}

impl RestConfig {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let set = |key| config.text(key).filter(|text| !text.is_empty());
        let users = users(config)?;
        match config.list("rest.extension.classes").as_slice() {
            [] => {}
            [only] if only == BASIC_AUTH && !users.is_empty() => {}
            [only] if only == BASIC_AUTH => {
                return Err(Error::bad_config(
                    "rest.extension.classes: Ferrule reads no JAAS file. Set rest.auth.admin.file to the file of passwords that it names",
                ));
            }
            _ => {
                return Err(Error::bad_config(
                    "rest.extension.classes is not supported but for Kafka's basic auth: Ferrule cannot run Java classes",
                ));
            }
        }
        Ok(Self {
            listeners: listeners(config, "listeners")?,
            admin_listeners: config
                .text("admin.listeners")
                .map(|_| listeners(config, "admin.listeners"))
                .transpose()?,
            users,
            allowed_origins: config.list("access.control.allow.origin"),
            allowed_methods: config.list("access.control.allow.methods"),
            response_headers: config.get("response.http.headers.config")?,
            advertised_host: set("rest.advertised.host.name").map(Into::into),
            advertised_port: config.optional("rest.advertised.port")?,
            checks_host_name: ferrule_credentials::checks_host_name(&tls_settings(config, "listeners")),
            advertises_https: set("rest.advertised.listener").map(|scheme| scheme.eq_ignore_ascii_case("https")),
        })
    }

    /// The index of the listener that names the worker. As in Connect, HTTPS is preferred.
    pub(crate) fn advertised_listener(&self) -> usize {
        let https = self.advertises_https.unwrap_or(true);
        self.listeners.iter().position(|listener| listener.tls.is_some() == https).unwrap_or(0)
    }
}

fn users(config: &Config) -> Result<Vec<User>, Error> {
    let mut users = Vec::<User>::new();
    for (key, access) in USER_FILES {
        let Some(path) = config.text(key) else { continue };
        let wrong = |reason: &str| Error::bad_config(format!("{key}: {reason}"));
        let listed = read_properties(Path::new(path)).map_err(|reason| wrong(&reason))?;
        // Kafka's login module lets everyone in if its file is empty.
        if listed.is_empty() || listed.values().any(|password| trim(password).is_empty()) {
            return Err(wrong(&format!("{path} must have lines of user=password, and no others")));
        } else if let Some(twice) = users.iter().find(|user| listed.contains_key(&user.name)) {
            return Err(wrong(&format!("{} is an admin too. Remove one of the two", twice.name)));
        }
        users.extend(listed.into_iter().map(|(name, password)| User {
            name,
            password: trim(&password).into(),
            access,
        }));
    }
    Ok(users)
}

fn listeners(config: &Config, key: &str) -> Result<Vec<Listener>, Error> {
    let listener = |url: &String| {
        let wrong = || {
            Error::bad_config(format!(
                "the listener {url} is not supported. Write http://HOST:PORT or https://HOST:PORT"
            ))
        };
        let (scheme, address) = url.split_once("://").ok_or_else(wrong)?;
        let (host, port) = address.trim_end_matches('/').rsplit_once(':').ok_or_else(wrong)?;
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" => None,
            "https" => Some(tls(config, key)?),
            _ => return Err(wrong()),
        };
        Ok(Listener { host: host.trim_matches(['[', ']']).into(), port: port.parse().map_err(|_| wrong())?, tls })
    };
    config.list(key).iter().map(listener).collect()
}

/// As in Connect, the settings under the listeners' prefix replace the worker's `ssl.*` altogether.
fn tls_settings(config: &Config, listeners: &str) -> Settings {
    let prefixed = with_prefix(config.settings(), &format!("{listeners}.https."));
    if prefixed.is_empty() { config.settings().clone() } else { prefixed }
}

fn tls(config: &Config, listeners: &str) -> Result<(Certificates, ClientAuth), Error> {
    let settings = &tls_settings(config, listeners);
    let wrong = |reason: &str| Error::bad_config(format!("HTTPS on {listeners}: {reason}"));
    let client_auth =
        match settings.get("ssl.client.auth").map_or("none", |value| trim(value)).to_ascii_lowercase().as_str() {
            "none" => ClientAuth::None,
            "requested" => ClientAuth::Requested,
            "required" => ClientAuth::Required,
            _ => return Err(wrong("ssl.client.auth must be none, requested or required")),
        };
    let certificates = Certificates::load(settings).map_err(|problem| wrong(&problem.message))?;
    certificates.server_config(client_auth).map_err(|reason| wrong(&reason))?;
    Ok((certificates, client_auth))
}
