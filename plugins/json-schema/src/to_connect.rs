//! From a JSON Schema to a Connect schema. What no Connect schema can describe becomes a string of JSON.

use ferrule_sdk::model::json::{Document, JSON_TEXT, ValueReader};
use ferrule_sdk::model::{DataError, Field, MAX_DEPTH};
use ferrule_sdk::prelude::*;

use crate::references::{Documents, Located};
use crate::settings::Settings;
use crate::shape::{ENUM, ONE_OF};

/// A reference can stand for a large schema, so a short one could expand to a huge tree.
const MAX_TYPES: usize = 200_000;

type Translated<T = Schema> = Result<T, DataError>;

pub fn connect_schema(documents: &Documents, settings: &Settings) -> Translated {
    Translator { documents, settings, enclosing: Vec::new(), types: 0 }.schema(documents.root())
}

fn json_text() -> Schema {
    Schema::new(Type::String).named(JSON_TEXT).optional()
}

/// A schema, with those that `$ref` and `allOf` add to it. The first part that has a keyword decides it.
struct Parts<'a>(Vec<Located<'a>>);

impl<'a> Parts<'a> {
    fn get(&self, keyword: &str) -> Option<Located<'a>> {
        self.0.iter().find_map(|part| Some(part.at(part.json.get(keyword)?)))
    }

    fn text(&self, keyword: &str) -> Option<&'a str> {
        self.get(keyword)?.json.as_str()
    }

    fn list(&self, keyword: &str) -> Vec<Located<'a>> {
        let Some(list) = self.get(keyword) else { return Vec::new() };
        list.json.as_array().into_iter().flatten().map(|item| list.at(item)).collect()
    }

    fn branches(&self) -> Vec<Located<'a>> {
        [self.list("oneOf"), self.list("anyOf")].concat()
    }

    fn properties(&self) -> Vec<(&'a str, Located<'a>)> {
        let of_part = |part: &Located<'a>| {
            let part = *part;
            let properties = part.json["properties"].as_object().into_iter().flatten();
            properties.map(move |(name, json)| (name.as_str(), part.at(json)))
        };
        self.0.iter().flat_map(of_part).collect()
    }

    fn requires(&self, property: &str) -> bool {
        self.0.iter().filter_map(|part| part.json["required"].as_array()).flatten().any(|name| name == property)
    }

    /// A schema with no `type` has the one that its other keywords imply.
    fn types(&self) -> Vec<&'a str> {
        let symbols = [self.list("enum"), Vec::from_iter(self.get("const"))].concat();
        match self.get("type").map(|found| found.json) {
            Some(Json::Array(types)) => types.iter().filter_map(Json::as_str).collect(),
            Some(one) => Vec::from_iter(one.as_str()),
            None if self.get("properties").is_some() => vec!["object"],
            None if !symbols.is_empty() && symbols.iter().all(|symbol| symbol.json.is_string()) => vec!["string"],
            None => Vec::new(),
        }
    }
}

struct Translator<'a> {
    documents: &'a Documents,
    settings: &'a Settings,
    /// The schemas that are being translated. One that holds itself is found here.
    enclosing: Vec<&'a Json>,
    types: usize,
}

impl<'a> Translator<'a> {
    fn count_type(&mut self) -> Translated<()> {
        self.types += 1;
        if self.types > MAX_TYPES {
            return Err(DataError::new(format!("the schema stands for more than {MAX_TYPES} types")));
        }
        Ok(())
    }

    fn parts(&mut self, schema: Located<'a>) -> Translated<Parts<'a>> {
        let mut parts: Vec<Located<'a>> = Vec::new();
        let mut waiting = vec![schema];
        while let Some(part) = waiting.pop() {
            self.count_type()?;
            if parts.iter().any(|known| std::ptr::eq(known.json, part.json)) {
                continue;
            }
            parts.push(part);
            waiting.extend(part.json["allOf"].as_array().into_iter().flatten().rev().map(|json| part.at(json)));
            if let Some(reference) = part.json["$ref"].as_str() {
                waiting.push(self.documents.follow(part, reference)?);
            }
        }
        Ok(Parts(parts))
    }

    fn schema(&mut self, schema: Located<'a>) -> Translated {
        let parts = self.parts(schema)?;
        let is_enclosing = |part: &Located<'_>| self.enclosing.iter().any(|outer| std::ptr::eq(*outer, part.json));
        let depth = self.enclosing.len();
        if parts.0.iter().any(is_enclosing) || depth >= MAX_DEPTH / 2 {
            return Ok(json_text());
        }
        self.enclosing.extend(parts.0.iter().map(|part| part.json));
        let translated = self.alternatives(&parts);
        self.enclosing.truncate(depth);
        translated
    }

    fn alternatives(&mut self, parts: &Parts<'a>) -> Translated {
        let types = parts.types();
        let mut is_nullable = types.contains(&"null");
        let mut alternatives = Vec::new();
        let branches = parts.branches();
        // Beside a type, branches only constrain it. But they may be all that says what an object holds.
        let has_own_type = !types.is_empty() && (types != ["object"] || parts.get("properties").is_some());
        if has_own_type || branches.is_empty() {
            for json_type in types.into_iter().filter(|json_type| *json_type != "null") {
                alternatives.push(self.of_type(json_type, parts)?);
            }
        } else {
            for branch in branches {
                if branch.json["type"] == "null" {
                    is_nullable = true;
                } else {
                    alternatives.push(self.schema(branch)?);
                }
            }
        }
        is_nullable |= alternatives.iter().any(Schema::is_optional);
        let schema = match alternatives.len() {
            0 => json_text(),
            1 => alternatives.remove(0),
            _ => {
                let field =
                    |(index, schema): (usize, Schema)| Field::new(format!("{ONE_OF}.field.{index}"), schema.optional());
                Schema::new(Type::Struct(alternatives.into_iter().enumerate().map(field).collect())).named(ONE_OF)
            }
        };
        Ok(with_default(if is_nullable { schema.optional() } else { schema }, parts))
    }

    fn of_type(&mut self, json_type: &str, parts: &Parts<'a>) -> Translated {
        let ty = match (json_type, parts.text("connect.type")) {
            ("boolean", _) => Type::Boolean,
            ("integer" | "number", Some("int8")) => Type::Int8,
            ("integer" | "number", Some("int16")) => Type::Int16,
            ("integer" | "number", Some("int32")) => Type::Int32,
            ("integer" | "number" | "string", Some("bytes")) => Type::Bytes,
            ("integer", _) | ("number", Some("int64")) => Type::Int64,
            ("number", Some("float32")) => Type::Float32,
            ("number", _) => Type::Float64,
            ("string", _) => Type::String,
            ("array", Some("map")) if let Some(entry) = parts.get("items") => {
                let part = |name| entry.at(&entry.json["properties"][name]);
                Type::Map(self.schema(part("key"))?.into(), self.schema(part("value"))?.into())
            }
            ("array", _) => {
                let items = parts.get("items").filter(|_| parts.get("prefixItems").is_none());
                Type::Array(items.map_or(Ok(json_text()), |items| self.schema(items))?.into())
            }
            ("object", _) if let Some(ty) = self.object(parts)? => ty,
            _ => return Ok(json_text()),
        };
        Ok(with_metadata(Schema::new(ty), parts))
    }

    /// Returns `None` for an object that may hold anything.
    fn object(&mut self, parts: &Parts<'a>) -> Translated<Option<Type>> {
        let mut properties = parts.properties();
        for branch in parts.branches() {
            properties.extend(self.parts(branch)?.properties());
        }
        let others = parts.get("additionalProperties");
        match others {
            _ if !properties.is_empty() => {}
            Some(values) if values.json.is_object() => {
                return Ok(Some(Type::Map(Schema::new(Type::String).into(), self.schema(values)?.into())));
            }
            Some(others) if *others.json == false && parts.get("patternProperties").is_none() => {}
            _ => return Ok(None),
        }
        let mut names = std::collections::BTreeSet::new();
        properties.retain(|(name, _)| names.insert(*name));
        properties.sort_by_key(|(_, property)| property.json["connect.index"].as_u64().unwrap_or(u64::MAX));
        let mut fields = Vec::new();
        for (name, property) in properties {
            let schema = self.schema(property).map_err(|error| error.in_field(name))?;
            // A schema that came from Connect says by a null branch which of its fields are optional.
            let is_required = parts.requires(name) || property.json.get("connect.index").is_some();
            let is_optional = !is_required && self.settings.is_optional_unless_required;
            fields.push(Field::new(name, if is_optional { schema.optional() } else { schema }));
        }
        Ok(Some(Type::Struct(fields)))
    }
}

fn with_metadata(mut schema: Schema, parts: &Parts<'_>) -> Schema {
    let parameters = parts.get("connect.parameters").and_then(|found| found.json.as_object()).into_iter().flatten();
    schema =
        schema.with_parameters(parameters.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))));
    let symbols = parts.list("enum");
    if matches!(schema.ty(), Type::String) && !symbols.is_empty() {
        let symbols = symbols.iter().filter_map(|symbol| symbol.json.as_str());
        let parameters = symbols.map(|symbol| (format!("{ENUM}.{symbol}"), symbol.to_owned()));
        schema = schema.with_parameter(ENUM, "").with_parameters(parameters);
    }
    if let Some(version) = parts.get("connect.version").and_then(|version| version.json.as_i64()?.try_into().ok()) {
        schema = schema.with_version(version);
    }
    if let Some(doc) = parts.text("description") {
        schema = schema.with_doc(doc);
    }
    let Some(title) = parts.text("title").filter(|title| ![ONE_OF, JSON_TEXT].contains(title)) else { return schema };
    let named = schema.clone().named(title);
    // The name of a logical type needs that type.
    if named.logical().is_none() && title.starts_with("org.apache.kafka.connect.data.") { schema } else { named }
}

/// A default that does not fit its schema is only an annotation, and is left out.
fn with_default(schema: Schema, parts: &Parts<'_>) -> Schema {
    let read = || {
        let text = parts.get("default").filter(|_| schema.name() != Some(JSON_TEXT))?.json.to_string();
        let mut packed = Vec::new();
        ValueReader::exact().read(Document::default().parse(&text).ok()??, Some(&schema), &mut packed).ok()?;
        let shared = SchemaRef::new(schema.clone());
        schema.clone().with_default(&Datum::msgpack(&packed).with_schema(&shared).to_value().ok()?).ok()
    };
    read().unwrap_or(schema)
}
