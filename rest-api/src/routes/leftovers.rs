//! `/ferrule/v1/leftovers`: what deleted connectors have left on their servers, and purges.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderName;
use ferrule_worker::api::leftovers::{self, Leftovers};
use ferrule_worker::api::purge::{self, Purge};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use utoipa_axum::routes;

use super::Routes;
use super::configs::path_segment;
use crate::error::Result;
use crate::extract::{Name, Path, Query, WorkerState};
use crate::headers::{LEFTOVERS_HEADER, WARNING_HEADER};

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(list_leftovers))
        .routes(routes!(get_leftovers, remove_leftovers))
        .routes(routes!(plan_purge, purge_connector))
}

/// The response to a deletion has no body, so headers say what is left.
pub fn headers(left: &Leftovers) -> Vec<(HeaderName, String)> {
    if left.is_empty() {
        return Vec::new();
    }
    let route = format!("/ferrule/v1/leftovers/{}", path_segment(&left.connector));
    let warning = format!("{}. To remove it, send DELETE {route}", left.summary());
    vec![(WARNING_HEADER, utf8_percent_encode(&warning, CONTROLS).to_string()), (LEFTOVERS_HEADER, route)]
}

/// The deleted connectors that have left something on their servers, or may have. The servers are asked.
#[utoipa::path(get, path = "/ferrule/v1/leftovers", responses((status = OK, body = Vec<Leftovers>)))]
async fn list_leftovers(State(worker): WorkerState) -> Result<Json<Vec<Leftovers>>> {
    Ok(Json(leftovers::list(&worker).await?))
}

/// What a deleted connector has left on its server, and no other connector uses.
#[utoipa::path(get, path = "/ferrule/v1/leftovers/{name}", responses((status = OK, body = Leftovers)))]
async fn get_leftovers(State(worker): WorkerState, Path(name): Name) -> Result<Json<Leftovers>> {
    Ok(Json(leftovers::of_connector(&worker, &name).await?))
}

/// Removes what a deleted connector has left on its server, and answers with what was removed.
#[utoipa::path(delete, path = "/ferrule/v1/leftovers/{name}", responses((status = OK, body = Leftovers)),
    params(("forget" = Option<bool>, Query, description = "Leaves the server as it is, and stops listing the connector")))]
async fn remove_leftovers(State(worker): WorkerState, Path(name): Name, query: Query) -> Result<Json<Leftovers>> {
    // A mistyped value must not be taken for a request to remove.
    let forgets = query.get("forget").is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    Ok(Json(if forgets { leftovers::forget(&worker, &name).await? } else { leftovers::remove(&worker, &name).await? }))
}

/// What a purge would remove of a connector that exists or was deleted.
#[utoipa::path(get, path = "/ferrule/v1/connectors/{name}/purge", responses((status = OK, body = Purge)))]
async fn plan_purge(State(worker): WorkerState, Path(name): Name) -> Result<Json<Purge>> {
    Ok(Json(purge::plan(&worker, &name).await?))
}

/// Deletes a connector if it exists, with its offsets, its consumer group and its leftovers.
#[utoipa::path(post, path = "/ferrule/v1/connectors/{name}/purge", responses((status = OK, body = Purge)))]
async fn purge_connector(State(worker): WorkerState, Path(name): Name) -> Result<Json<Purge>> {
    Ok(Json(purge::purge(&worker, &name).await?))
}
