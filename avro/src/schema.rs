//! Avro schemas, parsed.
//!
//! The `apache-avro` crate cannot do this, because it drops the `connect.*` properties of primitive and logical types.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_model::{DataError, MAX_DEPTH};
use serde_json::{Map, Value as Json};

/// Confluent's names for what Connect has and Avro lacks, and the reverse.
pub mod names {
    pub const NAMESPACE: &str = "io.confluent.connect.avro";
    pub const ANYTHING: &str = "io.confluent.connect.avro.Anything";
    pub const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";
    pub const MAP_ENTRY: &str = "io.confluent.connect.avro.MapEntry";
    pub const UNION: &str = "io.confluent.connect.avro.Union";
    pub const ENUM: &str = "io.confluent.connect.avro.Enum";
    pub const RECORD_DOC: &str = "io.confluent.connect.avro.record.doc";
    pub const FIELD_DOC: &str = "io.confluent.connect.avro.field.doc.";
    pub const FIELD_DEFAULT: &str = "io.confluent.connect.avro.field.default";
    pub const ENUM_DOC: &str = "io.confluent.connect.avro.enum.doc.";
    pub const ENUM_DEFAULT: &str = "io.confluent.connect.avro.enum.default.";
    pub const PRECISION: &str = "connect.decimal.precision";
    pub const FIXED_SIZE: &str = "connect.fixed.size";
    pub const INTERNAL_TYPE: &str = "connect.internal.type";
}

pub const DEFAULT_PRECISION: i64 = 64;
/// A name can refer to a large type, so a short schema could expand to a huge tree.
const MAX_TYPES: usize = 200_000;

pub type AvroSchemaRef = Arc<AvroSchema>;

pub struct AvroSchema {
    pub ty: AvroType,
    /// The full name of a record, an enum or a fixed.
    pub name: Option<String>,
    /// The members of its JSON object, other than those that `ty` holds.
    pub properties: Map<String, Json>,
    /// How many types it has, with every name expanded.
    size: usize,
    depth: usize,
}

pub enum AvroType {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(AvroSchemaRef),
    Map(AvroSchemaRef),
    Record(Vec<RecordField>),
    Union(Vec<AvroSchemaRef>),
    /// The record that stands for a value with no schema.
    Anything,
}

pub struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub doc: Option<String>,
    pub default: Option<Json>,
    pub avro: AvroSchemaRef,
}

pub fn simple_name(full: &str) -> &str {
    full.rsplit('.').next().unwrap_or(full)
}

impl AvroSchema {
    pub fn text_property(&self, property: &str) -> Option<&str> {
        self.properties.get(property)?.as_str()
    }

    pub fn number_property(&self, property: &str) -> Option<i64> {
        self.properties.get(property)?.as_i64()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.ty, AvroType::Null)
    }

    /// Returns the name that tells it from the other branches of a union.
    pub fn label(&self) -> &str {
        match self.ty {
            AvroType::Null => "null",
            AvroType::Boolean => "boolean",
            AvroType::Int => "int",
            AvroType::Long => "long",
            AvroType::Float => "float",
            AvroType::Double => "double",
            AvroType::Bytes => "bytes",
            AvroType::String => "string",
            AvroType::Array(_) => "array",
            AvroType::Map(_) => "map",
            _ => self.name.as_deref().unwrap_or("union"),
        }
    }

    /// Returns the fields for the key and the value, if this is an array that stands for a map.
    pub fn map_entry(&self) -> Option<(&RecordField, &RecordField)> {
        let AvroType::Array(entry) = &self.ty else { return None };
        let is_entry =
            entry.label() == names::MAP_ENTRY || entry.text_property(names::INTERNAL_TYPE) == Some("MapEntry");
        match &entry.ty {
            AvroType::Record(fields) if is_entry && fields.iter().map(|field| &field.name).eq(["key", "value"]) => {
                Some((&fields[0], &fields[1]))
            }
            _ => None,
        }
    }

    /// Returns the only branch of a union that is not null, or else the schema itself.
    pub fn unwrapped(&self) -> &Self {
        let AvroType::Union(branches) = &self.ty else { return self };
        match branches.iter().filter(|branch| !branch.is_null()).collect::<Vec<_>>()[..] {
            [only] => only,
            _ => self,
        }
    }
}

/// The last text is the schema. Earlier ones define names for it.
pub fn parse(texts: &[String]) -> Result<AvroSchemaRef, DataError> {
    let mut parser = Parser::default();
    let mut last = None;
    for text in texts {
        last = Some(parser.parse(serde_json::from_str(text).map_err(invalid)?, "")?);
    }
    last.ok_or_else(|| invalid("it is empty"))
}

fn invalid(reason: impl std::fmt::Display) -> DataError {
    DataError::new(format!("the Avro schema cannot be used: {reason}"))
}

fn strings(list: Option<&Json>) -> Vec<String> {
    list.and_then(Json::as_array).into_iter().flatten().filter_map(|item| item.as_str().map(Into::into)).collect()
}

fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

#[derive(Default)]
struct Parser {
    /// The named types so far. A record is `None` while its fields are being parsed.
    named: BTreeMap<String, Option<AvroSchemaRef>>,
}

impl Parser {
    fn parse(&mut self, json: Json, namespace: &str) -> Result<AvroSchemaRef, DataError> {
        let mut properties = match json {
            Json::Array(branches) => {
                let branches =
                    branches.into_iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
                return self.finish(AvroType::Union(branches), None, Map::new());
            }
            Json::Object(members) => members,
            name => Map::from_iter([("type".into(), name)]),
        };
        let type_name = match properties.shift_remove("type") {
            Some(Json::String(name)) => name,
            Some(inner @ (Json::Object(_) | Json::Array(_))) => return self.parse(inner, namespace),
            _ => return Err(invalid("a type is missing")),
        };
        let text = |property: &str| properties.get(property).and_then(Json::as_str);
        let name = match type_name.as_str() {
            "record" | "error" | "enum" | "fixed" => {
                let name = text("name").ok_or_else(|| invalid("a name is missing"))?;
                Some(qualified(name, text("namespace").unwrap_or(namespace)))
            }
            _ => None,
        };
        let mut take = |property: &str| properties.shift_remove(property).unwrap_or_default();
        let ty = match type_name.as_str() {
            "null" => AvroType::Null,
            "boolean" => AvroType::Boolean,
            "int" => AvroType::Int,
            "long" => AvroType::Long,
            "float" => AvroType::Float,
            "double" => AvroType::Double,
            "bytes" => AvroType::Bytes,
            "string" => AvroType::String,
            "array" => AvroType::Array(self.parse(take("items"), namespace)?),
            "map" => AvroType::Map(self.parse(take("values"), namespace)?),
            "enum" => AvroType::Enum(strings(Some(&take("symbols")))),
            "fixed" => match take("size").as_u64() {
                Some(size) if size < 1 << 30 => AvroType::Fixed(size as usize),
                _ => return Err(invalid("a size is wrong")),
            },
            "record" | "error" if name.as_deref() == Some(names::ANYTHING) => AvroType::Anything,
            "record" | "error" => AvroType::Record(self.fields(name.as_deref().unwrap_or_default(), take("fields"))?),
            other => return self.look_up(other, namespace),
        };
        self.finish(ty, name, properties)
    }

    fn look_up(&self, name: &str, namespace: &str) -> Result<AvroSchemaRef, DataError> {
        match self.named.get(&qualified(name, namespace)).or(self.named.get(name)) {
            Some(Some(avro)) => Ok(avro.clone()),
            Some(None) => Err(invalid(format!("{name} contains itself, which a plugin's schema cannot express"))),
            None => Err(invalid(format!("{name:.200} is not defined"))),
        }
    }

    fn fields(&mut self, record: &str, fields: Json) -> Result<Vec<RecordField>, DataError> {
        let Json::Array(fields) = fields else { return Err(invalid(format!("{record} has no fields"))) };
        self.named.insert(record.into(), None);
        let namespace = record.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let field = |mut field: Json| {
            let ty = field.get_mut("type").map(Json::take).unwrap_or_default();
            Ok(RecordField {
                name: field["name"].as_str().ok_or_else(|| invalid("a field has no name"))?.into(),
                aliases: strings(field.get("aliases")),
                doc: field["doc"].as_str().map(Into::into),
                default: field.get("default").cloned(),
                avro: self.parse(ty, namespace)?,
            })
        };
        fields.into_iter().map(field).collect()
    }

    /// Checks the limits, and makes a named type known to the rest of the schema.
    fn finish(
        &mut self,
        ty: AvroType,
        name: Option<String>,
        properties: Map<String, Json>,
    ) -> Result<AvroSchemaRef, DataError> {
        let inner = match &ty {
            AvroType::Array(inner) | AvroType::Map(inner) => vec![inner],
            AvroType::Record(fields) => fields.iter().map(|field| &field.avro).collect(),
            AvroType::Union(branches) => branches.iter().collect(),
            _ => Vec::new(),
        };
        let size = 1 + inner.iter().map(|inner| inner.size).sum::<usize>();
        let depth = 1 + inner.iter().map(|inner| inner.depth).max().unwrap_or(0);
        if size > MAX_TYPES || depth > MAX_DEPTH {
            return Err(invalid(format!("it may have {MAX_TYPES} types, nested {MAX_DEPTH} deep")));
        }
        let avro = Arc::new(AvroSchema { ty, name, properties, size, depth });
        if let Some(name) = &avro.name {
            self.named.insert(name.clone(), Some(avro.clone()));
        }
        Ok(avro)
    }
}
