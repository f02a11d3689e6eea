//! Listeners, their routers, and connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::StatusCode;
use axum::{Extension, Router, middleware};
use ferrule_config::{Listener, RestConfig};
use ferrule_credentials::Renewing;
use ferrule_credentials::tls::ClientAuth;
use ferrule_model::config::Settings;
use ferrule_worker::Worker;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower_http::normalize_path::NormalizePath;
use tower_layer::Layer;

use crate::error::{ApiError, MAX_BODY_BYTES};
use crate::extract::Scheme;
use crate::headers::ResponseHeaders;
use crate::routes::{Routes, admin_routes, main_routes};
use crate::{access, protocol};

/// Each listener takes this many connections, and closes a further one at once.
const MAX_CONNECTIONS: usize = 4096;
/// This limits a handshake, and a request's headers. An idle connection is closed after as long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

struct Socket {
    listener: TcpListener,
    tls: Option<Arc<Renewing<TlsAcceptor>>>,
    is_admin: bool,
}

/// The worker's sockets, bound before it starts so that a port in use is found at once.
pub struct Sockets {
    sockets: Vec<Socket>,
    headers: ResponseHeaders,
}

fn acceptor(settings: &Settings, client_auth: ClientAuth) -> Result<Renewing<TlsAcceptor>, String> {
    Renewing::new(settings, move |certificates| Ok(Arc::new(certificates.server_config(client_auth)?).into()))
}

impl Sockets {
    pub async fn bind(config: &RestConfig) -> Result<Self, String> {
        let headers = ResponseHeaders::new(config)?;
        let mut sockets = Vec::new();
        let main = config.listeners.iter().map(|listener| (listener, false));
        let admin = config.admin_listeners.iter().flatten().map(|listener| (listener, true));
        for (Listener { host, port, tls, .. }, is_admin) in main.chain(admin) {
            let host = if host.is_empty() { "0.0.0.0" } else { host };
            let advice =
                |error| format!("cannot listen on {host}:{port}: {error}. Change 'listeners', or free the port");
            let listener = TcpListener::bind((host, *port)).await.map_err(advice)?;
            let tls = tls.as_ref().map(|(settings, client_auth)| acceptor(settings, *client_auth)).transpose()?;
            sockets.push(Socket { listener, tls: tls.map(Arc::new), is_admin });
        }
        Ok(Self { sockets, headers })
    }

    /// The main listeners' addresses come first, in their order.
    pub fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.sockets.iter().map(|socket| socket.listener.local_addr()).collect()
    }

    /// Serves in the background for as long as the runtime lives.
    pub fn serve(self, worker: &Worker) {
        for socket in self.sockets {
            let scheme = Scheme(if socket.tls.is_some() { "https" } else { "http" });
            let routes = if socket.is_admin {
                admin_routes()
            } else if worker.services.config.rest.admin_listeners.is_none() {
                main_routes(worker).merge(admin_routes())
            } else {
                main_routes(worker)
            };
            let router = self.headers.add_to(router(worker, routes)).layer(Extension(scheme));
            tokio::spawn(socket.accept(router));
        }
    }
}

/// The last layer is the first to see a request.
fn router(worker: &Worker, routes: Routes) -> Router {
    Router::from(routes)
        .fallback(async || ApiError::from_status(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(protocol::wrong_method)
        .layer(middleware::from_fn_with_state(worker.clone(), protocol::limit_time_and_redact))
        .layer(middleware::from_fn_with_state(worker.clone(), access::authorise))
        .layer(middleware::from_fn_with_state(worker.clone(), access::check_origin))
        .layer(middleware::from_fn_with_state(worker.clone(), access::check_host))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(worker.clone())
}

impl Socket {
    async fn accept(mut self, router: Router) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.listener).await;
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                tracing::warn!("closed a connection from {peer}, because {MAX_CONNECTIONS} are open");
                continue;
            };
            let _ = stream.set_nodelay(true);
            let tls = self.tls.clone();
            let router = router.clone();
            tokio::spawn(async move {
                let _permit = permit;
                let Some(tls) = tls else { return serve_connection(stream, peer, router).await };
                let handshake = tokio::time::timeout(HEADER_TIMEOUT, tls.current().accept(stream)).await;
                match handshake.map_err(io::Error::from).flatten() {
                    Ok(stream) => serve_connection(stream, peer, router).await,
                    Err(error) => tracing::debug!("no TLS with {peer}: {error}"),
                }
            });
        }
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
) {
    let with_peer = Extension(ConnectInfo(peer)).layer(router);
    let service = TowerToHyperService::new(NormalizePath::trim_trailing_slash(with_peer));
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
