//! `/ferrule/v1/openapi.json`, made from the routes that are served.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa_axum::routes;

use super::{Routes, admin_routes, main_routes};
use crate::error::ErrorBody;
use crate::extract::WorkerState;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_openapi))
}

/// This document.
#[utoipa::path(get, path = "/ferrule/v1/openapi.json", responses((status = OK, body = Object)))]
async fn get_openapi(State(worker): WorkerState) -> Json<Value> {
    let mut document = json!(main_routes(&worker).merge(admin_routes()).into_openapi());
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (_, operation) in item.as_object_mut().into_iter().flatten() {
            add_common_parts(path, operation);
        }
        item["parameters"] = path_parameters(path);
    }
    document["info"] = json!({ "title": "Ferrule", "version": env!("CARGO_PKG_VERSION") });
    document["components"]["schemas"]["Error"] = json!(ErrorBody::schema());
    document["components"]["securitySchemes"] = json!({ "login": { "type": "http", "scheme": "basic" } });
    document["security"] =
        if worker.services.config.rest.users.is_empty() { json!([]) } else { json!([{ "login": [] }]) };
    Json(document)
}

/// Adds what holds for every route.
fn add_common_parts(path: &str, operation: &mut Value) {
    let is_own = path.starts_with("/ferrule/") || path == "/metrics";
    operation["tags"] = json!([if is_own { "Ferrule" } else { "Kafka Connect" }]);
    for (code, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        if response["description"].as_str().is_none_or(str::is_empty) {
            let reason = code.parse::<StatusCode>().ok().and_then(|code| code.canonical_reason());
            response["description"] = reason.into();
        }
    }
    let error = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/Error" } } });
    operation["responses"]["default"] = json!({ "description": "What went wrong.", "content": error });
}

fn path_parameters(path: &str) -> Value {
    let parameter = |name| {
        let schema = json!({ "type": if name == "task" { "integer" } else { "string" } });
        json!({ "name": name, "in": "path", "required": true, "schema": schema })
    };
    path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(parameter).collect()
}
