//! Schemas as JSON.

use std::collections::BTreeSet;

use super::document::{Document, Kind, Node};
use super::read::ValueReader;
use super::write::{Writer, close};
use crate::escape::write_string;
use crate::msgpack::{NIL, too_deep};
use crate::text::write_integer;
use crate::{Alterations, DataError, Datum, Field, MAX_DEPTH, Schema, Type, Value};

/// A default is filled in with the defaults inside it, so a short schema could expand to gigabytes.
const MAX_DEFAULTS_GROWTH: usize = 16;

impl Schema {
    /// The schema as Kafka's JsonConverter writes it.
    pub fn json(&self) -> &str {
        self.json.get_or_init(|| schema_text(self, Writer::FOR_DEFAULTS))
    }

    /// Fails if the value does not fit this schema.
    pub fn with_default(self, value: &Value) -> Result<Self, DataError> {
        if *value == Value::Null {
            return Ok(self);
        }
        let mut packed = Vec::new();
        value.pack(Some(&self), &mut packed)?;
        self.with_packed_default(packed)
    }

    fn with_packed_default(self, packed: Vec<u8>) -> Result<Self, DataError> {
        // Writing it once proves that `json` cannot fail later.
        Writer::FOR_DEFAULTS.write(Datum::msgpack(&packed), Some(&self), &mut Vec::new())?;
        let default = (packed != [NIL]).then_some(packed);
        Ok(self.changed(|schema| schema.default = default))
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

/// Returns the schema as JSON, with its defaults as `writer` writes them.
pub fn schema_text(schema: &Schema, writer: Writer) -> String {
    let mut out = Vec::new();
    write(schema, None, writer, &mut out);
    String::from_utf8(out).expect("JSON is written as UTF-8")
}

fn write(schema: &Schema, field_name: Option<&str>, writer: Writer, out: &mut Vec<u8>) {
    /// Starts the next member, and returns `out` for its value.
    fn label<'a>(name: &str, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        out.extend_from_slice(format!(",\"{name}\":").as_bytes());
        out
    }
    out.extend_from_slice(b"{\"type\":");
    write_string(schema.ty.name(), out);
    match &schema.ty {
        Type::Array(items) => write(items, None, writer, label("items", out)),
        Type::Map(keys, values) => {
            write(keys, None, writer, label("keys", out));
            write(values, None, writer, label("values", out));
        }
        Type::Struct(fields) => {
            label("fields", out).push(b'[');
            for field in fields {
                write(field.schema(), Some(field.name()), writer, out);
                out.push(b',');
            }
            close(fields.len(), b']', out);
        }
        _ => {}
    }
    label("optional", out).extend_from_slice(if schema.optional { b"true" } else { b"false" });
    if let Some(name) = &schema.name {
        write_string(name, label("name", out));
    }
    if let Some(version) = schema.version {
        write_integer(version, label("version", out));
    }
    if let Some(doc) = &schema.doc {
        write_string(doc, label("doc", out));
    }
    if !schema.parameters.is_empty() {
        label("parameters", out).push(b'{');
        for (name, value) in &schema.parameters {
            write_string(name, out);
            out.push(b':');
            write_string(value, out);
            out.push(b',');
        }
        close(schema.parameters.len(), b'}', out);
    }
    if let Some(default) = &schema.default {
        let start = label("default", out).len();
        // The default fits, but a null inside it may rely on a replacement that `writer` does not make.
        if writer.write(Datum::msgpack(default), Some(schema), out).is_err() {
            out.truncate(start);
            out.extend_from_slice(b"null");
        }
    }
    if let Some(name) = field_name {
        write_string(name, label("field", out));
    }
    out.push(b'}');
}

/// Parses a schema. A default that does not fit its type is changed to fit.
pub fn parse_schema(text: &str) -> Result<Schema, DataError> {
    let mut document = Document::default();
    let root = document.parse(text)?.ok_or_else(|| DataError::new("the schema is empty"))?;
    read_schema(root, Alterations::ALLOWED)
}

/// Reads a schema. `alterations` decides whether a default that does not fit its type is changed or refused.
pub fn read_schema(node: Node<'_>, alterations: Alterations) -> Result<Schema, DataError> {
    read(node, 0, &mut node.source().len().saturating_mul(MAX_DEFAULTS_GROWTH), alterations)
}

fn read_default(node: Node<'_>, schema: &Schema, alterations: Alterations) -> Result<Vec<u8>, DataError> {
    let read = |alterations| {
        let mut packed = Vec::new();
        ValueReader { replace_null_with_default: true, alterations }.read(node, Some(schema), &mut packed)?;
        Ok(packed)
    };
    // Only the exact reader accepts NaN, which a default must keep when its schema is sent to a plugin.
    let packed = read(Alterations::REFUSED).or_else(|_: DataError| read(alterations));
    packed.map_err(|error| DataError::new(format!("its default: {error}")))
}

/// `budget` is how many more bytes of JSON the schema's defaults may expand to.
fn read(node: Node<'_>, depth: usize, budget: &mut usize, alterations: Alterations) -> Result<Schema, DataError> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let text = |name: &str| node.get(name).and_then(Node::as_str);
    let missing = |name: &str| DataError::new(format!("the schema has no valid '{name}'"));
    let mut child =
        |name: &str| read(node.get(name).ok_or_else(|| missing(name))?, depth + 1, budget, alterations).map(Into::into);
    let mut schema = Schema::new(match &*text("type").ok_or_else(|| missing("type"))? {
        "boolean" => Type::Boolean,
        "int8" => Type::Int8,
        "int16" => Type::Int16,
        "int32" => Type::Int32,
        "int64" => Type::Int64,
        "float" => Type::Float32,
        "double" => Type::Float64,
        "string" => Type::String,
        "bytes" => Type::Bytes,
        "array" => Type::Array(child("items")?),
        "map" => Type::Map(child("keys")?, child("values")?),
        "struct" => {
            let fields = node.get("fields").filter(|fields| fields.kind() == Kind::Array);
            Type::Struct(read_fields(fields.ok_or_else(|| missing("fields"))?, depth, budget, alterations)?)
        }
        other => return Err(DataError::new(format!("unknown schema type '{other:.40}'"))),
    });
    if node.get("optional").is_some_and(|optional| optional.kind() == Kind::True) {
        schema = schema.optional();
    }
    if let Some(version) = node.get("version").and_then(|version| version.source().parse().ok()) {
        schema = schema.with_version(version);
    }
    if let Some(doc) = text("doc") {
        schema = schema.with_doc(doc);
    }
    let parameters = node.get("parameters").into_iter().flat_map(Node::members);
    let parameters: Option<Vec<_>> =
        parameters.map(|(name, value)| Some((name.into(), value.as_str()?.into()))).collect();
    schema = schema.with_parameters(parameters.ok_or_else(|| missing("parameters"))?);
    if let Some(name) = text("name") {
        schema = schema.named(name);
    }
    if schema.is_broken_logical() {
        let name = schema.name().unwrap_or_default();
        return Err(DataError::new(format!("the schema has the wrong type or no scale for {name}")));
    }
    if let Some(default) = node.get("default") {
        let packed = read_default(default, &schema, alterations)?;
        let mut written = Vec::new();
        Writer::FOR_DEFAULTS.write(Datum::msgpack(&packed), Some(&schema), &mut written)?;
        *budget = budget.checked_sub(written.len()).ok_or_else(|| {
            DataError::new(format!(
                "the schema's defaults stand for over {MAX_DEFAULTS_GROWTH} times its size. Write them out in full"
            ))
        })?;
        schema = schema.with_packed_default(packed)?;
    }
    Ok(schema)
}

fn read_fields(
    fields: Node<'_>,
    depth: usize,
    budget: &mut usize,
    alterations: Alterations,
) -> Result<Vec<Field>, DataError> {
    let mut names = BTreeSet::new();
    let read_field = |field: Node<'_>| {
        let name = field.get("field").and_then(Node::as_str).map(String::from);
        let name = name.ok_or_else(|| DataError::new("a field of the schema has no name"))?;
        if !names.insert(name.clone()) {
            return Err(DataError::new(format!("the schema has two fields named '{name}'")));
        }
        let schema = read(field, depth + 1, budget, alterations).map_err(|error| error.in_field(&name))?;
        Ok(Field::new(name, schema))
    };
    fields.children().map(read_field).collect()
}
