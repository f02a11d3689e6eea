use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

use reqwest::Method;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use url::{Host as UrlHost, Url};

use super::{IoError, IoErrorKind, IoResult, Waiting, tcp, tls};
use crate::Grants;
use crate::bindings::host::http::{Host, Request, Response};
use crate::bindings::host::tcp::{TlsOptions, Verification};
use crate::instance::State;

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 10;

/// One instance's connections.
#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::Client,
    gate: Arc<Gate>,
}

/// Checks every URL before it is followed, and every name once it is resolved.
struct Gate {
    grants: Arc<Grants>,
    /// Of the URL that passed last. An instance makes one request at a time, and a resolver is told no port.
    port: AtomicU16,
    /// Whether the request in hand is other than a GET or a HEAD.
    writes: AtomicBool,
}

impl Gate {
    fn admit(&self, url: &Url) -> IoResult<()> {
        let (Some(host), Some(port), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme()) else {
            return Err(IoError::new(IoErrorKind::Other, "not an http or https URL"));
        };
        self.grants.check_host(&host.to_string(), port).map_err(IoError::denied)?;
        self.port.store(port, SeqCst);
        match host {
            UrlHost::Domain(_) => Ok(()),
            UrlHost::Ipv4(ip) => self.grants.check_address((ip, port).into()),
            UrlHost::Ipv6(ip) => self.grants.check_address((ip, port).into()),
        }
        .map_err(IoError::denied)
    }
}

impl Resolve for Gate {
    fn resolve(&self, name: Name) -> Resolving {
        let (grants, port) = (self.grants.clone(), self.port.load(SeqCst));
        Box::pin(async move { Ok(Box::new(tcp::resolve(&grants, name.as_str(), port).await?.into_iter()) as Addrs) })
    }
}

impl HttpClient {
    async fn new(grants: Arc<Grants>) -> IoResult<Self> {
        let gate = Arc::new(Gate { grants, port: AtomicU16::new(0), writes: AtomicBool::new(false) });
        let redirects = gate.clone();
        let follow = Policy::custom(move |attempt| match redirects.admit(attempt.url()) {
            // The others make a write a GET, whose success the plugin would take for that of its write.
            _ if redirects.writes.load(SeqCst) && !matches!(attempt.status().as_u16(), 307 | 308) => attempt.stop(),
            Ok(()) if attempt.previous().len() > MAX_REDIRECTS => {
                attempt.error(IoError::new(IoErrorKind::Other, "too many redirects"))
            }
            Ok(()) => attempt.follow(),
            Err(refusal) => attempt.error(refusal),
        });
        let tls =
            tls::client_config(TlsOptions { verification: Verification::Full, roots: None, identity: None }).await?;
        let builder = reqwest::Client::builder().no_proxy().referer(false).redirect(follow).dns_resolver(gate.clone());
        Ok(Self { client: builder.tls_backend_preconfigured(tls).build().map_err(failure)?, gate })
    }

    async fn send(&self, Request { method, url, headers, body }: Request) -> IoResult<Response> {
        let url = Url::parse(&url).map_err(|error| IoError::new(IoErrorKind::Other, format!("not a URL: {error}")))?;
        let method = method.parse().map_err(|_| IoError::new(IoErrorKind::Other, "not an HTTP method"))?;
        self.gate.admit(&url)?;
        self.gate.writes.store(!matches!(method, Method::GET | Method::HEAD), SeqCst);
        let request = self.client.request(method, url).body(body);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.send().await.map_err(failure)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(IoError::new(IoErrorKind::Other, format!("the response is over {MAX_BODY_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        let headers = response.headers().iter();
        let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        Ok(Response { status: response.status().as_u16(), headers: headers.collect(), body })
    }
}

fn failure(error: reqwest::Error) -> IoError {
    let kind = if error.is_builder() { IoErrorKind::Other } else { IoErrorKind::Unavailable };
    // The rest of a URL may hold a secret.
    let host = error.url().and_then(Url::host_str).unwrap_or("HTTP").to_owned();
    let error = error.without_url();
    let causes: Vec<_> = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).collect();
    match causes.iter().find_map(|cause| cause.downcast_ref::<IoError>()) {
        Some(ours) => ours.clone(),
        None => IoError::new(kind, format!("{host}: {}", causes[causes.len() - 1])),
    }
}

impl Host for State {
    async fn send(&mut self, request: Request, timeout_ms: u32) -> IoResult<Response> {
        let client = match self.http.clone() {
            Some(client) => client,
            None => HttpClient::new(self.environment.grants.clone()).await?,
        };
        let patience = self.patience(timeout_ms, Waiting::Busy);
        patience.run("HTTP", self.http.insert(client).send(request)).await
    }
}
