//! The names that a column had before, which a source puts in its field's schema so that a sink can follow a rename.

use ferrule_sdk::prelude::*;

const PARAMETER: &str = "__ferrule.former.names";

/// `names` has the oldest first.
pub fn add(schema: Schema, names: &[String]) -> Schema {
    if names.is_empty() { schema } else { schema.with_parameter(PARAMETER, json!(names).to_string()) }
}

pub fn read(schema: &Schema) -> Vec<String> {
    schema.parameter(PARAMETER).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
}
