//! SASL's OAUTHBEARER (RFC 7628), with the settings of Kafka's callback handler and of Strimzi's.

use std::sync::Arc;

use ferrule_model::config::{Problem, Settings, with_prefix};
use url::{Url, form_urlencoded};

use super::tokens::{Bearer, TokenClient, TokenSource};
use super::{Exchange, JAAS, LoginError, Mechanism, Reach, SingleMessage, block_on, jaas_for, refuse_unknown_options};
use crate::jaas::Jaas;
use crate::settings::{non_empty, problem};

pub const MODULE: &str = "OAuthBearerLoginModule";
const USAGE: &str = r#" clientId="ID" clientSecret="SECRET""#;
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const EXTENSION_PREFIXES: [&str; 2] = ["extension_", "oauth.sasl.extension."];

const OPTIONS: [&str; 10] = [
    "clientId",
    "clientSecret",
    "scope",
    "oauth.access.token",
    "oauth.access.token.location",
    "oauth.audience",
    "oauth.client.id",
    "oauth.client.secret",
    "oauth.scope",
    "oauth.token.endpoint.uri",
];
/// These options of Strimzi's change neither who logs in nor how securely.
const HARMLESS_OPTIONS: [&str; 10] = [
    "oauth.access.token.is.jwt",
    "oauth.config.id",
    "oauth.connect.timeout.seconds",
    "oauth.enable.metrics",
    "oauth.http.retries",
    "oauth.http.retry.pause.millis",
    "oauth.include.accept.header",
    "oauth.max.token.expiry.seconds",
    "oauth.read.timeout.seconds",
    "oauth.username.claim",
];

pub struct OAuth {
    source: Arc<TokenSource>,
    extensions: Settings,
}

fn is_known(option: &str) -> bool {
    let mut prefixes = EXTENSION_PREFIXES.iter().chain(&["ssl.", "oauth.ssl."]);
    OPTIONS.contains(&option) || HARMLESS_OPTIONS.contains(&option) || prefixes.any(|prefix| option.starts_with(prefix))
}

fn read_jaas(settings: &Settings) -> Result<Jaas, Problem> {
    let jaas = jaas_for(settings, MODULE, USAGE)?;
    refuse_unknown_options(&jaas, is_known)?;
    Ok(jaas)
}

impl TokenSource {
    /// Reads the `sasl.*` settings of a Kafka client.
    pub fn of_kafka_client(settings: &Settings) -> Result<Self, Problem> {
        let jaas = read_jaas(settings)?;
        if let Some(token) = jaas.get("oauth.access.token") {
            return Ok(Self::Static(token.into()));
        }
        if let Some(path) = jaas.get("oauth.access.token.location") {
            return Ok(Self::File(path.into()));
        }
        let url = jaas.get("oauth.token.endpoint.uri").or(non_empty(settings, ENDPOINT));
        let url = url.and_then(|url| Url::parse(url).ok()).filter(|url| url.password().is_none());
        let no_url = || problem(ENDPOINT, "set it to the URL that gives tokens, with no password in it");
        match url.as_ref().map(|url| (url, url.scheme())).ok_or_else(no_url)? {
            (url, "file") => Ok(Self::File(url.to_file_path().map_err(|()| no_url())?.to_string_lossy().into())),
            (url, "http" | "https") => token_client(url, settings, &jaas).map(Self::Server),
            _ => Err(no_url()),
        }
    }
}

fn token_client(url: &Url, settings: &Settings, jaas: &Jaas) -> Result<TokenClient, Problem> {
    let find = |key: &str, options: [&str; 2]| {
        non_empty(settings, &format!("sasl.oauthbearer.{key}")).or(options.iter().find_map(|option| jaas.get(option)))
    };
    let id = find("client.credentials.client.id", ["clientId", "oauth.client.id"]);
    let secret = find("client.credentials.client.secret", ["clientSecret", "oauth.client.secret"]);
    let (id, secret) = id.zip(secret).ok_or_else(|| problem(JAAS, format!("add the options{USAGE}")))?;
    let encodes =
        non_empty(settings, "sasl.oauthbearer.header.urlencode").is_some_and(|on| on.eq_ignore_ascii_case("true"));
    let encode =
        |text: &str| if encodes { form_urlencoded::byte_serialize(text.as_bytes()).collect() } else { text.into() };
    let mut tls = jaas.options.clone();
    tls.extend(with_prefix(&jaas.options, "oauth."));
    tls.retain(|key, _| key.starts_with("ssl."));
    Ok(TokenClient {
        url: url.to_string(),
        id: encode(id),
        secret: encode(secret),
        scope: find("scope", ["scope", "oauth.scope"]).map(Into::into),
        audience: jaas.get("oauth.audience").map(Into::into),
        tls,
    })
}

impl OAuth {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        let jaas = read_jaas(settings)?;
        let extensions = EXTENSION_PREFIXES.iter().flat_map(|prefix| with_prefix(&jaas.options, prefix));
        let extensions = Settings::from_iter(extensions);
        let is_legal = |(name, value): (&String, &String)| {
            name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic()) && !value.contains(char::is_control)
        };
        if !extensions.iter().all(is_legal) {
            return Err(problem(JAAS, "the name of an extension must be letters, and its value one line"));
        }
        Ok(Self { source: TokenSource::of_kafka_client(settings)?.into(), extensions })
    }
}

/// The broker answers a token that it accepts with no bytes, and any other with a reason in JSON.
pub fn exchange(
    token: &str,
    extensions: &Settings,
    on_refusal: impl Fn(String) -> LoginError + 'static,
) -> Box<dyn Exchange> {
    let extensions = String::from_iter(extensions.iter().map(|(name, value)| format!("{name}={value}\x01")));
    let message = format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01");
    let check_verdict = move |verdict: &[u8]| {
        if verdict.is_empty() {
            return Ok(());
        }
        Err(on_refusal(format!("the broker refuses the token: {:.200}", String::from_utf8_lossy(verdict))))
    };
    Box::new(SingleMessage { message: Some(message.into_bytes()), check_verdict })
}

impl Mechanism for OAuth {
    fn begin(&self, _: &str) -> Result<Box<dyn Exchange>, LoginError> {
        let source = self.source.clone();
        let Bearer { text, is_reused } = block_on(source.token())?;
        // A token can be revoked before it expires, so only the refusal of a new one is final.
        Ok(exchange(&text, &self.extensions, move |reason| {
            source.forget();
            if is_reused { LoginError::Outage(reason) } else { LoginError::Refused(reason) }
        }))
    }

    fn reach(&self) -> Reach {
        self.source.reach()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Its tokens are `token-0`, `token-1` and so on.
    fn token_endpoint() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().enumerate() {
                let mut stream = BufReader::new(stream.unwrap());
                stream.fill_buf().unwrap();
                let body = format!(r#"{{"access_token": "token-{number}", "expires_in": 3600}}"#);
                write!(stream.get_mut(), "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
            }
        });
        url
    }

    #[test]
    fn a_revoked_token_is_replaced_and_the_refusal_of_a_new_one_is_final() {
        let client = TokenClient { url: token_endpoint(), ..TokenClient::default() };
        let oauth = OAuth { source: TokenSource::Server(client).into(), extensions: Settings::new() };
        let log_in = |token: &str, verdict: &[u8]| {
            let mut exchange = oauth.begin("broker").unwrap();
            let message = String::from_utf8(exchange.respond(b"").unwrap().unwrap()).unwrap();
            assert!(message.contains(token), "{message}");
            exchange.respond(verdict)
        };
        assert!(matches!(log_in("token-0", b""), Ok(None)));
        assert!(matches!(log_in("token-0", b"invalid_token"), Err(LoginError::Outage(_))));
        assert!(matches!(log_in("token-1", b"invalid_token"), Err(LoginError::Refused(_))));
    }
}
