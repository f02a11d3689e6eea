//! The client for Schema Registry. It tells what the registry says about a schema from its not answering.

use std::error::Error;
use std::time::Duration;

use ferrule_credentials::tls::Verification;
use ferrule_credentials::{Certificates, Login, checks_host_name};
use ferrule_data::converters::{Answer, Question};
use ferrule_model::config::{Settings, split_list, trim, with_prefix};
use percent_encoding::percent_decode_str;
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value as Json;
use url::Url;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub struct Registry {
    client: reqwest::Client,
    /// Without credentials, which are beside them. The first is the one that answered last.
    servers: Vec<(String, Option<Login>)>,
}

/// Neither says anything about a record.
pub enum Unanswered {
    Outage(String),
    Misconfigured(String),
}

impl Registry {
    /// Takes a converter's options. Reads their key stores.
    pub fn new(options: &Settings) -> Result<Self, String> {
        let mut settings = options.clone();
        settings.extend(with_prefix(options, "schema.registry."));
        let get = |key: &str| settings.get(key).map(|value| trim(value)).filter(|value| !value.is_empty());
        let server = |text: &str| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let mut url = url.ok_or("schema.registry.url must be URLs, such as http://host:8081")?;
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let login = match get("basic.auth.credentials.source").unwrap_or("URL") {
                "URL" => url
                    .password()
                    .map(|password| Login { username: decoded(url.username()), password: decoded(password) }),
                "USER_INFO" => {
                    let info = get("basic.auth.user.info").and_then(|info| info.split_once(':'));
                    let (username, password) = info.ok_or("basic.auth.user.info must be user:password")?;
                    Some(Login { username: username.into(), password: password.into() })
                }
                "SASL_INHERIT" => {
                    let login = get("sasl.jaas.config").ok_or("set it on the converter").and_then(str::parse);
                    Some(login.map_err(|why| format!("sasl.jaas.config: {why}"))?)
                }
                _ => return Err("basic.auth.credentials.source must be URL, USER_INFO or SASL_INHERIT".into()),
            };
            let _ = (url.set_username(""), url.set_password(None));
            Ok((url.as_str().trim_end_matches('/').to_owned(), login))
        };
        let servers: Vec<_> = split_list(get("url").unwrap_or_default()).map(server).collect::<Result<_, String>>()?;
        let verification = match checks_host_name(&settings) {
            // No certificate will come, and the system's roots take a while to read.
            _ if servers.iter().all(|(url, _)| url.starts_with("http:")) => Verification::Nothing,
            true => Verification::Full,
            false => Verification::Chain,
        };
        let tls = Certificates::load(&settings).map_err(|problem| problem.message)?.client_config(verification)?;
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).tls_backend_preconfigured(tls).build();
        Ok(Self { client: client.map_err(|error| error.to_string())?, servers })
    }

    /// Tries each server once.
    pub async fn ask(&mut self, question: &Question) -> Result<Answer, Unanswered> {
        for _ in 1..self.servers.len() {
            match self.ask_first(question).await {
                Err(Unanswered::Outage(_)) => self.servers.rotate_left(1),
                settled => return settled,
            }
        }
        self.ask_first(question).await
    }

    async fn ask_first(&self, question: &Question) -> Result<Answer, Unanswered> {
        let (url, login) = &self.servers[0];
        let outage = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            Unanswered::Outage(format!("Schema Registry at {url}: {}", cause.unwrap_or(&error)))
        };
        let request = match (format!("{url}{}", question.path), question.body.clone()) {
            (url, Some(body)) => self.client.post(url).header(CONTENT_TYPE, MEDIA_TYPE).body(body),
            (url, None) => self.client.get(url),
        };
        let request =
            login.iter().fold(request, |request, login| request.basic_auth(&login.username, Some(&login.password)));
        let mut response =
            request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json")).send().await.map_err(outage)?;
        let (status, mut body) = (response.status(), Vec::new());
        let misconfigured =
            |what: &str| Err(Unanswered::Misconfigured(format!("Schema Registry at {url} answers {status}. {what}")));
        while let Some(chunk) = response.chunk().await.map_err(outage)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return misconfigured(&format!("An answer may have {MAX_ANSWER_BYTES} bytes"));
            }
        }
        let body: Json = serde_json::from_slice(&body).unwrap_or_default();
        let message = format!("{:.1000}", body["message"].as_str().unwrap_or_default());
        match (status, body["error_code"].as_u64()) {
            (StatusCode::OK, _) if body["id"].is_number() || body["schema"].is_string() => Ok(Ok(body)),
            // A missing subject, version or schema; an incompatible schema; an invalid one. Any other 404 is a wrong URL.
            (_, Some(40401..=40403 | 409 | 40901 | 42201)) => Ok(Err(message)),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                misconfigured("Check the converter's basic.auth.credentials.source and basic.auth.user.info")
            }
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(Unanswered::Outage(format!("Schema Registry at {url} answers {status} {message}")))
            }
            _ => misconfigured(format!("Check schema.registry.url. {message}").trim_end()),
        }
    }
}
