//! The Connect schema that Confluent's converter makes of an Avro schema.

use ferrule_model::{DataError, Field, Logical, Schema, Type, Value};
use serde_json::Value as Json;

use crate::options::MappingOptions;
use crate::schema::{AvroSchema, AvroSchemaRef, AvroType, DEFAULT_PRECISION, RecordField, names, simple_name};

impl MappingOptions {
    /// Returns the branch that stands for the whole union. Any other union becomes a struct with a field per branch.
    pub fn single_branch(self, branches: &[AvroSchemaRef]) -> Option<&AvroSchemaRef> {
        match branches {
            [only] if self.flatten_singletons => Some(only),
            [null, other] | [other, null] if null.is_null() => Some(other),
            _ => None,
        }
    }

    fn branch_name(self, branch: &AvroSchema) -> &str {
        if self.enhanced { branch.label() } else { simple_name(branch.label()) }
    }

    /// `default` is that of the record's field which has this type.
    pub fn connect_schema(self, avro: &AvroSchema, default: Option<&Json>) -> Result<Schema, DataError> {
        let mut schema = match &avro.ty {
            AvroType::Union(branches) => match self.single_branch(branches) {
                Some(only) if branches.len() == 1 => return self.connect_schema(only, None),
                Some(only) => return Ok(self.connect_schema(only, None)?.optional()),
                None => self.union(branches)?,
            },
            _ => self.base_schema(avro)?,
        };
        if let Some(doc) = avro.text_property("connect.doc").filter(|_| self.metadata) {
            schema = schema.with_doc(doc);
        }
        if let Some(version) = avro.number_property("connect.version").and_then(|version| version.try_into().ok()) {
            schema = schema.with_version(version);
        }
        let parameters = avro.properties.get("connect.parameters").and_then(Json::as_object).filter(|_| self.metadata);
        let avro_properties = avro.properties.iter().filter(|(name, _)| name.starts_with("avro"));
        let as_text = |(name, value): (&String, &Json)| {
            (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
        };
        schema = schema.with_parameters(parameters.into_iter().flatten().chain(avro_properties).map(as_text));
        let own_default = avro.properties.get("connect.default");
        if self.metadata && default.is_some() && own_default.is_none() {
            schema = schema.with_parameter(names::FIELD_DEFAULT, "true");
        }
        let name = avro
            .text_property("connect.name")
            .or(avro.name.as_deref())
            .filter(|name| !name.starts_with(names::UNNAMED));
        if let Some(name) = name.filter(|_| schema.name().is_none()) {
            schema = schema.named(name);
        }
        // A default that does not fit its type is ignored, as it is by Confluent's converter.
        let default = default.or(own_default).and_then(|json| default_value(json, &schema));
        Ok(default.and_then(|value| schema.clone().with_default(&value).ok()).unwrap_or(schema))
    }

    /// Translates the type, without the `connect.*` properties that every type may have.
    fn base_schema(self, avro: &AvroSchema) -> Result<Schema, DataError> {
        let inner = |avro: &AvroSchema| self.connect_schema(avro, None).map(Into::into);
        let with_metadata = |schema: Schema, name: String, text: Option<&str>| match text.filter(|_| self.metadata) {
            Some(text) => schema.with_parameter(name, text),
            None => schema,
        };
        Ok(match (&avro.ty, avro.text_property("logicalType"), avro.map_entry()) {
            (AvroType::Boolean, ..) => Schema::new(Type::Boolean),
            (AvroType::Int, Some("date"), _) => Schema::of(Logical::Date),
            (AvroType::Int, Some("time-millis"), _) => Schema::of(Logical::Time),
            (AvroType::Int, ..) => Schema::new(match avro.text_property("connect.type") {
                Some("int8") => Type::Int8,
                Some("int16") => Type::Int16,
                _ => Type::Int32,
            }),
            (AvroType::Long, Some("timestamp-millis"), _) => Schema::of(Logical::Timestamp),
            (AvroType::Long, ..) => Schema::new(Type::Int64),
            (AvroType::Float, ..) => Schema::new(Type::Float32),
            (AvroType::Double, ..) => Schema::new(Type::Float64),
            (AvroType::String, ..) => Schema::new(Type::String),
            (AvroType::Bytes, ..) => binary(avro),
            (AvroType::Fixed(size), ..) => binary(avro).with_parameter(names::FIXED_SIZE, size.to_string()),
            (AvroType::Enum(symbols), ..) => {
                let about = |prefix: &str| format!("{prefix}{}", simple_name(avro.label()));
                let schema =
                    with_metadata(Schema::new(Type::String), about(names::ENUM_DOC), avro.text_property("doc"));
                let schema = with_metadata(schema, about(names::ENUM_DEFAULT), avro.text_property("default"));
                let symbols = symbols.iter().map(|symbol| (format!("{}.{symbol}", names::ENUM), symbol.clone()));
                schema.with_parameter(names::ENUM, avro.label()).with_parameters(symbols)
            }
            (_, _, Some((key, value))) => Schema::new(Type::Map(inner(&key.avro)?, inner(&value.avro)?)),
            (AvroType::Array(items), ..) => Schema::new(Type::Array(inner(items)?)),
            (AvroType::Map(values), ..) => Schema::new(Type::Map(Schema::new(Type::String).into(), inner(values)?)),
            (AvroType::Record(fields), ..) => {
                let field = |RecordField { name, avro, default, .. }: &RecordField| {
                    let schema = self.connect_schema(avro, default.as_ref()).map_err(|error| error.in_field(name))?;
                    Ok(Field::new(name, schema))
                };
                let schema = structure(fields.iter().map(field).collect::<Result<_, DataError>>()?)?;
                let schema = with_metadata(schema, names::RECORD_DOC.into(), avro.text_property("doc"));
                let doc =
                    |field: &RecordField| Some((format!("{}{}", names::FIELD_DOC, field.name), field.doc.clone()?));
                schema.with_parameters(fields.iter().filter(|_| self.metadata).filter_map(doc))
            }
            _ => return Err(DataError::new(format!("Connect has no type for Avro's {} in this place", avro.label()))),
        })
    }

    fn union(self, branches: &[AvroSchemaRef]) -> Result<Schema, DataError> {
        let field = |branch: &AvroSchemaRef| {
            Ok(Field::new(self.branch_name(branch), self.connect_schema(branch, None)?.optional()))
        };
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

fn binary(avro: &AvroSchema) -> Schema {
    if avro.text_property("logicalType") != Some("decimal") {
        return Schema::new(Type::Bytes);
    }
    let decimal = Schema::of(Logical::Decimal { scale: avro.number_property("scale").unwrap_or(0) as i32 });
    match avro.number_property("precision") {
        None | Some(DEFAULT_PRECISION) => decimal,
        Some(precision) => decimal.with_parameter(names::PRECISION, precision.to_string()),
    }
}

/// Converts an Avro default to a value that is fit only to be packed under `schema`. There an int64 packs like a
/// narrower integer or a date, and bytes pack like a decimal.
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
