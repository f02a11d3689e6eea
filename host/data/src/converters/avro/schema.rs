//! Avro schemas, parsed.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_model::{DataError, MAX_DEPTH};
use serde_json::{Map, Value as Json};

/// Confluent's names for what Connect has and Avro lacks, and the reverse.
pub mod names {
    pub const SPACE: &str = "io.confluent.connect.avro";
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
/// A name can stand for a large type, so a short schema can be a huge tree.
const MAX_NODES: usize = 200_000;

pub type NodeRef = Arc<Node>;

pub struct Node {
    pub kind: Kind,
    /// In full, for a record, an enum or a fixed.
    pub name: Option<String>,
    /// The members of its JSON object, but for the types inside it.
    pub properties: Map<String, Json>,
    /// How many nodes it has, and how deep, with every name expanded.
    extent: (usize, usize),
}

pub enum Kind {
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
    Array(NodeRef),
    Map(NodeRef),
    Record(Vec<RecordField>),
    Union(Vec<NodeRef>),
    /// The record that stands for a value with no schema.
    Anything,
}

pub struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub doc: Option<String>,
    pub default: Option<Json>,
    pub node: NodeRef,
}

pub fn simple_name(full: &str) -> &str {
    full.rsplit('.').next().unwrap_or(full)
}

impl Node {
    pub fn text(&self, property: &str) -> Option<&str> {
        self.properties.get(property)?.as_str()
    }

    pub fn number(&self, property: &str) -> Option<i64> {
        self.properties.get(property)?.as_i64()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    /// What tells it from the other branches of a union.
    pub fn label(&self) -> &str {
        match self.kind {
            Kind::Null => "null",
            Kind::Boolean => "boolean",
            Kind::Int => "int",
            Kind::Long => "long",
            Kind::Float => "float",
            Kind::Double => "double",
            Kind::Bytes => "bytes",
            Kind::String => "string",
            Kind::Array(_) => "array",
            Kind::Map(_) => "map",
            _ => self.name.as_deref().unwrap_or("union"),
        }
    }

    /// The key and the value, if this is an array that stands for a map.
    pub fn map_entry(&self) -> Option<(&RecordField, &RecordField)> {
        let Kind::Array(entry) = &self.kind else { return None };
        let is_entry = entry.label() == names::MAP_ENTRY || entry.text(names::INTERNAL_TYPE) == Some("MapEntry");
        match &entry.kind {
            Kind::Record(fields) if is_entry && fields.iter().map(|field| &field.name).eq(["key", "value"]) => {
                Some((&fields[0], &fields[1]))
            }
            _ => None,
        }
    }

    /// The one branch of a union that is not null, or else the node itself.
    pub fn unwrapped(&self) -> &Self {
        let Kind::Union(branches) = &self.kind else { return self };
        match branches.iter().filter(|branch| !branch.is_null()).collect::<Vec<_>>()[..] {
            [only] => only,
            _ => self,
        }
    }
}

/// The last text is the schema. Earlier ones define names for it.
pub fn parse(texts: &[String]) -> Result<NodeRef, DataError> {
    let (mut parser, mut root) = (Parser::default(), Err(invalid("it is empty")));
    for text in texts {
        root = Ok(parser.node(serde_json::from_str(text).map_err(invalid)?, "")?);
    }
    root
}

fn invalid(reason: impl std::fmt::Display) -> DataError {
    DataError::new(format!("the Avro schema cannot be used: {reason}"))
}

fn strings(list: Option<&Json>) -> Vec<String> {
    list.and_then(Json::as_array).into_iter().flatten().filter_map(|item| item.as_str().map(Into::into)).collect()
}

fn qualified(name: &str, space: &str) -> String {
    if name.contains('.') || space.is_empty() { name.into() } else { format!("{space}.{name}") }
}

#[derive(Default)]
struct Parser {
    /// `None` while it is being defined.
    named: BTreeMap<String, Option<NodeRef>>,
}

impl Parser {
    fn node(&mut self, json: Json, space: &str) -> Result<NodeRef, DataError> {
        let mut properties = match json {
            Json::Array(branches) => {
                let branches = branches.into_iter().map(|branch| self.node(branch, space)).collect::<Result<_, _>>()?;
                return self.finish(Kind::Union(branches), None, Map::new());
            }
            Json::Object(members) => members,
            name => Map::from_iter([("type".into(), name)]),
        };
        let ty = match properties.shift_remove("type") {
            Some(Json::String(ty)) => ty,
            Some(inner @ (Json::Object(_) | Json::Array(_))) => return self.node(inner, space),
            _ => return Err(invalid("a type is missing")),
        };
        let text = |property: &str| properties.get(property).and_then(Json::as_str);
        let name = matches!(ty.as_str(), "record" | "error" | "enum" | "fixed")
            .then(|| {
                text("name")
                    .map(|name| qualified(name, text("namespace").unwrap_or(space)))
                    .ok_or_else(|| invalid("a name is missing"))
            })
            .transpose()?;
        let mut take = |property: &str| properties.shift_remove(property).unwrap_or_default();
        let kind = match ty.as_str() {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" => Kind::Array(self.node(take("items"), space)?),
            "map" => Kind::Map(self.node(take("values"), space)?),
            "enum" => Kind::Enum(strings(Some(&take("symbols")))),
            "fixed" => Kind::Fixed(
                take("size").as_u64().filter(|size| *size < 1 << 30).ok_or_else(|| invalid("a size is wrong"))?
                    as usize,
            ),
            "record" | "error" if name.as_deref() == Some(names::ANYTHING) => Kind::Anything,
            "record" | "error" => Kind::Record(self.fields(name.as_deref().unwrap_or_default(), take("fields"))?),
            other => return self.look_up(other, space),
        };
        self.finish(kind, name, properties)
    }

    fn look_up(&self, name: &str, space: &str) -> Result<NodeRef, DataError> {
        match self.named.get(&qualified(name, space)).or(self.named.get(name)) {
            Some(Some(node)) => Ok(node.clone()),
            Some(None) => Err(invalid(format!("{name} contains itself, which a plugin's schema cannot express"))),
            None => Err(invalid(format!("{name:.200} is not defined"))),
        }
    }

    fn fields(&mut self, record: &str, fields: Json) -> Result<Vec<RecordField>, DataError> {
        let Json::Array(fields) = fields else { return Err(invalid(format!("{record} has no fields"))) };
        self.named.insert(record.into(), None);
        let space = record.rsplit_once('.').map_or("", |(space, _)| space);
        let field = |mut field: Json| {
            let ty = field.get_mut("type").map(Json::take).unwrap_or_default();
            Ok(RecordField {
                name: field["name"].as_str().ok_or_else(|| invalid("a field has no name"))?.into(),
                aliases: strings(field.get("aliases")),
                doc: field["doc"].as_str().map(Into::into),
                default: field.get("default").cloned(),
                node: self.node(ty, space)?,
            })
        };
        fields.into_iter().map(field).collect()
    }

    fn finish(
        &mut self,
        kind: Kind,
        name: Option<String>,
        properties: Map<String, Json>,
    ) -> Result<NodeRef, DataError> {
        let inner = match &kind {
            Kind::Array(inner) | Kind::Map(inner) => vec![inner],
            Kind::Record(fields) => fields.iter().map(|field| &field.node).collect(),
            Kind::Union(branches) => branches.iter().collect(),
            _ => Vec::new(),
        };
        let extent =
            inner.iter().fold((1, 1), |(nodes, depth), one| (nodes + one.extent.0, depth.max(one.extent.1 + 1)));
        if extent.0 > MAX_NODES || extent.1 > MAX_DEPTH {
            return Err(invalid(format!("it may have {MAX_NODES} types, nested {MAX_DEPTH} deep")));
        }
        let node = Arc::new(Node { kind, name, properties, extent });
        self.named.extend(node.name.clone().map(|name| (name, Some(node.clone()))));
        Ok(node)
    }
}
