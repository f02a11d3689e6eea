//! Requests to the servers, with the login.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_http::{LOG_ANSWERS, check_url, is_retriable, retry_after};
use ferrule_sdk::aws::{self, AccessKey, Login};
use ferrule_sdk::http::{Request, Response};
use ferrule_sdk::prelude::*;
use ferrule_sdk::requests;
use ferrule_sdk::tcp::{TlsOptions, Verification};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::settings::{IDENTITY, ROOTS, URL};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MIN_TIMEOUT: Duration = Duration::from_secs(60);

/// What a server says about a request, or about one document in it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: Option<String>,
}

pub struct Client {
    /// The first is in use. It goes last when it fails.
    urls: Vec<String>,
    authorization: Option<String>,
    aws: Option<Login>,
    pub timeout: Duration,
    shows_answers: bool,
}

/// Makes a name one segment of a path, in which it is no pattern and no list.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let urls = Vec::from_iter(config.list(URL).iter().map(|url| url.trim_end_matches('/').to_owned()));
        urls.iter().try_for_each(|url| check_url(URL, url))?;
        if config.is("elastic.security.protocol", "ssl")
            && !urls.iter().all(|url| url.to_ascii_lowercase().starts_with("https"))
        {
            return Err(Problem::new(
                URL,
                format!("elastic.security.protocol asks for TLS, so {URL} must start with https://"),
            ));
        }
        let checks_name = config.given("elastic.https.ssl.endpoint.identification.algorithm").is_some();
        let verification = if checks_name { Verification::Full } else { Verification::Chain };
        requests::set_tls(TlsOptions { verification, roots: ROOTS.read(config)?, identity: IDENTITY.read(config)? });
        let text = |key| config.text(key).unwrap_or_default();
        let basic =
            |user| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", text("connection.password"))));
        let key =
            |id: &str| AccessKey { id: id.into(), secret: text("aws.secret_access_key").into(), session_token: None };
        let aws = |region: &str| Login {
            key: config.given("aws.access_key_id").map(key),
            profile: None,
            role: None,
            region: region.into(),
            service: "es".into(),
        };
        Ok(Self {
            urls,
            authorization: config.given("connection.username").map(basic),
            aws: config.given("aws.region").map(aws),
            timeout: config.duration("read.timeout.ms").max(MIN_TIMEOUT),
            shows_answers: config.is_on(LOG_ANSWERS),
        })
    }

    /// Returns the number by which `requests::take` gives the answer.
    pub fn start(&self, method: &str, path: &str, body: Vec<u8>) -> Result<u64> {
        let mut headers = vec![("content-type".into(), "application/json".into())];
        headers.extend(self.authorization.clone().map(|value| ("authorization".into(), value)));
        let mut request = Request { method: method.into(), url: format!("{}/{path}", self.urls[0]), headers, body };
        if let Some(login) = &self.aws {
            request.headers.push(("x-amz-content-sha256".into(), hex::encode(Sha256::digest(&request.body))));
            aws::sign(login, &mut request)?;
        }
        Ok(requests::start(request, None, self.timeout)?)
    }

    /// Waits for any request's answer.
    pub fn take(&mut self) -> Result<(u64, Response)> {
        let (number, outcome) =
            requests::take(2 * self.timeout).ok_or_else(|| Error::retriable("the server does not answer"))?;
        if !outcome.as_ref().is_ok_and(|response| response.status < 500) {
            self.urls.rotate_left(1);
        }
        Ok((number, outcome?))
    }

    /// Returns the answer if its status is a success or among the `expected`. No other request may be under way.
    pub fn ask(&mut self, method: &str, path: &str, body: &Json, expected: &[u16]) -> Result<(u16, Json)> {
        self.start(method, path, if body.is_null() { Vec::new() } else { body.to_string().into() })?;
        let (_, response) = self.take()?;
        if !(200..300).contains(&response.status) && !expected.contains(&response.status) {
            return Err(self.error(&format!("{method} /{path}"), &response));
        }
        Ok((response.status, serde_json::from_slice(&response.body).unwrap_or_default()))
    }

    pub fn error(&self, what: &str, response: &Response) -> Error {
        let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let refusal = Refusal::deserialize(&body["error"]).unwrap_or_default();
        let message = format!("{what} got {}", self.describe(response.status, &refusal));
        retry_after(response).into_iter().for_each(runtime::retry_after);
        match response.status {
            401 | 403 => Error::fatal(format!("{message}. Check the login and its privileges")),
            status if is_retriable(status) => Error::retriable(message),
            _ => Error::fatal(message),
        }
    }

    /// A reason names the field first, and then quotes the id and the value.
    pub fn describe(&self, status: u16, Refusal { kind, reason }: &Refusal) -> String {
        let reason = reason.as_deref().unwrap_or_default();
        let is_about_field =
            ["failed to parse field", "object mapping for", "mapper [", "mapping set to", "Limit of", "index ["];
        let shown = match reason.split(" in document with id").next() {
            _ if self.shows_answers => reason,
            Some(start) if is_about_field.iter().any(|words| start.contains(words)) && !start.contains(['\'', '"']) => {
                start
            }
            _ => &format!("{LOG_ANSWERS}=true shows its message"),
        };
        format!("{status} {kind:.100} ({shown:.400})")
    }
}
