//! HTTP requests that go on while the plugin does other work, also between its calls. They follow no redirect.

use std::time::Duration;

use super::backend;
use super::http::{Request, Response};
use super::scratch::ScratchFile;
use super::tcp::TlsOptions;
use super::types::{IoResult, millis};

/// Pieces of a scratch file, each as its position and length. They must not change until the request has ended.
pub struct StoredBody<'a> {
    pub file: &'a ScratchFile,
    pub pieces: Vec<(u64, u32)>,
}

/// Sets the certificates of later requests. Without this, the system's roots are trusted.
pub fn set_tls(options: TlsOptions) {
    backend::requests::set_tls(&options.into());
}

/// Returns the request's number. `stored` is sent in place of its own body. At most 64 requests may be untaken.
pub fn start(request: Request, stored: Option<StoredBody<'_>>, timeout: Duration) -> IoResult<u64> {
    backend::start_request(request, stored, millis(timeout))
}

/// Gives the number and the outcome of a request that has ended, unless the time passes first or there is none.
pub fn take(timeout: Duration) -> Option<(u64, IoResult<Response>)> {
    let (number, outcome) = backend::requests::take(millis(timeout))?;
    Some((number, outcome.map(Into::into).map_err(Into::into)))
}

/// The server may still carry the request out.
pub fn cancel(number: u64) {
    backend::requests::cancel(number);
}
