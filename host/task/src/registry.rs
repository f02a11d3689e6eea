//! The client for a schema registry. It keeps a refusal of one schema apart from an outage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrule_config::{RegistryConfig, RegistryServer};
use ferrule_credentials::http::{self, read_body, root_cause};
use ferrule_credentials::{LoginError, Renewing, TokenSource, verification};
use ferrule_data::converters::registry::{Api, RegistryRequest, RegistryResponse, SchemaRegistry, apicurio, confluent};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value as Json, json};

use crate::error::{ConvertError, TaskError};
use crate::monitor::{Monitor, Wait};

const CONFLUENT_JSON: &str = "application/vnd.schemaregistry.v1+json";
const PLAIN_JSON: &str = "application/json";
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct RegistryClient {
    http: Renewing<reqwest::Client>,
    /// Among its servers, the one that answered last comes first.
    config: RegistryConfig,
    monitor: Arc<Monitor>,
    unregistered: Option<UnregisteredSchemas>,
}

/// A preview registers no schema. The first gets the id 0, and others get ids that no registry has reached.
#[derive(Default)]
struct UnregisteredSchemas(BTreeMap<i64, Json>);

impl UnregisteredSchemas {
    fn answer(&mut self, request: &RegistryRequest) -> Option<Json> {
        if request.registers {
            let id = if self.0.is_empty() { 0 } else { i64::from(i32::MAX) - self.0.len() as i64 };
            self.0.insert(id, serde_json::from_str(request.body.as_deref().unwrap_or_default()).unwrap_or_default());
            return Some(json!({ "id": id, "globalId": id, "contentId": id }));
        }
        let (_, from_id) = request.path.split_once("/ids/")?;
        // Both kinds of registry answer with what was sent to them.
        let sent = self.0.get(&from_id.split('/').find_map(|segment| segment.parse().ok())?)?;
        Some(if request.path.ends_with("/references") { json!([]) } else { sent.clone() })
    }
}

fn no_token(error: LoginError) -> ConvertError {
    match error {
        LoginError::Outage(cause) => ConvertError::Outage(format!("No token for Schema Registry: {cause}")),
        LoginError::Refused(reason) => TaskError::Fatal(format!("No token for Schema Registry: {reason}")).into(),
    }
}

fn misconfigured(url: &str, status: StatusCode, remedy: &str) -> ConvertError {
    TaskError::Fatal(format!("Schema Registry at {url} answers {status}. {remedy}")).into()
}

impl RegistryClient {
    pub fn new(registry: &SchemaRegistry, monitor: Arc<Monitor>, is_preview: bool) -> Result<Self, String> {
        let config = RegistryConfig::new(registry)?;
        // An HTTPS URL sorts after the plain ones.
        let safest_url = config.servers.iter().map(|server| server.url.as_str()).max().unwrap_or_default();
        let verification = verification(&config.tls, safest_url);
        let http = Renewing::new(&config.tls, move |certificates| {
            http::client(certificates.client_config(verification)?).timeout(TIMEOUT).build().map_err(root_cause)
        })?;
        Ok(Self { http, config, monitor, unregistered: is_preview.then(UnregisteredSchemas::default) })
    }

    /// Tries each server once. No error says anything about a record, so none makes it a bad record.
    pub async fn send(&mut self, request: &RegistryRequest) -> Result<RegistryResponse, ConvertError> {
        if let Some(answer) = self.unregistered.as_mut().and_then(|schemas| schemas.answer(request)) {
            return Ok(Ok(answer));
        }
        let monitor = self.monitor.clone();
        monitor.during(Wait::SchemaRegistry, self.send_to_any(request)).await
    }

    async fn send_to_any(&mut self, request: &RegistryRequest) -> Result<RegistryResponse, ConvertError> {
        for _ in 1..self.config.servers.len() {
            match self.send_to_first(request).await {
                Err(ConvertError::Outage(_)) => self.config.servers.rotate_left(1),
                result => return result,
            }
        }
        self.send_to_first(request).await
    }

    async fn send_to_first(&self, request: &RegistryRequest) -> Result<RegistryResponse, ConvertError> {
        let url = &self.config.servers[0].url;
        let outage = |error| ConvertError::Outage(format!("Schema Registry at {url}: {}", root_cause(error)));
        let mut response = self.prepare(request).await?.send().await.map_err(outage)?;
        // A token can be revoked before it expires.
        if response.status() == StatusCode::UNAUTHORIZED && self.config.token.as_ref().is_some_and(TokenSource::forget)
        {
            response = self.prepare(request).await?.send().await.map_err(outage)?;
        }
        let Some(body) = read_body(&mut response, MAX_RESPONSE_BYTES).await.map_err(outage)? else {
            return Err(misconfigured(
                url,
                response.status(),
                &format!("An answer may have {MAX_RESPONSE_BYTES} bytes"),
            ));
        };
        interpret(self.config.api, url, request, response.status(), serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn prepare(&self, request: &RegistryRequest) -> Result<RequestBuilder, ConvertError> {
        let RegistryConfig { api, servers, token, headers, .. } = &self.config;
        let RegistryServer { url, login } = &servers[0];
        let target = format!("{url}{}", request.path);
        let media_type = if *api == Api::Confluent { CONFLUENT_JSON } else { PLAIN_JSON };
        let mut http = match request.body.clone() {
            Some(body) => self.http.current().post(target).header(CONTENT_TYPE, media_type).body(body),
            None => self.http.current().get(target),
        };
        http = http.header(ACCEPT, format!("{CONFLUENT_JSON}, {PLAIN_JSON}, */*")).headers(headers.clone());
        for (name, value) in &request.headers {
            http = http.header(*name, value);
        }
        Ok(match (token, login) {
            (Some(source), _) => http.bearer_auth(source.token().await.map_err(no_token)?.text),
            (None, Some(login)) => http.basic_auth(&login.username, Some(&login.password)),
            (None, None) => http,
        })
    }
}

fn is_answer(api: Api, body: &Json) -> bool {
    match api {
        Api::Confluent => body["id"].is_number() || body["schema"].is_string(),
        // It answers with a schema as it is, which may be any JSON.
        Api::Apicurio => !body.is_null(),
    }
}

/// Whether the registry says that a subject, version or schema is missing, or that a schema is incompatible or
/// invalid. Any other 404 comes from a wrong URL.
fn is_refusal(api: Api, status: StatusCode, body: &Json) -> bool {
    match (api, status.as_u16(), body["name"].as_str()) {
        // Apicurio's copy of this API has codes of its own for these.
        (Api::Confluent, 409 | 422, _) if body["error_code"].as_u64().is_some_and(|code| code < 42202) => true,
        (Api::Confluent, ..) => matches!(body["error_code"].as_u64(), Some(40401..=40403)),
        (Api::Apicurio, 404, Some(exception)) => exception != "NotFoundException",
        (Api::Apicurio, 400 | 409 | 422, Some(_)) => true,
        (Api::Apicurio, ..) => false,
    }
}

fn interpret(
    api: Api,
    url: &str,
    request: &RegistryRequest,
    status: StatusCode,
    body: Json,
) -> Result<RegistryResponse, ConvertError> {
    let message = format!("{:.1000}", body["message"].as_str().unwrap_or_default());
    let (url_key, login_keys) = match api {
        Api::Confluent => (confluent::URL_KEY, "basic.auth.* or bearer.auth.*"),
        Api::Apicurio => (apicurio::URL_KEY, "apicurio.auth.*"),
    };
    let outage = || ConvertError::Outage(format!("Schema Registry at {url} answers {status} {message}"));
    match status {
        StatusCode::OK if is_answer(api, &body) => Ok(Ok(body)),
        // Apicurio may miss the artifact that it was asked to create, if another registration runs at the same time.
        StatusCode::NOT_FOUND if request.registers && body["name"] == "ArtifactNotFoundException" => Err(outage()),
        _ if is_refusal(api, status, &body) => Ok(Err(message)),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Err(misconfigured(url, status, &format!("Check the converter's {login_keys} settings")))
        }
        _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => Err(outage()),
        _ => Err(misconfigured(url, status, format!("Check {url_key}. {message}").trim_end())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_artifact_makes_a_bad_record_only_if_it_was_not_to_be_created() {
        let answer = |registers| {
            let request = RegistryRequest { registers, ..RegistryRequest::default() };
            let body = json!({ "name": "ArtifactNotFoundException", "message": "No artifact" });
            interpret(Api::Apicurio, "url", &request, StatusCode::NOT_FOUND, body)
        };
        assert!(matches!(answer(true), Err(ConvertError::Outage(_))));
        assert!(matches!(answer(false), Ok(Err(reason)) if reason == "No artifact"));
    }
}
