//! The Avro schema that Confluent's converter makes of a Connect schema, member for member.

use std::collections::BTreeMap;

use ferrule_model::{DataError, Field, Logical, Schema, Type, Value};
use serde_json::{Map, Value as Json, json};

use crate::options::MappingOptions;
use crate::schema::{DEFAULT_PRECISION, names, simple_name};
use crate::scrubbed;

pub fn avro_schema(schema: Option<&Schema>, options: MappingOptions) -> Result<Json, DataError> {
    let mut translator = Translator { options, defined: BTreeMap::new(), unnamed: Vec::new() };
    schema.map_or_else(|| Ok(anything()), |schema| translator.translate(schema, ""))
}

/// Returns the schema under which Confluent writes a value that has no Connect schema.
fn anything() -> Json {
    let optional = |name: &str, ty: Json| json!({ "name": name, "type": ["null", ty], "default": null });
    let entry_fields = ["key", "value"].map(|name| json!({ "name": name, "type": "Anything" }));
    let entry = json!({ "type": "record", "name": "MapEntry", "fields": entry_fields });
    let scalars = ["boolean", "bytes", "double", "float", "int", "long", "string"].map(|ty| optional(ty, ty.into()));
    let lists = [("array", "Anything".into()), ("map", entry)];
    let lists = lists.map(|(name, items): (_, Json)| optional(name, json!({ "type": "array", "items": items })));
    let fields = [&scalars[..], &lists].concat();
    json!({ "type": "record", "name": "Anything", "namespace": names::NAMESPACE, "fields": fields })
}

impl MappingOptions {
    /// Whether a map with these keys is an Avro map, and not an array of entries.
    pub fn is_avro_map(self, keys: &Schema) -> bool {
        matches!(keys.ty(), Type::String) && (!keys.is_optional() || self.optional_map_keys)
    }

    /// Applies `scrub.invalid.names`.
    pub fn scrubbed(self, name: &str) -> String {
        if self.scrub_names { scrubbed(name) } else { name.into() }
    }

    fn check_distinct(self, fields: &[Field]) -> Result<(), DataError> {
        let mut originals = BTreeMap::new();
        for name in fields.iter().map(Field::name) {
            if let Some(other) = originals.insert(self.scrubbed(name), name) {
                return Err(DataError::new(format!(
                    "the fields '{other}' and '{name}' would have the same name in Avro. Rename one with ReplaceField"
                )));
            }
        }
        Ok(())
    }

    fn valid_name(self, name: &str) -> Result<String, DataError> {
        let name = self.scrubbed(name);
        let is_valid = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(|character| character.is_alphanumeric() || character == '_');
        let remedy = "Rename it, or set scrub.invalid.names=true on the converter";
        if is_valid {
            Ok(name)
        } else {
            Err(DataError::new(format!("Avro does not allow the name '{name}'. {remedy}")))
        }
    }
}

struct Translator<'a> {
    options: MappingOptions,
    /// The `identity` of each type by its full name. Avro defines a name once, and then only refers to it.
    defined: BTreeMap<String, String>,
    /// The structs that have no name, each with the one that it was given.
    unnamed: Vec<(&'a Schema, String)>,
}

/// Returns a text that is equal for schemas which differ only in being optional or in their default.
fn identity(schema: &Schema) -> String {
    schema.with_type(schema.ty().clone()).json().into()
}

impl<'a> Translator<'a> {
    /// `namespace` is that of the enclosing record.
    fn translate(&mut self, schema: &'a Schema, namespace: &str) -> Result<Json, DataError> {
        if schema.name() == Some(names::UNION) {
            let null = schema.is_optional().then_some(Ok(Json::from("null")));
            let branches = schema.fields().iter().map(|field| self.translate_required(field.schema(), namespace));
            return null.into_iter().chain(branches).collect();
        }
        let required = self.translate_required(schema, namespace)?;
        if !schema.is_optional() {
            return Ok(required);
        }
        // A field's default must be of the union's first type.
        let has_default = schema.default_value() != Value::Null && !matches!(schema.ty(), Type::Struct(_));
        Ok(if has_default { json!([required, "null"]) } else { json!(["null", required]) })
    }

    /// Translates a schema as if it were not optional.
    fn translate_required(&mut self, schema: &'a Schema, namespace: &str) -> Result<Json, DataError> {
        let fixed_size = schema.parameter(names::FIXED_SIZE).and_then(|size| size.parse::<u32>().ok());
        let enum_name = schema.parameter(names::ENUM).filter(|_| self.options.enhanced);
        let mut base = match (schema.ty(), schema.name().zip(fixed_size), enum_name) {
            (Type::Boolean, ..) => json!({ "type": "boolean" }),
            (Type::Int8 | Type::Int16 | Type::Int32, ..) => json!({ "type": "int" }),
            (Type::Int64, ..) => json!({ "type": "long" }),
            (Type::Float32, ..) => json!({ "type": "float" }),
            (Type::Float64, ..) => json!({ "type": "double" }),
            (Type::String, _, None) => json!({ "type": "string" }),
            (Type::Bytes, None, _) => json!({ "type": "bytes" }),
            (Type::Bytes, Some((name, size)), _) => {
                self.define("fixed", name, schema, namespace, |_, _| Ok(json!({ "size": size })))?
            }
            (Type::String, _, Some(name)) => {
                self.define("enum", name, schema, namespace, |_, _| Ok(symbols(schema, name)))?
            }
            (Type::Array(items), ..) => json!({ "type": "array", "items": self.translate(items, namespace)? }),
            (Type::Map(keys, values), ..) if self.options.is_avro_map(keys) => {
                json!({ "type": "map", "values": self.translate(values, namespace)? })
            }
            (Type::Map(keys, values), ..) => {
                let name = schema.name().unwrap_or(names::MAP_ENTRY);
                let entry = self.define("record", name, schema, namespace, |this, namespace| {
                    let key = this.field("key", keys, None, namespace)?;
                    let value = this.field("value", values, None, namespace)?;
                    Ok(json!({ "fields": [key, value], names::INTERNAL_TYPE: schema.name().map(|_| "MapEntry") }))
                })?;
                json!({ "type": "array", "items": entry })
            }
            (Type::Struct(fields), ..) => {
                self.options.check_distinct(fields)?;
                let name = schema.name().map_or_else(|| self.default_name(schema), Into::into);
                self.define("record", &name, schema, namespace, |this, namespace| {
                    let fields = fields.iter().map(|field| {
                        let doc = schema.parameter(&format!("{}{}", names::FIELD_DOC, field.name()));
                        this.field(field.name(), field.schema(), doc, namespace)
                    });
                    let fields = fields.collect::<Result<Json, _>>()?;
                    Ok(json!({ "doc": schema.parameter(names::RECORD_DOC), "fields": fields }))
                })?
            }
        };
        if let Json::Object(members) = &mut base {
            self.annotate(schema, members);
            // A primitive with no properties is written as its bare name.
            if members.len() == 1 {
                return Ok(base["type"].take());
            }
        }
        Ok(base)
    }

    fn default_name(&mut self, schema: &'a Schema) -> String {
        if let Some((_, name)) = self.unnamed.iter().find(|(other, _)| identity(other) == identity(schema)) {
            return name.clone();
        }
        let name = match self.unnamed.len() {
            0 => names::UNNAMED.into(),
            earlier => format!("{}{}", names::UNNAMED, earlier + 1),
        };
        self.unnamed.push((schema, name.clone()));
        name
    }

    /// Returns a named type with those members of `body` that are not null, or only its name if it was defined before.
    fn define(
        &mut self,
        ty: &str,
        name: &str,
        schema: &Schema,
        outer_namespace: &str,
        body: impl FnOnce(&mut Self, &str) -> Result<Json, DataError>,
    ) -> Result<Json, DataError> {
        let mut parts: Vec<_> = name.split('.').map(|part| self.options.scrubbed(part)).collect();
        let simple = self.options.valid_name(&parts.pop().unwrap_or_default())?;
        let namespace = parts.join(".");
        let full = if namespace.is_empty() { simple.clone() } else { format!("{namespace}.{simple}") };
        match self.defined.insert(full.clone(), identity(schema)) {
            Some(earlier) if earlier == identity(schema) => {
                return Ok(if namespace == outer_namespace { simple } else { full }.into());
            }
            Some(_) => return Err(DataError::new(format!("two different schemas would both be named {full} in Avro"))),
            None => {}
        }
        let head =
            json!({ "type": ty, "name": simple, "namespace": (namespace != outer_namespace).then_some(&namespace) });
        let inner = if namespace.is_empty() { outer_namespace } else { &namespace };
        Ok(without_nulls([head, body(self, inner)?]).into())
    }

    fn field(&mut self, name: &str, schema: &'a Schema, doc: Option<&str>, namespace: &str) -> Result<Json, DataError> {
        let ty = self.translate(schema, namespace).map_err(|error| error.in_field(name))?;
        let default = self.default_json(&schema.default_value(), schema);
        // Avro drops a default that does not fit the union's first type.
        let has_default = if ty[0] == "null" { default.is_null() } else { !default.is_null() };
        let mut field = without_nulls([json!({ "name": self.options.valid_name(name)?, "type": ty, "doc": doc })]);
        if has_default {
            field.insert("default".into(), default);
        }
        Ok(field.into())
    }

    /// Adds the logical type and the `connect.*` properties, in the order that Confluent writes them.
    fn annotate(&self, schema: &Schema, members: &mut Map<String, Json>) {
        let precision =
            schema.parameter(names::PRECISION).and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_PRECISION);
        let (decimal, logical) = match schema.logical() {
            Some(Logical::Decimal { scale }) => (json!({ "scale": scale, "precision": precision }), Some("decimal")),
            Some(Logical::Date) => (Json::Null, Some("date")),
            Some(Logical::Time) => (Json::Null, Some("time-millis")),
            Some(Logical::Timestamp) => (Json::Null, Some("timestamp-millis")),
            None => (Json::Null, None),
        };
        let parameters = |keep: fn(&str) -> bool| -> Map<_, _> {
            let kept = schema.parameters().iter().filter(|(name, _)| keep(name));
            kept.map(|(name, value)| (name.clone(), value.as_str().into())).collect()
        };
        let own_parameters = parameters(|name| name != names::FIELD_DEFAULT);
        let own_default = schema.parameter(names::FIELD_DEFAULT).is_none();
        let metadata = self.options.metadata.then(|| {
            json!({
                "connect.doc": schema.doc(),
                "connect.version": schema.version(),
                "connect.parameters": (!own_parameters.is_empty()).then_some(own_parameters),
                "connect.default": own_default.then(|| self.default_json(&schema.default_value(), schema)),
                "connect.name": schema.name(),
                "connect.type": matches!(schema.ty(), Type::Int8 | Type::Int16).then(|| schema.ty().name()),
            })
        });
        let avro_properties = parameters(|name| name.starts_with("avro")).into();
        members.extend(without_nulls([
            decimal,
            metadata.unwrap_or_default(),
            json!({ "logicalType": logical }),
            avro_properties,
        ]));
    }

    fn default_json(&self, value: &Value, schema: &Schema) -> Json {
        let latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>().into();
        match (value, schema.ty()) {
            (Value::Boolean(flag), _) => (*flag).into(),
            (Value::Int8(n), _) => (*n).into(),
            (Value::Int16(n), _) => (*n).into(),
            (Value::Int32(n) | Value::Date(n) | Value::Time(n), _) => (*n).into(),
            (Value::Int64(n) | Value::Timestamp(n), _) => (*n).into(),
            (Value::Float32(n), _) => n.to_string().parse::<f64>().ok().into(),
            (Value::Float64(n), _) => (*n).into(),
            (Value::String(text), _) => text.as_str().into(),
            (Value::Bytes(bytes), _) => latin1(bytes),
            (Value::Decimal(decimal), _) => latin1(&decimal.unscaled),
            (Value::Array(values), Type::Array(items)) => {
                values.iter().map(|item| self.default_json(item, items)).collect()
            }
            (Value::Map(entries), Type::Map(keys, values)) => {
                let entries =
                    entries.iter().map(|(key, value)| (self.default_json(key, keys), self.default_json(value, values)));
                match self.options.is_avro_map(keys) {
                    true => entries.map(|(key, value)| (key.as_str().unwrap_or_default().to_owned(), value)).collect(),
                    false => entries.map(|(key, value)| json!({ "key": key, "value": value })).collect(),
                }
            }
            (Value::Struct(values), Type::Struct(fields)) => {
                let mut members = fields.iter().zip(values).map(|(field, value)| {
                    (self.options.scrubbed(field.name()), self.default_json(value, field.schema()))
                });
                if schema.name() == Some(names::UNION) {
                    members.next().unwrap_or_default().1
                } else {
                    members.collect()
                }
            }
            _ => Json::Null,
        }
    }
}

fn symbols(schema: &Schema, name: &str) -> Json {
    let symbols = schema.parameters().iter().filter_map(|(key, _)| key.strip_prefix(names::ENUM)?.strip_prefix('.'));
    let about = |prefix: &str| schema.parameter(&format!("{prefix}{}", simple_name(name)));
    let symbols: Json = symbols.collect();
    json!({ "doc": about(names::ENUM_DOC), "symbols": symbols, "default": about(names::ENUM_DEFAULT) })
}

/// Merges the members of the objects in order, leaving out those that are null.
fn without_nulls(objects: impl IntoIterator<Item = Json>) -> Map<String, Json> {
    let members =
        objects.into_iter().flat_map(|object| if let Json::Object(members) = object { members } else { Map::new() });
    members.filter(|(_, value)| !value.is_null()).collect()
}
