//! Kafka Connect's REST API, and Ferrule's own routes under `/ferrule/v1/`.

mod access;
mod cluster;
mod connectors;
mod dead_letters;
mod error;
mod extract;
mod headers;
mod loggers;
mod metrics;
mod own;
mod plugins;
mod progress;
mod protocol;
mod root;
mod server;
mod signals;
mod state;
mod takeover;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Router, middleware};
use ferrule_worker::Worker;

use crate::error::ApiError;
use crate::headers::ResponseHeaders;
pub use crate::server::Sockets;

const MAX_BODY_BYTES: usize = 4 << 20;

type Routes = Router<Arc<Worker>>;
type Shared = axum::extract::State<Arc<Worker>>;

/// The routes of the main listeners, or of the admin ones. The last layer is the first to see a request.
fn router(worker: &Arc<Worker>, is_admin: bool, headers: &ResponseHeaders) -> Router {
    let own = [
        own::routes(),
        cluster::routes(),
        dead_letters::routes(),
        progress::routes(),
        signals::routes(),
        takeover::routes(),
    ];
    let anywhere = [connectors::routes(), plugins::routes()].into_iter().chain(own).fold(Routes::new(), Routes::merge);
    let anywhere = anywhere.route_layer(middleware::from_fn_with_state(worker.clone(), cluster::answer_anywhere));
    let main = [root::routes(), state::routes(), cluster::call_route(), anywhere].into_iter().filter(|_| !is_admin);
    let admin = (is_admin || worker.config.rest.admin_listeners.is_none()).then(loggers::routes);
    let json =
        main.chain(admin).fold(Routes::new(), Routes::merge).route_layer(middleware::from_fn(protocol::check_accept));
    let router = (if is_admin { json } else { json.merge(metrics::routes()) })
        .fallback(async || ApiError::plain(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(protocol::wrong_method)
        .layer(middleware::from_fn_with_state(worker.clone(), protocol::limit_time_and_redact))
        .layer(middleware::from_fn_with_state(worker.clone(), access::authorise))
        .layer(middleware::from_fn_with_state(worker.clone(), access::check_origin))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    headers.add_to(router.with_state(worker.clone()))
}
