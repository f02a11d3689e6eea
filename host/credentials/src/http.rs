//! What the worker's own HTTP clients have in common.

use std::error::Error;
use std::time::Duration;

use reqwest::{ClientBuilder, Response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The client talks only to the server that it is pointed at, since its requests carry logins.
pub fn client(tls: rustls::ClientConfig) -> ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tls_backend_preconfigured(tls)
}

/// The outer errors only say that a request failed, and quote its URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Returns `None` for a body that has more than `max_bytes`.
pub async fn read_body(response: &mut Response, max_bytes: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}
