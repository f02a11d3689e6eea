//! The part of a document's id that names its row, from its record's key or else from its row.

use ferrule_lib_common::values::{Members, item};
use ferrule_lib_events::is_wrapped;
use ferrule_sdk::model::json::{Document, ValueReader};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use sha2::{Digest, Sha256};

use crate::document::{Rendered, render};
use crate::policy::Policy;
use crate::settings::{EXCLUDE, PK_FIELDS, STRATEGY};

/// An index of PostgreSQL's takes little more than this.
const MAX_BYTES: usize = 2000;

type KeyFields = Vec<(String, Rendered)>;

fn named_fields(members: &Members<'_>, names: &[String], what: &str) -> Result<KeyFields> {
    let field = |name: &String| match members.has(name) {
        true => Ok((name.clone(), render(members.get(name))?)),
        false => Err(Error::bad_record(format!("{what} has no field '{name}'. Check {PK_FIELDS}"))),
    };
    names.iter().map(field).collect()
}

/// Returns the text in MessagePack, if it is one JSON object. A converter for strings leaves a key so.
fn parse_object(policy: &Policy, text: &str) -> Result<Option<Vec<u8>>> {
    let mut document = Document::default();
    if text.starts_with('{')
        && let Ok(Some(object)) = document.parse(text)
        && !object.is_followed()
    {
        let mut packed = Vec::new();
        let mut reader = ValueReader { replace_null_with_default: false, alterations: policy.alterations };
        reader.read(object, None, &mut packed)?;
        return Ok(Some(packed));
    }
    Ok(None)
}

fn fields_of_key(policy: &Policy, key: Datum<'_>) -> Result<KeyFields> {
    let mut members = Members::of(key)?;
    let text = match item(key)? {
        Item::String(text) => text,
        Item::Bytes(bytes) => std::str::from_utf8(bytes).unwrap_or_default(),
        _ => "",
    };
    if let Some(packed) = parse_object(policy, text)? {
        return fields_of_key(policy, Datum::msgpack(&packed));
    }
    if key.schema.is_none() && is_wrapped(&members) {
        return fields_of_key(policy, members.get("payload"));
    }
    if members.0.is_empty() {
        let value = if text.is_empty() { render(key)? } else { text.to_owned().into() };
        return Ok(vec![(policy.pk_fields.first().map_or("key", String::as_str).into(), value)]);
    }
    if !policy.pk_fields.is_empty() {
        return named_fields(&members, &policy.pk_fields, "the record's key");
    }
    if key.schema.is_none() {
        // A map's order is an accident of its converter.
        members.0.sort_by_key(|(name, _)| *name);
    }
    members.0.into_iter().map(|(name, value)| Ok((name.into(), render(value)?))).collect()
}

/// Writes the fields as Python's `json.dumps` does with `sort_keys`, so that a client can compute the same hash.
fn as_json(mut fields: KeyFields) -> String {
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    let member = |(name, value): &(String, Rendered)| match value.scalar {
        Json::Number(_) => format!("{}: {}", json!(name), value.text),
        _ => format!("{}: {}", json!(name), value.scalar),
    };
    let text = format!("{{{}}}", Vec::from_iter(fields.iter().map(member)).join(", "));
    text.encode_utf16()
        .map(|unit| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") })
        .collect()
}

/// Returns `None` if there is neither a key nor a row.
pub fn row_key(policy: &Policy, key: Datum<'_>, row: Option<&Members<'_>>) -> Result<Option<String>> {
    let fields = match row {
        _ if !key.is_null() => fields_of_key(policy, key)?,
        None => return Ok(None),
        Some(row) if !policy.pk_fields.is_empty() => named_fields(row, &policy.pk_fields, "the row")?,
        Some(_) => {
            return Err(Error::bad_record(format!("the record has no key. Give the table one, or set {PK_FIELDS}")));
        }
    };
    let escaped = |(_, value): &(String, Rendered)| match value.scalar {
        Json::Null => r"\N".into(),
        _ => value.text.replace('\\', r"\\").replace('|', r"\|").replace('\0', r"\0"),
    };
    let text = if policy.hashes_key {
        hex::encode(&Sha256::digest(as_json(fields))[..10])
    } else if let Some((name, _)) = fields.iter().find(|(name, _)| policy.excludes(name)) {
        return Err(Error::bad_config(format!(
            "'{name}' is in {EXCLUDE}, but would show in the id. Set {STRATEGY}=composite"
        )));
    } else {
        Vec::from_iter(fields.iter().map(escaped)).join("|")
    };
    if text.len() > MAX_BYTES {
        return Err(Error::bad_record(format!(
            "the key in the id would have more than {MAX_BYTES} bytes. Set {STRATEGY}=composite"
        )));
    }
    Ok(Some(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policies;
    use crate::settings::policy_keys;

    fn id_of(settings: &[(&str, &str)], key: &str) -> String {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let policies = Policies::read(&Config::new(&policy_keys(), settings).unwrap()).unwrap();
        row_key(policies.of("t"), Datum::text(key), None).map_or_else(|error| error.message, Option::unwrap)
    }

    #[test]
    fn different_keys_have_different_ids() {
        assert_eq!(id_of(&[], r#"{"a": "x|y", "b": "z\\"}"#), r"x\|y|z\\");
        assert_eq!(id_of(&[], r#"{"b": "y|z\\", "a": "x"}"#), r"x|y\|z\\");
        assert_eq!(id_of(&[], r#"{"a": null, "b": "\\N"}"#), r"\N|\\N");
        assert_eq!(id_of(&[("pk.fields", "b, a")], r#"{"a": 1, "b": true}"#), "true|1");
        assert_eq!(id_of(&[], r#"{"schema": {"type": "struct"}, "payload": {"id": 42}}"#), "42");
        assert_eq!(id_of(&[], "{plain"), "{plain");
        assert_eq!(id_of(&[], r#"{"a": 18446744073709551617}"#), "18446744073709551617");
        assert_eq!(id_of(&[], r#"{"a": 1} 2"#), r#"{"a": 1} 2"#);
    }

    #[test]
    fn a_hashed_id_is_pythons() {
        let settings = [("table.T.id.strategy", "Composite"), ("exclude.fields", "A")];
        assert_eq!(id_of(&settings, r#"{"b": "é😀\n", "a": 7}"#), "fb45f8a09444c11e62e9");
        assert!(id_of(&settings[1..], r#"{"a": 7}"#).contains("would show in the id"));
        assert!(id_of(&[], &"x".repeat(2001)).contains("more than 2000 bytes"));
    }
}
