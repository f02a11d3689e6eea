//! Field paths, as `field.syntax.version` defines them.

use ferrule_model::config::{Config, Importance, Key, KeyType};
use ferrule_model::{Alterations, DataError, Error, MAX_DEPTH, Schema, SchemaRef, Value};

use super::structs::{field_index, no_container};
use crate::values::{REPLACE_NULL_KEY, SchemaAndValue};

const SYNTAX_KEY: &str = "field.syntax.version";

pub fn syntax_key() -> Key {
    Key::new(SYNTAX_KEY, KeyType::String, "With V2, dots lead into nested fields, and backticks quote a name.")
        .default("V1")
        .one_of_ignoring_case(&["V1", "V2"])
        .importance(Importance::High)
}

pub fn defaults_key() -> Key {
    Key::new(REPLACE_NULL_KEY, KeyType::Boolean, "Whether a null field is read as its default.").default(false)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    pub parents: Vec<String>,
    pub name: String,
}

impl FieldPath {
    pub fn new(text: &str, config: &Config) -> Result<Self, Error> {
        if !config.text(SYNTAX_KEY).is_some_and(|version| version.eq_ignore_ascii_case("V2")) {
            return Ok(Self { parents: Vec::new(), name: text.into() });
        }
        let mut parents = Vec::new();
        let mut text = text;
        while parents.len() < MAX_DEPTH {
            let (name, rest) = split_first_name(text)?;
            let Some(rest) = rest else { return Ok(Self { parents, name }) };
            parents.push(name);
            text = rest;
        }
        Err(Error::bad_config(format!("The path is too deep. It may have {MAX_DEPTH} names")))
    }

    pub fn list(key: &str, config: &Config) -> Result<Vec<Self>, Error> {
        config.list(key).iter().map(|text| Self::new(text, config)).collect()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.parents.iter().chain([&self.name])
    }

    pub fn schema_in<'a>(&self, root: &'a SchemaRef) -> Result<&'a SchemaRef, DataError> {
        self.names().try_fold(root, |schema, name| Ok(schema.fields()[field_index(schema, name)?].schema()))
    }

    /// Returns null if the path leads through a null, and `None` if it names nothing in a map.
    pub fn value_in(&self, root: &SchemaAndValue, with_default: bool) -> Result<Option<Value>, DataError> {
        find(&root.value, root.schema.as_deref(), self.names(), with_default)
    }

    /// Finds a value that will replace a record's key or value. A null there would delete or merge rows, so a missing
    /// field is an alteration.
    pub fn required_in(
        &self,
        root: &SchemaAndValue,
        with_default: bool,
        alterations: &mut Alterations,
    ) -> Result<Value, DataError> {
        let found = self.value_in(root, with_default)?;
        if found.is_none() {
            alterations.allow(format_args!("the record has no field '{}'. Correct the name", self.name))?;
        }
        Ok(found.unwrap_or(Value::Null))
    }
}

/// Returns the first name of a V2 path, and what follows its dot.
fn split_first_name(path: &str) -> Result<(String, Option<&str>), Error> {
    let Some(quoted) = path.strip_prefix('`') else {
        return Ok(path.split_once('.').map_or((path.into(), None), |(name, rest)| (name.into(), Some(rest))));
    };
    // A backtick closes the name only if it is not escaped, and a dot or the end comes next.
    let closes =
        |&at: &usize| !quoted[..at].ends_with('\\') && matches!(quoted.as_bytes().get(at + 1), None | Some(b'.'));
    let end = quoted.match_indices('`').map(|(at, _)| at).find(closes);
    let end = end.ok_or_else(|| Error::bad_config(format!("Incomplete backtick pair in path: [{path}]")))?;
    Ok((quoted[..end].replace("\\`.", "`."), quoted.get(end + 2..)))
}

fn find<'a>(
    value: &Value,
    schema: Option<&Schema>,
    mut names: impl Iterator<Item = &'a String>,
    with_default: bool,
) -> Result<Option<Value>, DataError> {
    let Some(name) = names.next() else { return Ok(Some(value.clone())) };
    match (value, schema) {
        (Value::Null, _) => Ok(Some(Value::Null)),
        (Value::Map(entries), None) => {
            let found = entries.iter().find(|(key, _)| matches!(key, Value::String(key) if key == name));
            found.map_or(Ok(None), |(_, value)| find(value, None, names, with_default))
        }
        (Value::Struct(values), Some(schema)) => {
            let at = field_index(schema, name)?;
            let schema = schema.fields()[at].schema();
            match &values[at] {
                Value::Null if with_default => find(&schema.default_value(), Some(schema), names, with_default),
                value => find(value, Some(schema), names, with_default),
            }
        }
        _ => Err(no_container()),
    }
}
