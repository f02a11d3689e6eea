//! A client for the REST API of Kafka Connect or of Ferrule.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use ferrule_credentials::Certificates;
use ferrule_credentials::tls::Verification;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Map, Value};

use crate::command::Result;

/// Connect gives up on a request of its own after 90 s.
const TIMEOUT: Duration = Duration::from_secs(100);
const MAX_RESPONSE_BYTES: usize = 512 << 20;
const ATTEMPTS_WHILE_REBALANCING: u32 = 30;

#[derive(clap::Args)]
pub struct Address {
    /// A worker's REST API, with any USER:PASSWORD@ before the host.
    #[arg(long, env = "FERRULE_URL", hide_env_values = true, default_value = "http://127.0.0.1:8083")]
    url: String,
}

impl Address {
    pub async fn connect(&self) -> Result<RestClient> {
        RestClient::connect("--url", &self.url).await
    }
}

/// It displays as its URL, without the login.
pub struct RestClient {
    http: reqwest::Client,
    url: Url,
    pub is_ferrule: bool,
    pub kafka_cluster_id: Value,
}

pub struct Connector {
    pub name: String,
    pub config: Map<String, Value>,
    pub is_sink: bool,
    pub state: String,
    /// The version of the Java plugin. It is `None` on Ferrule.
    pub java_version: Option<String>,
}

enum Response {
    Success(Value),
    NotFound(String),
}

impl Response {
    fn into_result(self) -> Result<Value> {
        match self {
            Self::Success(json) => Ok(json),
            Self::NotFound(message) => Err(message),
        }
    }
}

fn as_body(json: &Value) -> Option<String> {
    (!json.is_null()).then(|| json.to_string())
}

impl fmt::Display for RestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// The items of a JSON array. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl RestClient {
    /// `flag` is the option that gave the URL, which errors name.
    pub async fn connect(flag: &str, url: &str) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.trim().into() } else { format!("http://{}", url.trim()) };
        let url = Url::parse(&with_scheme)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .ok_or_else(|| format!("{flag} must be a URL such as http://connect:8083"))?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(TIMEOUT)
            .tls_backend_preconfigured(Certificates::default().client_config(Verification::Full)?)
            .build()
            .map_err(|error| error.to_string())?;
        let mut client = Self { http, url, is_ferrule: false, kafka_cluster_id: Value::Null };
        let mut root = client.get("/").await?;
        if root["version"].is_null() {
            return Err(format!("{client} is not Connect's REST API. Check {flag}"));
        }
        client.is_ferrule = root["commit"].as_str().is_some_and(|commit| commit.starts_with("ferrule-"));
        client.kafka_cluster_id = root["kafka_cluster_id"].take();
        Ok(client)
    }

    async fn send_once(
        &self,
        method: &Method,
        path: &str,
        body: Option<&str>,
    ) -> Result<(StatusCode, Vec<u8>), Box<dyn Error>> {
        let url = format!("{}{path}", self.url.as_str().trim_end_matches('/'));
        let mut request = self.http.request(method.clone(), url);
        if let Some(body) = body {
            request = request.header("Content-Type", "application/json").body(body.to_owned());
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            bytes.extend(chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(format!("its answer has over {MAX_RESPONSE_BYTES} bytes").into());
            }
        }
        Ok((response.status(), bytes))
    }

    /// Retries during a rebalance.
    async fn send_with_retries(&self, method: Method, path: &str, body: Option<String>) -> Result<Response> {
        let mut attempts = 1;
        loop {
            let (status, bytes) = self.send_once(&method, path, body.as_deref()).await.map_err(|error| {
                let cause = std::iter::successors(Some(&*error), |&error| error.source()).last();
                format!("{self} cannot be reached: {}", cause.unwrap_or(&*error))
            })?;
            let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let message = json["message"].as_str().or(status.canonical_reason()).unwrap_or_default();
            match status.as_u16() {
                200..300 => return Ok(Response::Success(json)),
                404 => return Ok(Response::NotFound(message.into())),
                409 | 500 if message.contains("rebalance") && attempts < ATTEMPTS_WHILE_REBALANCING => attempts += 1,
                401 => return Err(format!("{self} asks for a login. Give a valid USER:PASSWORD@ before the host")),
                code => return Err(format!("{message} ({code} from {self})")),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// A null `body` sends no body. A 404 is an error with the server's own message.
    pub async fn request(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.send_with_retries(method, path, as_body(&body)).await?.into_result()
    }

    /// Works like `request`, with a body that is JSON already.
    pub async fn request_text(&self, method: Method, path: &str, body: String) -> Result<Value> {
        self.send_with_retries(method, path, Some(body)).await?.into_result()
    }

    /// A 404 is `None`.
    pub async fn try_send(&self, method: Method, path: &str, body: Value) -> Result<Option<Value>> {
        match self.send_with_retries(method, path, as_body(&body)).await? {
            Response::Success(json) => Ok(Some(json)),
            Response::NotFound(_) => Ok(None),
        }
    }

    /// A 404 is taken to mean that this version of Connect lacks the route.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let json = self.try_send(method, path, body).await?;
        json.ok_or_else(|| {
            format!("{self} has no {path}. Offsets can be read from Kafka Connect 3.5, and set from 3.7")
        })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, Value::Null).await
    }

    pub async fn connector(&self, name: &str) -> Result<Option<Connector>> {
        let path = format!("/connectors/{}", escaped(name));
        let config = self.try_send(Method::GET, &format!("{path}/config"), Value::Null).await?;
        let Some(Value::Object(config)) = config else { return Ok(None) };
        let status = self.get(&format!("{path}/status")).await?;
        let mut version = status["connector"]["version"].clone();
        // A status has the version only from Connect 4.1.
        if version.is_null() {
            let plugins = self.get("/connector-plugins").await?;
            let plugin = items(&plugins).iter().find(|plugin| plugin.get("class") == config.get("connector.class"));
            version = plugin.map_or(Value::Null, |plugin| plugin["version"].clone());
        }
        Ok(Some(Connector {
            name: name.into(),
            config,
            is_sink: status["type"] == "sink",
            state: status["connector"]["state"].as_str().unwrap_or_default().into(),
            java_version: version.as_str().filter(|_| !self.is_ferrule).map(Into::into),
        }))
    }
}
