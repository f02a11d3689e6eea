//! Who may do what: basic auth with two roles, and pages of other origins.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_config::{Access, Caller, RestConfig, User};
use ferrule_control::{SIGNATURE_HEADER, Services};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::{ApiError, Result};
use crate::extract::{Scheme, WorkerState};
use crate::headers::allowed_methods;
use crate::peers::check_signature;
use crate::routes::is_probe;

fn log_in(users: &[User], headers: &HeaderMap) -> Option<Caller> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let given = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    // Digests are compared, and all of them, so that the time taken shows neither a password's length nor which users
    // there are.
    let given = Sha256::digest(given);
    let mut caller = None;
    for user in users {
        if Sha256::digest(format!("{}:{}", user.name, user.password)).ct_eq(&given).into() {
            caller = Some(Caller { access: user.access, user: Some(user.name.clone()) });
        }
    }
    caller
}

/// A plan stores nothing, and its handler lends a read-only user no secret and no connection.
fn only_reads(request: &Request) -> bool {
    request.method().is_safe() || request.uri().path() == "/ferrule/v1/plan"
}

/// A service mesh passes on other machines' requests from another address on loopback, such as 127.0.0.6.
fn is_from_this_machine(request: &Request) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_canonical());
    peer.is_some_and(|peer| peer == Ipv4Addr::LOCALHOST || peer == Ipv6Addr::LOCALHOST)
}

/// Gives the request its `Caller` as an extension.
pub async fn authorise(State(worker): WorkerState, mut request: Request, next: Next) -> Response {
    if request.headers().contains_key(SIGNATURE_HEADER) {
        return match check_signature(&*worker.control, request).await {
            Ok(request) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        };
    }
    if is_probe(request.uri().path()) {
        return next.run(request).await;
    }
    let RestConfig { users, is_local_only, .. } = &worker.services.config.rest;
    if *is_local_only && !is_from_this_machine(&request) {
        return ApiError::new(StatusCode::FORBIDDEN, RestConfig::HOW_TO_OPEN).into_response();
    }
    let caller = if users.is_empty() {
        Some(Caller { access: Access::Admin, user: None })
    } else {
        log_in(users, request.headers())
    };
    match caller {
        None => {
            let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Ferrule\", charset=\"UTF-8\"")];
            (challenge, ApiError::new(StatusCode::UNAUTHORIZED, "Log in with a user's name and password"))
                .into_response()
        }
        Some(Caller { access: Access::ReadOnly, .. }) if !only_reads(&request) => {
            ApiError::new(StatusCode::FORBIDDEN, "This user may only read").into_response()
        }
        Some(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
    }
}

/// Guards against DNS rebinding, in which a page's owner points its own name at this address to read the responses.
/// Such a page has neither our certificate nor a user's password, so the name matters only where neither is needed.
pub async fn check_host(State(worker): WorkerState, request: Request, next: Next) -> Result<Response> {
    let is_https = request.extensions().get::<Scheme>().is_some_and(|scheme| scheme.0 == "https");
    // A signature is checked next, and another worker passes on the name that its own client used.
    let is_protected =
        is_https || !worker.services.config.rest.users.is_empty() || request.headers().contains_key(SIGNATURE_HEADER);
    // Such a request gets no data, or is told why it is refused.
    let shows_nothing =
        is_probe(request.uri().path()) || worker.services.config.rest.is_local_only && !is_from_this_machine(&request);
    let mut hosts = request.headers().get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    if let Some(host) = hosts.find(|host| !is_protected && !shows_nothing && !is_own_name(&worker.services, host)) {
        let message = format!(
            "This worker does not answer to the name {host:.300}. If it should, add the name to rest.allowed.hosts"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    Ok(next.run(request).await)
}

/// Guards against cross-site requests. Any web page can make a browser send a plain POST to a port on loopback,
/// but the browser says whose page it was.
pub async fn check_origin(State(worker): WorkerState, request: Request, next: Next) -> Result<Response> {
    if !request.method().is_safe() && is_foreign(&worker.services.config.rest, &request) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "A web page on another origin cannot change anything"));
    }
    Ok(next.run(request).await)
}

fn is_foreign(config: &RestConfig, request: &Request) -> bool {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(origin) = text(header::ORIGIN) else { return false };
    let is_own = origin.split_once("://").is_some_and(|(_, page_host)| Some(page_host) == text(header::HOST));
    let is_allowed =
        config.allowed_origins.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(origin))
            && allowed_methods(config).is_ok_and(|methods| methods.contains(request.method()));
    !is_own && !is_allowed
}

fn host_name(authority: &str) -> &str {
    let without_port =
        authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(authority, |(host, _)| host);
    without_port.trim_matches(['[', ']'])
}

fn is_own_name(services: &Services, authority: &str) -> bool {
    let config = &services.config.rest;
    let listeners = config.listeners.iter().chain(config.admin_listeners.iter().flatten());
    let configured = listeners.map(|listener| &listener.host).chain(&config.allowed_hosts);
    let mut own = configured
        .map(String::as_str)
        .filter(|host| !host.is_empty())
        .chain(["localhost", host_name(&services.worker_id)]);
    let asked = host_name(authority);
    // Nobody can register the names that containers have for each other.
    let is_internal =
        !asked.contains('.') || [".svc", ".cluster.local", ".internal"].iter().any(|end| asked.ends_with(end));
    asked.parse::<IpAddr>().is_ok()
        || config.is_open_to_all && is_internal
        || own.any(|own| own == "*" || own.eq_ignore_ascii_case(asked))
}
