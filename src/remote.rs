//! A client for the REST API of Kafka Connect or of Ferrule.

use std::error::Error;
use std::fmt;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use ferrule_credentials::Certificates;
use ferrule_credentials::tls::Verification;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Map, Value};

pub type Result<T> = std::result::Result<T, String>;

/// Connect gives up on a request of its own after 90 s.
const TIMEOUT: Duration = Duration::from_secs(100);
const MAX_ANSWER_BYTES: usize = 512 << 20;
const ATTEMPTS_WHILE_REBALANCING: u32 = 30;

#[derive(clap::Args)]
pub struct Address {
    /// A worker's REST API, with any USER:PASSWORD@ before the host.
    #[arg(long, env = "FERRULE_URL", hide_env_values = true, default_value = "http://127.0.0.1:8083")]
    url: String,
}

impl Address {
    pub async fn connect(&self) -> Result<Cluster> {
        Cluster::connect("--url", &self.url).await
    }
}

pub struct Cluster {
    client: reqwest::Client,
    /// With any login.
    url: Url,
    pub is_ferrule: bool,
    pub kafka: Value,
}

pub struct Connector {
    pub name: String,
    pub config: Map<String, Value>,
    pub is_sink: bool,
    pub state: String,
    /// Of its plugin.
    pub version: Option<String>,
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

/// Runs a command to its end, and prints its error.
pub fn run_command(command: impl Future<Output = Result<impl Termination>>) -> ExitCode {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| error.to_string());
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(command);
        runtime.shutdown_background();
        outcome
    });
    outcome.inspect_err(|reason| eprintln!("error: {reason}")).map_or(ExitCode::FAILURE, Termination::report)
}

pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

impl Cluster {
    pub async fn connect(flag: &str, url: &str) -> Result<Self> {
        let url = Url::parse(&if url.contains("://") { url.trim().into() } else { format!("http://{}", url.trim()) });
        let url = url
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .ok_or_else(|| format!("{flag} must be a URL such as http://connect:8083"))?;
        let tls = Certificates::default().client_config(Verification::Full)?;
        let builder =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
        let client =
            builder.timeout(TIMEOUT).tls_backend_preconfigured(tls).build().map_err(|error| error.to_string())?;
        let mut cluster = Self { client, url, is_ferrule: false, kafka: Value::Null };
        let mut root = cluster.get("/").await?;
        if root["version"].is_null() {
            return Err(format!("{cluster} is not Connect's REST API. Check {flag}"));
        }
        cluster.is_ferrule = root["commit"].as_str().is_some_and(|commit| commit.starts_with("ferrule-"));
        cluster.kafka = root["kafka_cluster_id"].take();
        Ok(cluster)
    }

    async fn exchange(
        &self,
        method: &Method,
        path: &str,
        body: &Value,
    ) -> std::result::Result<(StatusCode, Vec<u8>), Box<dyn Error>> {
        let request = self.client.request(method.clone(), format!("{}{path}", self.url.as_str().trim_end_matches('/')));
        let request = if body.is_null() {
            request
        } else {
            request.header("Content-Type", "application/json").body(body.to_string())
        };
        let (mut response, mut bytes) = (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            bytes.extend(chunk);
            if bytes.len() > MAX_ANSWER_BYTES {
                return Err(format!("its answer has over {MAX_ANSWER_BYTES} bytes").into());
            }
        }
        Ok((response.status(), bytes))
    }

    /// A null body is no body. The inner error is that of a 404.
    async fn request(&self, method: Method, path: &str, body: Value) -> Result<Result<Value>> {
        let mut attempts = 1;
        loop {
            let (status, bytes) = self.exchange(&method, path, &body).await.map_err(|error| {
                let cause = std::iter::successors(Some(&*error), |&error| error.source()).last();
                format!("{self} cannot be reached: {}", cause.unwrap_or(&*error))
            })?;
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            let message = answer["message"].as_str().or(status.canonical_reason()).unwrap_or_default();
            match status.as_u16() {
                200..300 => return Ok(Ok(answer)),
                404 => return Ok(Err(message.into())),
                409 | 500 if message.contains("rebalance") && attempts < ATTEMPTS_WHILE_REBALANCING => attempts += 1,
                401 => return Err(format!("{self} asks for a login. Give a valid USER:PASSWORD@ before the host")),
                code => return Err(format!("{message} ({code} from {self})")),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn ask(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.request(method, path, body).await?
    }

    /// `None` for 404.
    pub async fn try_send(&self, method: Method, path: &str, body: Value) -> Result<Option<Value>> {
        Ok(self.request(method, path, body).await?.ok())
    }

    /// For routes that an older Connect may lack.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let answer = self.try_send(method, path, body).await?;
        answer.ok_or_else(|| {
            format!("{self} has no {path}. Offsets can be read from Kafka Connect 3.5, and set from 3.7")
        })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, Value::Null).await
    }

    pub async fn connector(&self, name: &str) -> Result<Option<Connector>> {
        let path = format!("/connectors/{}", escaped(name));
        let Some(Value::Object(config)) = self.try_send(Method::GET, &format!("{path}/config"), Value::Null).await?
        else {
            return Ok(None);
        };
        let status = self.get(&format!("{path}/status")).await?;
        let mut version = status["connector"]["version"].clone();
        // A status has it only from Connect 4.1.
        if version.is_null() {
            let plugins = self.get("/connector-plugins").await?;
            let plugin = plugins
                .as_array()
                .into_iter()
                .flatten()
                .find(|plugin| plugin.get("class") == config.get("connector.class"));
            version = plugin.map_or(Value::Null, |plugin| plugin["version"].clone());
        }
        let (state, version) =
            (status["connector"]["state"].as_str().unwrap_or_default().into(), version.as_str().map(Into::into));
        Ok(Some(Connector {
            name: name.into(),
            config,
            is_sink: status["type"] == "sink",
            state,
            version: version.filter(|_| !self.is_ferrule),
        }))
    }
}
