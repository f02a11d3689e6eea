//! `/connector-plugins`.

use axum::Json;
use axum::extract::State;
use axum::routing::{get, put};
use ferrule_model::config::{HIDDEN, Key, KeyType};
use ferrule_worker::PluginInfo;
use ferrule_worker::config::{SentConfig, ValidationEntry};
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::extract::{Body, Path, Query};
use crate::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new()
        .route("/connector-plugins", get(list))
        .route("/connector-plugins/{plugin}/config", get(keys))
        .route("/connector-plugins/{plugin}/config/validate", put(validate))
}

async fn list(State(worker): Shared, query: Query) -> Json<Vec<PluginInfo>> {
    Json(worker.plugins(query.flag("connectorsOnly", true)))
}

async fn keys(State(worker): Shared, Path(plugin): Path<String>, query: Query) -> Result<Json<Value>> {
    let keys = worker.plugin_keys(&plugin, query.get("version").unwrap_or_default()).await?;
    Ok(Json(keys.iter().map(key_json).collect()))
}

async fn validate(State(worker): Shared, Path(plugin): Path<String>, body: Body) -> Result<Json<Value>> {
    let config: SentConfig = body.json()?;
    let class = config.0.get("connector.class").cloned().flatten();
    let stem = |name: &str| name.strip_suffix("Connector").unwrap_or(name).to_owned();
    if let Some(class) = class.as_ref().filter(|class| !stem(class).ends_with(&stem(&plugin))) {
        return Err(ApiError::bad_request(format!(
            "Included connector type {class} does not match request type {plugin}"
        )));
    }
    let validation = worker.validate(&config).await?;
    let entry_json = |entry: &ValidationEntry| {
        let ValidationEntry { definition, name, value, recommended_values, errors } = entry;
        json!({
            "definition": definition.as_ref().map(key_json),
            "value": {
                "name": name, "value": value, "recommended_values": recommended_values, "errors": errors,
                "visible": entry.is_visible(),
            },
        })
    };
    Ok(Json(json!({
        "name": class,
        "error_count": validation.errors().count(),
        "groups": validation.groups(),
        "configs": validation.entries.iter().map(entry_json).collect::<Value>(),
    })))
}

fn key_json(key: &Key) -> Value {
    let upper = |name: &dyn std::fmt::Debug| format!("{name:?}").to_uppercase();
    let default =
        key.default_value.as_deref().map(|value| if key.key_type == KeyType::Password { HIDDEN } else { value });
    json!({
        "name": key.name,
        "type": upper(&key.key_type),
        "required": key.required,
        "default_value": default,
        "importance": upper(&key.importance),
        "documentation": key.documentation,
        "group": key.group,
        // Connect renamed this member in 4.2, and clients read one or the other.
        "order": key.order_in_group,
        "order_in_group": key.order_in_group,
        "width": upper(&key.width),
        "display_name": key.display_name,
        "dependents": key.dependents,
    })
}
