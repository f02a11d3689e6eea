//! A converter's settings for reaching Schema Registry.

use ferrule_credentials::tls::Verification;
use ferrule_credentials::{Certificates, Login, checks_host_name};
use ferrule_model::config::{Settings, split_list, with_prefix};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::keys::non_blank;

pub struct RegistryConfig {
    pub servers: Vec<RegistryServer>,
    pub tls: rustls::ClientConfig,
}

pub struct RegistryServer {
    /// The URL has no user or password in it, so messages may show it.
    pub url: String,
    pub login: Option<Login>,
}

impl RegistryConfig {
    /// Reads the key stores that the converter's options name.
    pub(crate) fn new(options: &Settings) -> Result<Self, String> {
        let mut settings = options.clone();
        settings.extend(with_prefix(options, "schema.registry."));
        let urls = split_list(non_blank(&settings, "url").unwrap_or_default());
        let servers = urls.map(|url| RegistryServer::new(url, &settings)).collect::<Result<Vec<_>, _>>()?;
        let verification = if servers.iter().all(|server| server.url.starts_with("http:")) {
            // Plain HTTP needs no root certificates, and the system's take a while to read.
            Verification::Nothing
        } else if checks_host_name(&settings) {
            Verification::Full
        } else {
            Verification::Chain
        };
        let certificates = Certificates::load(&settings).map_err(|problem| problem.message)?;
        Ok(Self { servers, tls: certificates.client_config(verification)? })
    }
}

impl RegistryServer {
    fn new(url: &str, settings: &Settings) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("schema.registry.url must be URLs, such as http://host:8081")?;
        let login = login(&url, settings)?;
        // These fail only for a URL with no host, and an HTTP URL has one.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        Ok(Self { url: url.as_str().trim_end_matches('/').into(), login })
    }
}

fn login(url: &Url, settings: &Settings) -> Result<Option<Login>, String> {
    match non_blank(settings, "basic.auth.credentials.source").unwrap_or("URL") {
        "URL" => {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            Ok(url.password().map(|password| Login { username: decode(url.username()), password: decode(password) }))
        }
        "USER_INFO" => {
            let info = non_blank(settings, "basic.auth.user.info").and_then(|info| info.split_once(':'));
            let (username, password) = info.ok_or("basic.auth.user.info must be user:password")?;
            Ok(Some(Login { username: username.into(), password: password.into() }))
        }
        "SASL_INHERIT" => {
            let jaas = non_blank(settings, "sasl.jaas.config").ok_or("sasl.jaas.config: set it on the converter")?;
            jaas.parse().map(Some).map_err(|reason| format!("sasl.jaas.config: {reason}"))
        }
        _ => Err("basic.auth.credentials.source must be URL, USER_INFO or SASL_INHERIT".into()),
    }
}
