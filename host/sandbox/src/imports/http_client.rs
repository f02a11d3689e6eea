//! The HTTP client behind the `http` and `requests` imports, which reaches only granted hosts.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Method, RequestBuilder};
use url::{Host as UrlHost, Url};

use super::io::{IoError, IoErrorKind, IoResult};
use super::{addresses, tls};
use crate::bindings::host::http::{Request, Response};
use crate::bindings::host::tcp::{TlsOptions, Verification};
use crate::grants::Grants;

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 10;

pub fn parse_url(url: &str) -> IoResult<Url> {
    Url::parse(url).map_err(|error| IoError::other(format!("not a URL: {error}")))
}

pub struct GuardedClient {
    guard: Arc<RequestGuard>,
    client: Client,
}

impl GuardedClient {
    pub async fn new(grants: Arc<Grants>, follows_redirects: bool, options: Option<TlsOptions>) -> IoResult<Self> {
        let guard = Arc::new(RequestGuard { grants, port: AtomicU16::new(0), is_write: AtomicBool::new(false) });
        let options = options.unwrap_or(TlsOptions { verification: Verification::Full, roots: None, identity: None });
        let redirect_guard = guard.clone();
        let redirects = Policy::custom(move |attempt| redirect_guard.check_redirect(attempt));
        let client = Client::builder()
            .no_proxy()
            .referer(false)
            .redirect(if follows_redirects { redirects } else { Policy::none() })
            .dns_resolver(guard.clone())
            .tls_backend_preconfigured(tls::client_config(options).await?)
            .build();
        Ok(Self { guard, client: client.map_err(to_io_error)? })
    }

    /// Fails unless the request's host is granted.
    pub fn prepare(&self, request: Request) -> IoResult<RequestBuilder> {
        let url = parse_url(&request.url)?;
        let method = request.method.parse().map_err(|_| IoError::other("not an HTTP method"))?;
        self.guard.check_url(&url)?;
        self.guard.is_write.store(!matches!(method, Method::GET | Method::HEAD), SeqCst);
        let mut builder = self.client.request(method, url).body(request.body);
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }
        Ok(builder)
    }
}

/// `reserve` gets the size of each piece of the response's body, and may refuse it.
pub async fn send(request: RequestBuilder, mut reserve: impl FnMut(usize) -> IoResult<()>) -> IoResult<Response> {
    let mut response = request.send().await.map_err(to_io_error)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(to_io_error)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(IoError::other(format!("the response is over {MAX_BODY_BYTES} bytes")));
        }
        reserve(chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(Response { status: response.status().as_u16(), headers: headers.collect(), body })
}

/// Checks each URL before it is followed, and each host name once it is resolved.
///
/// A client that follows redirects makes one request at a time, and any other has one port. So the guard can keep facts
/// about the current request.
struct RequestGuard {
    grants: Arc<Grants>,
    /// reqwest does not tell its resolver the port, so this keeps that of the last URL that passed.
    port: AtomicU16,
    /// This is true unless the method is GET or HEAD.
    is_write: AtomicBool,
}

impl RequestGuard {
    fn check_url(&self, url: &Url) -> IoResult<()> {
        let (Some(host), Some(port), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme()) else {
            return Err(IoError::other("not an http or https URL"));
        };
        self.grants.check_host(&host.to_string(), port).map_err(IoError::denied)?;
        self.port.store(port, SeqCst);
        let address = match host {
            // The resolver checks the addresses of a name.
            UrlHost::Domain(_) => return Ok(()),
            UrlHost::Ipv4(ip) => (ip, port).into(),
            UrlHost::Ipv6(ip) => (ip, port).into(),
        };
        self.grants.policy.check_address(address).map_err(IoError::denied)
    }

    fn check_redirect(&self, attempt: Attempt<'_>) -> Action {
        // Other redirects turn a write into a GET, and the plugin would take its success for that of the write.
        if self.is_write.load(SeqCst) && !matches!(attempt.status().as_u16(), 307 | 308) {
            return attempt.stop();
        }
        match self.check_url(attempt.url()) {
            Err(refusal) => attempt.error(refusal),
            Ok(()) if attempt.previous().len() > MAX_REDIRECTS => attempt.error(IoError::other("too many redirects")),
            Ok(()) => attempt.follow(),
        }
    }
}

impl Resolve for RequestGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let grants = self.grants.clone();
        let port = self.port.load(SeqCst);
        Box::pin(async move {
            let addresses = addresses::resolve(&grants, name.as_str(), port).await?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn to_io_error(error: reqwest::Error) -> IoError {
    let kind = if error.is_builder() { IoErrorKind::Other } else { IoErrorKind::Unavailable };
    // The message names only the host, because the rest of a URL may hold a secret.
    let host = error.url().and_then(Url::host_str).unwrap_or("HTTP").to_owned();
    let error = error.without_url();
    let causes: Vec<_> = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).collect();
    match causes.iter().find_map(|cause| cause.downcast_ref::<IoError>()) {
        Some(from_guard) => from_guard.clone(),
        None => IoError::new(kind, format!("{host}: {}", causes[causes.len() - 1])),
    }
}
