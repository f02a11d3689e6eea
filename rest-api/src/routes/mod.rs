//! The routes, with one module for each group of them. A handler's doc comment is its description in OpenAPI.

mod configs;
mod connectors;
mod console;
mod dead_letters;
mod leftovers;
mod loggers;
mod metrics;
mod migration;
mod offsets;
mod openapi;
mod operations;
mod plugins;
mod probes;
mod progress;
mod root;
mod signals;
mod state;
mod topics;
mod verification;
mod workers;

use axum::middleware;
use ferrule_worker::Worker;

pub use self::probes::is_probe;
use crate::{peers, protocol};

pub type Routes = utoipa_axum::router::OpenApiRouter<Worker>;

fn merged(all: impl IntoIterator<Item = Routes>) -> Routes {
    all.into_iter().fold(Routes::default(), Routes::merge)
}

pub fn main_routes(worker: &Worker) -> Routes {
    let forwardable = merged([
        connectors::routes(),
        configs::routes(),
        offsets::routes(),
        plugins::routes(),
        operations::routes(),
        workers::routes(),
        dead_letters::routes(),
        leftovers::routes(),
        progress::routes(),
        signals::routes(),
        migration::routes(),
        topics::routes(),
        verification::routes(),
    ]);
    let forwardable = forwardable.route_layer(middleware::from_fn_with_state(worker.clone(), peers::answer_or_forward));
    let json = merged([root::routes(), openapi::routes(), state::routes(), workers::call_route(), forwardable]);
    merged([
        json.route_layer(middleware::from_fn(protocol::check_accept)),
        metrics::routes(),
        probes::routes(),
        console::routes(),
    ])
}

pub fn admin_routes() -> Routes {
    loggers::routes().route_layer(middleware::from_fn(protocol::check_accept))
}
