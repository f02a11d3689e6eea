//! Source partitions and offsets: JSON objects with no nested values, kept in a canonical form.

use serde_json::Value;

const MAX_BYTES: usize = 64 << 10;

/// Sorts the members, so that equal objects are equal texts.
pub fn canonical(mut value: Value) -> Result<String, String> {
    let Value::Object(members) = &mut value else { return Err("Partitions and offsets must be JSON objects".into()) };
    if let Some((name, nested)) = members.iter().find(|(_, value)| value.is_array() || value.is_object()) {
        let kind = if nested.is_array() { "ARRAY" } else { "MAP" };
        return Err(format!(
            "Offsets may only contain primitive types as values, but field {name:.200} contains {kind}"
        ));
    }
    members.sort_keys();
    let text = value.to_string();
    if text.len() > MAX_BYTES { Err(too_large()) } else { Ok(text) }
}

pub fn canonical_text(text: &str) -> Result<String, String> {
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    canonical(serde_json::from_str(text).map_err(|error| format!("A partition or offset is not JSON: {error}"))?)
}

fn too_large() -> String {
    format!("A partition or offset may have {MAX_BYTES} bytes")
}
