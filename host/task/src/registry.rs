//! The client for Schema Registry. It keeps a refusal of one schema apart from an outage.

use std::error::Error;
use std::time::Duration;

use ferrule_config::{RegistryConfig, RegistryServer};
use ferrule_data::converters::{RegistryRequest, RegistryResponse};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value as Json;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// Neither error says anything about a record, so neither makes it a bad record.
pub enum RegistryError {
    Outage(String),
    Misconfigured(String),
}

pub struct Registry {
    client: reqwest::Client,
    /// The server that answered last comes first.
    servers: Vec<RegistryServer>,
}

impl Registry {
    pub fn new(RegistryConfig { servers, tls }: RegistryConfig) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT)
            .tls_backend_preconfigured(tls)
            .build()?;
        Ok(Self { client, servers })
    }

    /// Tries each server once.
    pub async fn send(&mut self, request: &RegistryRequest) -> Result<RegistryResponse, RegistryError> {
        for _ in 1..self.servers.len() {
            match self.send_to_first(request).await {
                Err(RegistryError::Outage(_)) => self.servers.rotate_left(1),
                result => return result,
            }
        }
        self.send_to_first(request).await
    }

    async fn send_to_first(&self, request: &RegistryRequest) -> Result<RegistryResponse, RegistryError> {
        let RegistryServer { url, login } = &self.servers[0];
        let outage = |error: reqwest::Error| {
            let root_cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            RegistryError::Outage(format!("Schema Registry at {url}: {}", root_cause.unwrap_or(&error)))
        };
        let target = format!("{url}{}", request.path);
        let mut http = match request.body.clone() {
            Some(body) => self.client.post(target).header(CONTENT_TYPE, MEDIA_TYPE).body(body),
            None => self.client.get(target),
        };
        if let Some(login) = login {
            http = http.basic_auth(&login.username, Some(&login.password));
        }
        let mut response =
            http.header(ACCEPT, format!("{MEDIA_TYPE}, application/json")).send().await.map_err(outage)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(outage)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                let limit = format!("An answer may have {MAX_RESPONSE_BYTES} bytes");
                return Err(misconfigured(url, response.status(), &limit));
            }
        }
        interpret(url, response.status(), serde_json::from_slice(&body).unwrap_or_default())
    }
}

fn misconfigured(url: &str, status: StatusCode, remedy: &str) -> RegistryError {
    RegistryError::Misconfigured(format!("Schema Registry at {url} answers {status}. {remedy}"))
}

fn interpret(url: &str, status: StatusCode, body: Json) -> Result<RegistryResponse, RegistryError> {
    let message = format!("{:.1000}", body["message"].as_str().unwrap_or_default());
    match (status, body["error_code"].as_u64()) {
        (StatusCode::OK, _) if body["id"].is_number() || body["schema"].is_string() => Ok(RegistryResponse::Ok(body)),
        // These codes say that a subject, version or schema is missing, or that a schema is incompatible or invalid.
        // Any other 404 comes from a wrong URL.
        (_, Some(40401..=40403 | 409 | 40901 | 42201)) => Ok(RegistryResponse::Err(message)),
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Err(misconfigured(
            url,
            status,
            "Check the converter's basic.auth.credentials.source and basic.auth.user.info",
        )),
        _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
            Err(RegistryError::Outage(format!("Schema Registry at {url} answers {status} {message}")))
        }
        _ => Err(misconfigured(url, status, format!("Check schema.registry.url. {message}").trim_end())),
    }
}
