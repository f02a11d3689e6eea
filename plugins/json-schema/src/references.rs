//! Follows `$ref`, within a schema and to the schemas that the registry says it refers to.

use ferrule_sdk::model::DataError;
use ferrule_sdk::prelude::*;
use ferrule_sdk::schema_registry::RegisteredSchema;

/// The documents of a registered schema, each with the name that refers to it. Its own is the first.
pub struct Documents(Vec<(String, Json)>);

/// A schema within one of the documents.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub json: &'a Json,
    document: usize,
}

impl<'a> Located<'a> {
    /// Gives a schema that lies in the same document.
    pub fn at(self, json: &'a Json) -> Self {
        Self { json, ..self }
    }
}

fn file_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Documents {
    pub fn parse(schema: &RegisteredSchema) -> Result<Self, DataError> {
        let references = schema.references.iter().map(|(name, text)| (name.as_str(), text));
        let documents = std::iter::once(("", &schema.text)).chain(references).map(|(name, text)| {
            let json = serde_json::from_str(text);
            Ok((name.into(), json.map_err(|error| DataError::new(format!("the schema is not JSON: {error}")))?))
        });
        documents.collect::<Result<_, _>>().map(Self)
    }

    pub fn root(&self) -> Located<'_> {
        Located { json: &self.0[0].1, document: 0 }
    }

    pub fn all(&self) -> impl Iterator<Item = &Json> {
        self.0.iter().map(|(_, json)| json)
    }

    pub fn follow(&self, from: Located<'_>, reference: &str) -> Result<Located<'_>, DataError> {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() { Some(from.document) } else { self.find(name) };
        let found =
            document.and_then(|document| Some(Located { json: self.0[document].1.pointer(pointer)?, document }));
        found.ok_or_else(|| DataError::new(format!("the schema refers to '{reference:.200}', which it does not have")))
    }

    /// A reference may be relative to an `$id`, so at last the file's name alone is compared.
    fn find(&self, name: &str) -> Option<usize> {
        let exact = self.0.iter().position(|(own, json)| own == name || json["$id"] == name);
        exact.or_else(|| self.0.iter().position(|(own, _)| !own.is_empty() && file_name(own) == file_name(name)))
    }
}
