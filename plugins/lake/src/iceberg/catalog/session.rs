//! The logins to a REST catalog: a token, OAuth's client credentials, a password, and AWS's signatures.

use std::cell::RefCell;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_http::{is_retriable, status_and_message};
use ferrule_sdk::aws;
use ferrule_sdk::http::{self, Request, Response};
use ferrule_sdk::prelude::*;
use sha2::{Digest, Sha256};

use crate::iceberg::Properties;
use crate::iceberg::storage::{aws_login, region};
use crate::io::escaped;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Session {
    pub properties: Properties,
    /// The token that the credential has bought, with the time at which to buy another.
    token: RefCell<Option<(String, Duration)>>,
}

impl Session {
    pub fn new(properties: Properties) -> Self {
        Self { properties, token: RefCell::default() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn uri(&self) -> &str {
        self.get("uri").unwrap_or_default().trim_end_matches('/')
    }

    fn is_type(&self, kind: &str) -> bool {
        self.get("rest.auth.type").is_some_and(|own| own.eq_ignore_ascii_case(kind))
    }

    pub fn refusal(&self, action: &str, response: &Response) -> Error {
        let secrets = ["credential", "token", "rest.auth.basic.password"].iter().filter_map(|name| self.get(name));
        let secrets = Vec::from_iter(
            secrets
                .filter_map(|secret| secret.rsplit(':').next())
                .filter(|secret| !secret.is_empty())
                .map(String::from),
        );
        let message = format!("the catalog answers {} when asked to {action}", status_and_message(response, &secrets));
        match response.status {
            status if is_retriable(status) => Error::retriable(message),
            401 | 403 => Error::bad_config(format!("{message}. Check the login under iceberg.catalog, and its rights")),
            _ => Error::fatal(message),
        }
    }

    fn buy_token(&self, credential: &str) -> Result<(String, Duration)> {
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let parameters = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", self.get("scope").or(Some("catalog"))),
            ("audience", self.get("audience")),
            ("resource", self.get("resource")),
        ];
        let form = Vec::from_iter(
            parameters.iter().filter_map(|(name, value)| Some(format!("{name}={}", escaped((*value)?)))),
        );
        let mut headers = self.own_headers();
        headers.push(("content-type".into(), "application/x-www-form-urlencoded".into()));
        let url = self.get("oauth2-server-uri").map_or_else(|| format!("{}/v1/oauth/tokens", self.uri()), Into::into);
        let response =
            http::send(Request { method: "POST".into(), url, headers, body: form.join("&").into() }, TIMEOUT)?;
        let answer: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = answer["access_token"]
            .as_str()
            .ok_or_else(|| self.refusal("give a token for iceberg.catalog.credential", &response))?;
        let lifetime = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        Ok((token.into(), runtime::monotonic() + lifetime * 4 / 5))
    }

    /// Returns whether there was a token, so that another may help.
    pub fn forget_token(&self) -> bool {
        self.token.take().is_some()
    }

    fn authorization(&self) -> Result<Option<String>> {
        if self.is_type("basic") {
            let [user, password] =
                ["username", "password"].map(|part| self.get(&format!("rest.auth.basic.{part}")).unwrap_or_default());
            return Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))));
        }
        let Some(credential) = self.get("credential") else {
            return Ok(self.get("token").map(|token| format!("Bearer {token}")));
        };
        let kept = self.token.take().filter(|(_, renew_at)| runtime::monotonic() < *renew_at);
        let token = kept.map_or_else(|| self.buy_token(credential), Ok)?;
        Ok(Some(format!("Bearer {}", self.token.borrow_mut().insert(token).0)))
    }

    fn own_headers(&self) -> Vec<(String, String)> {
        let header =
            |(key, value): (&String, &String)| Some((key.strip_prefix("header.")?.to_ascii_lowercase(), value.clone()));
        self.properties.iter().filter_map(header).collect()
    }

    /// Makes a request that is logged in. A null body is none.
    pub fn request(&self, method: &str, url: String, body: &Json) -> Result<Request> {
        const DELEGATION: &str = "x-iceberg-access-delegation";
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        let mut request = Request { method: method.into(), url, headers: self.own_headers(), body };
        request.headers.push(("content-type".into(), "application/json".into()));
        if self.get("s3.access-key-id").is_none() && request.headers.iter().all(|(name, _)| name != DELEGATION) {
            request.headers.push((DELEGATION.into(), "vended-credentials,remote-signing".into()));
        }
        let is_signed = self.is_type("sigv4")
            || self.get("rest.sigv4-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        let name = if is_signed { "original-authorization" } else { "authorization" };
        request.headers.extend(self.authorization()?.map(|value| (name.into(), value)));
        if is_signed {
            let get = |name: &str| self.get(name);
            let no_region = || Error::bad_config("to sign requests, set iceberg.catalog.rest.signing-region");
            let region = get("rest.signing-region").or_else(|| region(get)).ok_or_else(no_region)?;
            request.headers.push(("x-amz-content-sha256".into(), hex::encode(Sha256::digest(&request.body))));
            aws::sign(
                &aws_login(get, "rest", get("rest.signing-name").unwrap_or("execute-api"), region),
                &mut request,
            )?;
        }
        Ok(request)
    }

    /// Sends a request that other work need not overlap with, and returns its answer.
    pub fn ask(&self, action: &str, method: &str, url: &str, body: &Json) -> Result<Json> {
        let mut response = http::send(self.request(method, url.into(), body)?, TIMEOUT)?;
        if matches!(response.status, 401 | 419) && self.forget_token() {
            response = http::send(self.request(method, url.into(), body)?, TIMEOUT)?;
        }
        serde_json::from_slice(&response.body)
            .ok()
            .filter(|_| response.status == 200)
            .ok_or_else(|| self.refusal(action, &response))
    }
}
