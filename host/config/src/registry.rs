//! A converter's settings for reaching its schema registry.

use ferrule_credentials::{Login, Reach, TokenClient, TokenSource};
use ferrule_data::converters::registry::{Api, SchemaRegistry, apicurio, confluent};
use ferrule_model::config::{Settings, split_list, with_prefix};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::keys::non_blank;

/// Apicurio 3 still serves this API.
const APICURIO_PATH: &str = "/apis/registry/v2";

pub struct RegistryConfig {
    pub api: Api,
    pub servers: Vec<RegistryServer>,
    /// With a token, no server has a login of its own.
    pub token: Option<TokenSource>,
    pub headers: HeaderMap,
    /// Of these, the `ssl.*` settings count.
    pub tls: Settings,
}

pub struct RegistryServer {
    /// The URL has no user or password in it, so messages may show it.
    pub url: String,
    pub login: Option<Login>,
}

impl RegistryConfig {
    /// Opens no file.
    pub fn new(registry: &SchemaRegistry) -> Result<Self, String> {
        let options = registry.options().settings();
        match registry.api() {
            Api::Confluent => Self::confluent(options),
            Api::Apicurio => Self::apicurio(options),
        }
    }

    fn confluent(options: &Settings) -> Result<Self, String> {
        let mut settings = options.clone();
        settings.extend(with_prefix(options, "schema.registry."));
        let mut servers = Vec::new();
        for url in split_list(non_blank(&settings, "url").unwrap_or_default()) {
            let url = parse_url(confluent::URL_KEY, url)?;
            servers.push(RegistryServer { login: confluent_login(&url, &settings)?, url: without_login(url) });
        }
        let token = confluent_token(&settings)?;
        if token.is_some() && servers.iter().any(|server| server.login.is_some()) {
            return Err("bearer.auth.credentials.source is set beside a basic login. Remove one of them".into());
        }
        let mut headers = with_prefix(&settings, "request.header.");
        for (key, header) in
            [("logical.cluster", "target-sr-cluster"), ("identity.pool.id", "Confluent-Identity-Pool-Id")]
        {
            headers.extend(non_blank(&settings, &format!("bearer.auth.{key}")).map(|id| (header.into(), id.into())));
        }
        Ok(Self { api: Api::Confluent, servers, token, headers: header_map(headers)?, tls: settings })
    }

    fn apicurio(options: &Settings) -> Result<Self, String> {
        let mut auth = with_prefix(options, "apicurio.auth.");
        auth.extend(with_prefix(options, "apicurio.registry.auth."));
        let tls = with_prefix(options, "apicurio.registry.request.");
        let mut servers = Vec::new();
        for url in split_list(non_blank(options, apicurio::URL_KEY).unwrap_or_default()) {
            let url = parse_url(apicurio::URL_KEY, url)?;
            let given = non_blank(&auth, "username").zip(non_blank(&auth, "password"));
            let login = given.map(|(name, password)| Login { username: name.into(), password: password.into() });
            let login = login.or(login_in(&url));
            let url = without_login(url);
            let root = url.trim_end_matches(apicurio::VERSION_3_PATH).trim_end_matches(APICURIO_PATH);
            servers.push(RegistryServer { url: format!("{root}{APICURIO_PATH}"), login });
        }
        let token = apicurio_token(&auth, &tls)?;
        Ok(Self { api: Api::Apicurio, servers, token, headers: header_map(with_prefix(&tls, "headers."))?, tls })
    }

    /// Tells what the client would read for its token, and whom it would ask for anything.
    pub fn reach(&self) -> Reach {
        let mut reach = self.token.as_ref().map(TokenSource::reach).unwrap_or_default();
        reach.servers.extend(self.servers.iter().map(|server| server.url.clone()));
        reach
    }
}

fn parse_url(key: &str, url: &str) -> Result<Url, String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("{key} must be URLs, such as http://host:8081"))
}

fn without_login(mut url: Url) -> String {
    // These fail only for a URL with no host, and an HTTP URL has one.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.as_str().trim_end_matches('/').into()
}

fn login_in(url: &Url) -> Option<Login> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    url.password().map(|password| Login { username: decode(url.username()), password: decode(password) })
}

fn header_map(headers: Settings) -> Result<HeaderMap, String> {
    let parse = |(name, value): (String, String)| {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        header
            .ok_or_else(|| format!("the request header '{name:.100}' must have a plain name, and a value of one line"))
    };
    headers.into_iter().map(parse).collect()
}

fn confluent_login(url: &Url, settings: &Settings) -> Result<Option<Login>, String> {
    match non_blank(settings, "basic.auth.credentials.source").unwrap_or("URL") {
        "URL" => Ok(login_in(url)),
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

/// `prefix` is that of the keys in `settings`, for messages.
fn token_client(url: String, settings: &Settings, prefix: &str, tls: &Settings) -> Result<TokenSource, String> {
    let required = |key| non_blank(settings, key).map(String::from).ok_or(format!("{prefix}{key} must be set too"));
    let mut tls = tls.clone();
    tls.retain(|key, _| key.starts_with("ssl."));
    Ok(TokenSource::Server(TokenClient {
        url,
        id: required("client.id")?,
        secret: required("client.secret")?,
        scope: non_blank(settings, "scope").or(non_blank(settings, "client.scope")).map(Into::into),
        audience: None,
        tls,
    }))
}

fn confluent_token(settings: &Settings) -> Result<Option<TokenSource>, String> {
    const PREFIX: &str = "bearer.auth.";
    let bearer = with_prefix(settings, PREFIX);
    match (non_blank(&bearer, "credentials.source"), non_blank(&bearer, "token")) {
        (None, None) => Ok(None),
        (None | Some("STATIC_TOKEN"), Some(token)) => Ok(Some(TokenSource::Static(token.into()))),
        (Some("STATIC_TOKEN"), None) => Err("bearer.auth.token must be set too".into()),
        (Some("OAUTHBEARER"), _) => {
            let url = non_blank(&bearer, "issuer.endpoint.url").unwrap_or_default();
            let url = without_login(parse_url("bearer.auth.issuer.endpoint.url", url)?);
            token_client(url, &bearer, PREFIX, settings).map(Some)
        }
        (Some("SASL_OAUTHBEARER_INHERIT"), _) => {
            TokenSource::of_kafka_client(settings).map(Some).map_err(|problem| problem.message)
        }
        _ => Err("bearer.auth.credentials.source must be STATIC_TOKEN, OAUTHBEARER or SASL_OAUTHBEARER_INHERIT".into()),
    }
}

fn apicurio_token(auth: &Settings, tls: &Settings) -> Result<Option<TokenSource>, String> {
    let keycloak = non_blank(auth, "service.url").zip(non_blank(auth, "realm"));
    let of_keycloak = keycloak.map(|(url, realm)| format!("{url}/realms/{realm}/protocol/openid-connect/token"));
    let Some(url) = non_blank(auth, "service.token.endpoint").or(of_keycloak.as_deref()) else { return Ok(None) };
    let url = without_login(parse_url("apicurio.auth.service.token.endpoint", url)?);
    token_client(url, auth, "apicurio.auth.", tls).map(Some)
}
