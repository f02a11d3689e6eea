//! HTTP and HTTPS to hosts that the connector's config grants.

use std::time::Duration;

use super::backend;
use super::types::{IoResult, millis};

#[derive(Clone, Default)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// Any status is a response, not an error. In a native test, `testing::serve_http` answers.
pub fn send(request: Request, timeout: Duration) -> IoResult<Response> {
    Ok(backend::send(&request.into(), millis(timeout))?.into())
}
