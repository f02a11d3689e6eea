//! Connect's schemas.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use crate::calendar::DAY_MS;
use crate::escape::write_string;

pub type SchemaRef = Arc<Schema>;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const DATE: &str = "org.apache.kafka.connect.data.Date";
const TIME: &str = "org.apache.kafka.connect.data.Time";
const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";

#[derive(Clone, Debug)]
pub enum Type {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    String,
    Bytes,
    Array(SchemaRef),
    Map(SchemaRef, SchemaRef),
    Struct(Vec<Field>),
}

impl Type {
    /// The name that JSON schemas use.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float32 => "float",
            Self::Float64 => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Map(..) => "map",
            Self::Struct(_) => "struct",
        }
    }
}

/// Connect's logical types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logical {
    Decimal { scale: i32 },
    Date,
    Time,
    Timestamp,
}

#[derive(Clone, Debug)]
pub struct Field {
    name: String,
    schema: SchemaRef,
    /// The field's name as `,"name":`, so that it is escaped once and not for every record.
    pub(crate) json_label: Vec<u8>,
}

impl Field {
    pub fn new(name: impl Into<String>, schema: impl Into<SchemaRef>) -> Self {
        let name = name.into();
        let mut json_label = vec![b','];
        write_string(&name, &mut json_label);
        json_label.push(b':');
        Self { name, schema: schema.into(), json_label }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

/// A schema is built by chaining calls, and then shared as a [`SchemaRef`]. Make each one once and reuse it.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) ty: Type,
    pub(crate) optional: bool,
    pub(crate) name: Option<String>,
    pub(crate) version: Option<i32>,
    pub(crate) doc: Option<String>,
    pub(crate) parameters: Vec<(String, String)>,
    /// The default value, in MessagePack.
    pub(crate) default: Option<Vec<u8>>,
    logical: Option<Logical>,
    /// The integers that are valid under this schema. The range is empty unless the type is an integer.
    pub(crate) integers: RangeInclusive<i64>,
    /// The text of [`Schema::json`], which is made when it is first asked for.
    pub(crate) json: OnceLock<String>,
}

impl Schema {
    /// A required schema with no name.
    pub fn new(ty: Type) -> Self {
        Self {
            integers: integer_range(&ty, None),
            ty,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
            logical: None,
            json: OnceLock::new(),
        }
    }

    pub fn structure<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        Self::new(Type::Struct(fields.into_iter().map(|(name, schema)| Field::new(name, schema)).collect()))
    }

    pub fn of(logical: Logical) -> Self {
        match logical {
            Logical::Decimal { scale } => {
                Self::new(Type::Bytes).named(DECIMAL).with_parameter("scale", scale.to_string())
            }
            Logical::Date => Self::new(Type::Int32).named(DATE),
            Logical::Time => Self::new(Type::Int32).named(TIME),
            Logical::Timestamp => Self::new(Type::Int64).named(TIMESTAMP),
        }
        .with_version(1)
    }

    pub fn optional(self) -> Self {
        self.changed(|schema| schema.optional = true)
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        self.changed(|schema| schema.name = Some(name.into()))
    }

    pub fn with_version(self, version: i32) -> Self {
        self.changed(|schema| schema.version = Some(version))
    }

    pub fn with_doc(self, doc: impl Into<String>) -> Self {
        self.changed(|schema| schema.doc = Some(doc.into()))
    }

    /// A parameter that is already set keeps its position.
    pub fn with_parameter(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        let value = value.into();
        self.changed(|schema| match schema.parameters.iter_mut().find(|(known, _)| *known == name) {
            Some(known) => known.1 = value,
            None => schema.parameters.push((name, value)),
        })
    }

    /// Does what `with_parameter` would do for each, but in linear time.
    pub fn with_parameters(self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        self.changed(|schema| {
            let mut positions = HashMap::new();
            for (name, value) in std::mem::take(&mut schema.parameters).into_iter().chain(more) {
                let position = *positions.entry(name.clone()).or_insert(schema.parameters.len());
                match schema.parameters.get_mut(position) {
                    Some(known) => known.1 = value,
                    None => schema.parameters.push((name, value)),
                }
            }
        })
    }

    /// Applies a change, and works out again the members that follow from the others.
    pub(crate) fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self.json = OnceLock::new();
        self.logical = match (self.name(), &self.ty) {
            (Some(DECIMAL), Type::Bytes) => {
                self.parameter("scale").and_then(|scale| scale.parse().ok()).map(|scale| Logical::Decimal { scale })
            }
            (Some(DATE), Type::Int32) => Some(Logical::Date),
            (Some(TIME), Type::Int32) => Some(Logical::Time),
            (Some(TIMESTAMP), Type::Int64) => Some(Logical::Timestamp),
            _ => None,
        };
        self.integers = integer_range(&self.ty, self.logical);
        self
    }

    /// Returns a required schema of another type, with this one's name, version, doc and parameters and no default.
    pub fn with_type(&self, ty: Type) -> Self {
        Self::new(ty).changed(|schema| {
            schema.name.clone_from(&self.name);
            schema.version = self.version;
            schema.doc.clone_from(&self.doc);
            schema.parameters.clone_from(&self.parameters);
        })
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn is_optional(&self) -> bool {
        self.optional
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn version(&self) -> Option<i32> {
        self.version
    }

    pub fn doc(&self) -> Option<&str> {
        self.doc.as_deref()
    }

    pub fn parameters(&self) -> &[(String, String)] {
        &self.parameters
    }

    pub fn logical(&self) -> Option<Logical> {
        self.logical
    }

    /// Whether the schema has a logical type's name, but not its base type or parameters.
    pub(crate) fn is_broken_logical(&self) -> bool {
        self.logical.is_none() && matches!(self.name(), Some(DECIMAL | DATE | TIME | TIMESTAMP))
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Returns no fields unless this is a struct.
    pub fn fields(&self) -> &[Field] {
        match &self.ty {
            Type::Struct(fields) => fields,
            _ => &[],
        }
    }
}

fn integer_range(ty: &Type, logical: Option<Logical>) -> RangeInclusive<i64> {
    match ty {
        _ if logical == Some(Logical::Time) => 0..=DAY_MS,
        Type::Int8 => i8::MIN.into()..=i8::MAX.into(),
        Type::Int16 => i16::MIN.into()..=i16::MAX.into(),
        Type::Int32 => i32::MIN.into()..=i32::MAX.into(),
        Type::Int64 => i64::MIN..=i64::MAX,
        _ => RangeInclusive::new(1, 0),
    }
}
