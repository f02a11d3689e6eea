//! Bearer tokens, for Kafka and for Schema Registry.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ferrule_model::config::Settings;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value as Json;
use tokio::sync::Mutex;
use url::form_urlencoded;

use super::{LoginError, Reach};
use crate::http;
use crate::key_store::Certificates;
use crate::settings::{store_files, verification};
use crate::shared::Shared;
use crate::store_formats::read_file;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// Java's client too gets a new token after this part of the last one's life.
const RENEW_AFTER: f64 = 0.8;
/// A broker ends a session with its token, and refuses a second login within a second.
const LEAST_LIFE_LEFT: Duration = Duration::from_secs(2);
/// After a failure, the clients that wait for the same token do not each ask again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// This applies if neither the answer nor the token tells its life.
const DEFAULT_LIFE: Duration = Duration::from_secs(60);
const MAX_LIFE: Duration = Duration::from_secs(86_400);

static TOKENS: Shared<TokenClient, Arc<Mutex<Fetched>>> = Shared::new();

pub enum TokenSource {
    Static(String),
    /// The file is read for each login, since its owner renews it.
    File(String),
    Server(TokenClient),
}

/// A client of a token endpoint, which it asks with OAuth's client credentials grant.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenClient {
    pub url: String,
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// The `ssl.*` settings for the endpoint.
    pub tls: Settings,
}

pub struct Bearer {
    pub text: String,
    /// Whether it was fetched for an earlier use, so that it may have been revoked since.
    pub is_reused: bool,
}

struct Token {
    text: String,
    renew_at: Instant,
    usable_until: Instant,
}

#[derive(Default)]
struct Fetched {
    token: Option<Token>,
    outage: Option<(Instant, String)>,
}

impl TokenSource {
    pub async fn token(&self) -> Result<Bearer, LoginError> {
        let token = match self {
            Self::Static(token) => Bearer { text: token.clone(), is_reused: false },
            Self::File(path) => {
                let bytes = read_file(path).map_err(|error| LoginError::Outage(format!("{path}: {error}")))?;
                Bearer { text: String::from_utf8_lossy(&bytes).trim().into(), is_reused: false }
            }
            Self::Server(client) => client.token().await?,
        };
        if token.text.is_empty() || !token.text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(LoginError::Refused("a token must be one word of printable ASCII".into()));
        }
        Ok(token)
    }

    /// Makes the next login get a new token, and tells whether that can be another one.
    pub fn forget(&self) -> bool {
        let Self::Server(client) = self else { return false };
        TOKENS.forget(client);
        true
    }

    pub fn reach(&self) -> Reach {
        match self {
            Self::Static(_) => Reach::default(),
            Self::File(path) => Reach { files: vec![path.clone()], ..Reach::default() },
            Self::Server(TokenClient { url, tls, .. }) => Reach {
                files: store_files(tls).map(Into::into).collect(),
                servers: vec![url.clone()],
                uses_machine_identity: false,
            },
        }
    }
}

impl TokenClient {
    /// While the endpoint is down, the last token is used for as long as it lasts.
    async fn token(&self) -> Result<Bearer, LoginError> {
        let shared = TOKENS.get_or(self, Arc::default);
        let Fetched { token, outage } = &mut *shared.lock().await;
        let is_due = token.as_ref().is_none_or(|token| token.renew_at <= Instant::now());
        if is_due && outage.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY_DELAY) {
            match self.fetch().await {
                Ok(fetched) => {
                    let text = token.insert(fetched).text.clone();
                    *outage = None;
                    return Ok(Bearer { text, is_reused: false });
                }
                Err(LoginError::Outage(cause)) => *outage = Some((Instant::now(), cause)),
                Err(refusal) => return Err(refusal),
            }
        }
        match (token, outage) {
            (Some(token), _) if token.usable_until > Instant::now() => {
                Ok(Bearer { text: token.text.clone(), is_reused: true })
            }
            (_, outage) => Err(LoginError::Outage(outage.clone().map(|(_, cause)| cause).unwrap_or_default())),
        }
    }

    fn form(&self) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(self.scope.iter().map(|scope| ("scope", scope)));
        form.extend_pairs(self.audience.iter().map(|audience| ("audience", audience)));
        form.finish()
    }

    /// The client is made for each request, which is rare, so that it has the current certificates.
    fn http_client(&self) -> Result<reqwest::Client, String> {
        let certificates = Certificates::load(&self.tls).map_err(|problem| problem.message)?;
        let tls = certificates.client_config(verification(&self.tls, &self.url))?;
        http::client(tls).timeout(TIMEOUT).build().map_err(http::root_cause)
    }

    async fn fetch(&self) -> Result<Token, LoginError> {
        let about = |text: String| format!("the token endpoint {}: {text}", self.url);
        let outage = |error| LoginError::Outage(about(http::root_cause(error)));
        let client = self.http_client().map_err(|reason| LoginError::Refused(about(reason)))?;
        let request = client.post(&self.url).basic_auth(&self.id, Some(&self.secret)).body(self.form());
        let request =
            request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json");
        let asked = Instant::now();
        let mut response = request.send().await.map_err(outage)?;
        let body = http::read_body(&mut response, MAX_RESPONSE_BYTES).await.map_err(outage)?;
        let body: Json = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let status = response.status();
        if let (StatusCode::OK, Some(text)) = (status, body["access_token"].as_str()) {
            let life = life(&body, text);
            let usable_until = asked + life.saturating_sub(LEAST_LIFE_LEFT);
            let renew_at = usable_until.min(asked + life.mul_f64(RENEW_AFTER));
            return Ok(Token { text: text.into(), renew_at, usable_until });
        }
        // The description of an error may quote the request, so only its code is shown.
        let answer = format!("it answers {status} {:.60}", body["error"].as_str().unwrap_or("and no token"));
        if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
            return Err(LoginError::Outage(about(answer)));
        }
        Err(LoginError::Refused(about(format!("{answer}. Check its URL, the client's id and secret, and the scope"))))
    }
}

/// Brokers go by the token's own expiry, so the shorter of that and `expires_in` counts.
fn life(answer: &Json, token: &str) -> Duration {
    let expires_in = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let lives = [expires_in.map(Duration::from_secs), life_of_jwt(token)];
    lives.into_iter().flatten().min().unwrap_or(DEFAULT_LIFE).min(MAX_LIFE)
}

fn life_of_jwt(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = Duration::from_secs(serde_json::from_slice::<Json>(&claims).ok()?["exp"].as_u64()?);
    Some(expiry.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}
