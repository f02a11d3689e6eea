//! The Connect schema that Confluent's converter makes of an Avro schema.

use ferrule_model::{DataError, Field, Logical, Schema, Type, Value};
use serde_json::Value as Json;

use super::Options;
use super::schema::{DEFAULT_PRECISION, Kind, Node, NodeRef, RecordField, names, simple_name};

impl Options {
    /// The branch that stands for the whole union. Any other union becomes a struct with a field for each branch.
    pub fn sole_branch(self, branches: &[NodeRef]) -> Option<&NodeRef> {
        match branches {
            [only] if self.flatten_singletons => Some(only),
            [null, other] | [other, null] if null.is_null() => Some(other),
            _ => None,
        }
    }

    pub fn branch_name(self, branch: &Node) -> &str {
        if self.enhanced { branch.label() } else { simple_name(branch.label()) }
    }

    /// `default` is that of the record's field which has this type.
    pub fn connect_schema(self, node: &Node, default: Option<&Json>) -> Result<Schema, DataError> {
        let mut schema = match &node.kind {
            Kind::Union(branches) => match self.sole_branch(branches) {
                Some(only) if branches.len() == 1 => return self.connect_schema(only, None),
                Some(only) => return Ok(self.connect_schema(only, None)?.optional()),
                None => self.union(branches)?,
            },
            _ => self.base(node)?,
        };
        if let Some(doc) = node.text("connect.doc").filter(|_| self.metadata) {
            schema = schema.with_doc(doc);
        }
        if let Some(version) = node.number("connect.version").and_then(|version| version.try_into().ok()) {
            schema = schema.with_version(version);
        }
        let parameters = node.properties.get("connect.parameters").and_then(Json::as_object).filter(|_| self.metadata);
        let passed_on = node.properties.iter().filter(|(name, _)| name.starts_with("avro"));
        let as_text = |(name, value): (&String, &Json)| {
            (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
        };
        schema = schema.with_parameters(parameters.into_iter().flatten().chain(passed_on).map(as_text));
        let own_default = node.properties.get("connect.default");
        if self.metadata && default.is_some() && own_default.is_none() {
            schema = schema.with_parameter(names::FIELD_DEFAULT, "true");
        }
        let name = node.text("connect.name").or(node.name.as_deref()).filter(|name| !name.starts_with(names::UNNAMED));
        if let Some(name) = name.filter(|_| schema.name().is_none()) {
            schema = schema.named(name);
        }
        // A default that does not fit its type is ignored, as it is by Confluent's converter.
        let default = default.or(own_default).and_then(|json| default_value(json, &schema));
        Ok(default.and_then(|value| schema.clone().with_default(&value).ok()).unwrap_or(schema))
    }

    fn base(self, node: &Node) -> Result<Schema, DataError> {
        let inner = |node: &Node| self.connect_schema(node, None).map(Into::into);
        let noted = |schema: Schema, name: String, text: Option<&str>| match text.filter(|_| self.metadata) {
            Some(text) => schema.with_parameter(name, text),
            None => schema,
        };
        Ok(match (&node.kind, node.text("logicalType"), node.map_entry()) {
            (Kind::Boolean, ..) => Schema::new(Type::Boolean),
            (Kind::Int, Some("date"), _) => Schema::of(Logical::Date),
            (Kind::Int, Some("time-millis"), _) => Schema::of(Logical::Time),
            (Kind::Int, ..) => Schema::new(match node.text("connect.type") {
                Some("int8") => Type::Int8,
                Some("int16") => Type::Int16,
                _ => Type::Int32,
            }),
            (Kind::Long, Some("timestamp-millis"), _) => Schema::of(Logical::Timestamp),
            (Kind::Long, ..) => Schema::new(Type::Int64),
            (Kind::Float, ..) => Schema::new(Type::Float32),
            (Kind::Double, ..) => Schema::new(Type::Float64),
            (Kind::String, ..) => Schema::new(Type::String),
            (Kind::Bytes, ..) => binary(node),
            (Kind::Fixed(size), ..) => binary(node).with_parameter(names::FIXED_SIZE, size.to_string()),
            (Kind::Enum(symbols), ..) => {
                let about = |prefix: &str| format!("{prefix}{}", simple_name(node.label()));
                let schema = noted(Schema::new(Type::String), about(names::ENUM_DOC), node.text("doc"));
                let schema = noted(schema, about(names::ENUM_DEFAULT), node.text("default"));
                let symbols = symbols.iter().map(|symbol| (format!("{}.{symbol}", names::ENUM), symbol.clone()));
                schema.with_parameter(names::ENUM, node.label()).with_parameters(symbols)
            }
            (_, _, Some((key, value))) => Schema::new(Type::Map(inner(&key.node)?, inner(&value.node)?)),
            (Kind::Array(items), ..) => Schema::new(Type::Array(inner(items)?)),
            (Kind::Map(values), ..) => Schema::new(Type::Map(Schema::new(Type::String).into(), inner(values)?)),
            (Kind::Record(fields), ..) => {
                let field = |RecordField { name, node, default, .. }: &RecordField| {
                    let schema = self.connect_schema(node, default.as_ref()).map_err(|error| error.in_field(name))?;
                    Ok(Field::new(name, schema))
                };
                let schema = structure(fields.iter().map(field).collect::<Result<_, DataError>>()?)?;
                let schema = noted(schema, names::RECORD_DOC.into(), node.text("doc"));
                let doc =
                    |field: &RecordField| Some((format!("{}{}", names::FIELD_DOC, field.name), field.doc.clone()?));
                schema.with_parameters(fields.iter().filter(|_| self.metadata).filter_map(doc))
            }
            _ => return Err(DataError::new(format!("Connect has no type for Avro's {} in this place", node.label()))),
        })
    }

    fn union(self, branches: &[NodeRef]) -> Result<Schema, DataError> {
        let field =
            |branch: &NodeRef| Ok(Field::new(self.branch_name(branch), self.connect_schema(branch, None)?.optional()));
        let fields = branches.iter().filter(|branch| !branch.is_null()).map(field);
        let schema = structure(fields.collect::<Result<_, DataError>>()?)?.named(names::UNION);
        Ok(if branches.iter().any(|branch| branch.is_null()) { schema.optional() } else { schema })
    }
}

fn structure(fields: Vec<Field>) -> Result<Schema, DataError> {
    let mut names = std::collections::BTreeSet::new();
    match fields.iter().find(|field| !names.insert(field.name())) {
        Some(twice) => Err(DataError::new(format!(
            "two fields would be named '{}'. For a union, set enhanced.avro.schema.support=true",
            twice.name()
        ))),
        None => Ok(Schema::new(Type::Struct(fields))),
    }
}

fn binary(node: &Node) -> Schema {
    if node.text("logicalType") != Some("decimal") {
        return Schema::new(Type::Bytes);
    }
    let decimal = Schema::of(Logical::Decimal { scale: node.number("scale").unwrap_or(0) as i32 });
    let precision = node.number("precision").filter(|precision| *precision != DEFAULT_PRECISION);
    precision
        .into_iter()
        .fold(decimal, |decimal, precision| decimal.with_parameter(names::PRECISION, precision.to_string()))
}

/// Under a schema, any integer packs like a narrower one or a date, and bytes like a decimal.
pub fn default_value(json: &Json, schema: &Schema) -> Option<Value> {
    Some(match (json, schema.ty()) {
        (Json::Null, _) => Value::Null,
        (_, Type::Struct(fields)) if schema.name() == Some(names::UNION) => {
            let first = default_value(json, fields.first()?.schema())?;
            Value::Struct(std::iter::once(first).chain(vec![Value::Null; fields.len() - 1]).collect())
        }
        (Json::Bool(flag), Type::Boolean) => (*flag).into(),
        (Json::Number(number), Type::Float32 | Type::Float64) => number.as_f64()?.into(),
        (Json::Number(number), _) => number.as_i64()?.into(),
        (Json::String(text), Type::String) => text.as_str().into(),
        (Json::String(text), Type::Bytes) => {
            Value::Bytes(text.chars().map(|one| one.try_into().ok()).collect::<Option<_>>()?)
        }
        (Json::Array(values), Type::Array(items)) => {
            Value::Array(values.iter().map(|item| default_value(item, items)).collect::<Option<_>>()?)
        }
        (Json::Array(entries), Type::Map(keys, values)) => {
            let entry = |entry: &Json| default_value(&entry["key"], keys).zip(default_value(&entry["value"], values));
            Value::Map(entries.iter().map(entry).collect::<Option<_>>()?)
        }
        (Json::Object(members), Type::Map(_, values)) => {
            let entry = |(key, value): (&String, _)| Some((key.as_str().into(), default_value(value, values)?));
            Value::Map(members.iter().map(entry).collect::<Option<_>>()?)
        }
        (Json::Object(_), Type::Struct(fields)) => Value::Struct(
            fields.iter().map(|field| default_value(&json[field.name()], field.schema())).collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}
