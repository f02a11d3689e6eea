//! The `http` import: requests to granted hosts.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Method};
use url::{Host as UrlHost, Url};

use super::io::{IoError, IoErrorKind, IoResult};
use super::view::View;
use super::{dns, tls};
use crate::bindings::host::http::{Host, Request, Response};
use crate::bindings::host::tcp::{TlsOptions, Verification};
use crate::grants::Grants;

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 10;

pub struct Http {
    guard: Arc<RequestGuard>,
    /// The client is built at the first request, because most plugins make none.
    client: Option<Client>,
}

impl Http {
    pub fn new(grants: Arc<Grants>) -> Self {
        let guard = RequestGuard { grants, port: AtomicU16::new(0), is_write: AtomicBool::new(false) };
        Self { guard: guard.into(), client: None }
    }
}

impl Host for View<'_, Http> {
    async fn send(&mut self, request: Request, timeout_ms: u32) -> IoResult<Response> {
        let Http { guard, client } = &mut *self.state;
        let client = match client {
            Some(client) => client,
            None => client.insert(build_client(guard).await?),
        };
        self.interruptible.run("HTTP", timeout_ms, send(client, guard, request)).await
    }
}

/// Checks each URL before it is followed, and each host name once it is resolved.
///
/// An instance makes one request at a time, so the guard can keep facts about the current request.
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
            let addresses = dns::resolve(&grants, name.as_str(), port).await?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

async fn build_client(guard: &Arc<RequestGuard>) -> IoResult<Client> {
    let tls = tls::client_config(TlsOptions { verification: Verification::Full, roots: None, identity: None }).await?;
    let redirect_guard = guard.clone();
    Client::builder()
        .no_proxy()
        .referer(false)
        .redirect(Policy::custom(move |attempt| redirect_guard.check_redirect(attempt)))
        .dns_resolver(guard.clone())
        .tls_backend_preconfigured(tls)
        .build()
        .map_err(to_io_error)
}

async fn send(client: &Client, guard: &RequestGuard, request: Request) -> IoResult<Response> {
    let url = Url::parse(&request.url).map_err(|error| IoError::other(format!("not a URL: {error}")))?;
    let method = request.method.parse().map_err(|_| IoError::other("not an HTTP method"))?;
    guard.check_url(&url)?;
    guard.is_write.store(!matches!(method, Method::GET | Method::HEAD), SeqCst);
    let mut builder = client.request(method, url).body(request.body);
    for (name, value) in request.headers {
        builder = builder.header(name, value);
    }
    read_response(builder.send().await.map_err(to_io_error)?).await
}

async fn read_response(mut response: reqwest::Response) -> IoResult<Response> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(to_io_error)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(IoError::other(format!("the response is over {MAX_BODY_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(Response { status: response.status().as_u16(), headers: headers.collect(), body })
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

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::imports::testing::{TIMEOUT_MS, grants, view};

    /// Starts a server that redirects every request.
    async fn redirect_to(location: String) -> SocketAddr {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = server.local_addr().unwrap();
        let response = format!("HTTP/1.1 302 Found\r\nlocation: {location}\r\nconnection: close\r\n\r\nmoved");
        tokio::spawn(async move {
            while let Ok((mut client, _)) = server.accept().await {
                let mut lines = BufReader::new(&mut client).lines();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                client.write_all(response.as_bytes()).await.unwrap();
            }
        });
        address
    }

    async fn request(granted: SocketAddr, method: &str, target: SocketAddr) -> IoResult<Response> {
        let url = format!("http://{target}/");
        let request = Request { method: method.into(), url, headers: Vec::new(), body: Vec::new() };
        view(Http::new(grants("sandbox.hosts", granted))).send(request, TIMEOUT_MS).await
    }

    #[tokio::test]
    async fn requests_and_redirects_stay_within_the_grants_and_limits() {
        let endless = redirect_to("/again".into()).await;
        let outward = redirect_to(format!("http://{endless}/")).await;
        assert_eq!(request(outward, "GET", endless).await.unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(request(outward, "GET", outward).await.unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(request(endless, "GET", endless).await.unwrap_err().message, "too many redirects");

        let not_followed = request(endless, "POST", endless).await.unwrap();
        assert_eq!(not_followed.status, 302);
        assert_eq!(not_followed.body, b"moved");
    }
}
