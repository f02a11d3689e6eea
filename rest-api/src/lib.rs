//! Kafka Connect's REST API, and Ferrule's own routes under `/ferrule/v1/`.

mod connectors;
mod error;
mod extract;
mod loggers;
mod own;
mod plugins;
mod protocol;
mod root;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::{Router, ServiceExt, middleware};
use ferrule_worker::Worker;
use ferrule_worker::config::{Listener, WorkerConfig};
use tokio::net::TcpListener;
use tower_http::normalize_path::NormalizePath;

use crate::error::ApiError;

const MAX_BODY_BYTES: usize = 4 << 20;

type Routes = Router<Arc<Worker>>;
type Shared = axum::extract::State<Arc<Worker>>;

/// The worker's sockets, bound before it starts so that a port in use is found at once.
pub struct Sockets {
    main: Vec<TcpListener>,
    admin: Vec<TcpListener>,
}

impl Sockets {
    pub async fn bind(config: &WorkerConfig) -> io::Result<Self> {
        let bind_all = async |listeners: &[Listener]| {
            let mut sockets = Vec::new();
            for Listener { host, port } in listeners {
                let host = if host.is_empty() { "0.0.0.0" } else { host };
                let advice =
                    |error| format!("cannot listen on {host}:{port}: {error}. Change 'listeners', or free the port");
                sockets.push(TcpListener::bind((host, *port)).await.map_err(|error| io::Error::other(advice(error)))?);
            }
            Ok::<_, io::Error>(sockets)
        };
        let admin = bind_all(config.admin_listeners.as_deref().unwrap_or_default()).await?;
        Ok(Self { main: bind_all(&config.listeners).await?, admin })
    }

    /// The first is the one that names the worker.
    pub fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.main.iter().chain(&self.admin).map(TcpListener::local_addr).collect()
    }

    /// Serves in the background for as long as the runtime lives.
    pub fn serve(self, worker: &Arc<Worker>) {
        let mut main = root::routes().merge(connectors::routes()).merge(plugins::routes()).merge(own::routes());
        if worker.config.admin_listeners.is_none() {
            main = main.merge(loggers::routes());
        }
        for (sockets, routes) in [(self.main, main), (self.admin, loggers::routes())] {
            let router = routes
                .route_layer(middleware::from_fn(protocol::check_accept))
                .fallback(async || ApiError::plain(StatusCode::NOT_FOUND))
                .method_not_allowed_fallback(protocol::wrong_method)
                .layer(middleware::from_fn(protocol::check_origin))
                .layer(middleware::from_fn(protocol::limit_time))
                .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
                .with_state(worker.clone());
            let service = NormalizePath::trim_trailing_slash(router);
            for socket in sockets {
                tokio::spawn(
                    axum::serve(socket, ServiceExt::<Request>::into_make_service(service.clone())).into_future(),
                );
            }
        }
    }
}
