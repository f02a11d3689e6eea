//! Requests to Schema Registry, as data. The worker sends them.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_model::DataError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

const MAX_REFERENCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegistryRequest {
    /// The path includes the query.
    pub path: String,
    /// A request with a body is a POST.
    pub body: Option<String>,
    /// Whether the request may add a schema to the registry.
    pub registers: bool,
}

/// The error is the registry's message that the schema or subject is missing or not acceptable.
pub type RegistryResponse = Result<Json, String>;

/// The registry's responses for the batch that is being converted.
#[derive(Default)]
pub struct RegistryLookups {
    /// The request that the worker must send before the conversion can go on.
    pending: Option<RegistryRequest>,
    responses: BTreeMap<RegistryRequest, RegistryResponse>,
}

/// How the id of a schema is asked for.
#[derive(Clone, Copy)]
pub struct IdLookup {
    /// Whether a schema that the subject lacks is registered.
    pub register: bool,
    pub normalize: bool,
}

/// A schema as the registry holds it.
pub struct RegisteredSchema {
    pub id: Option<i32>,
    /// The texts of the schemas that it refers to, and last its own.
    pub texts: Vec<String>,
    /// The body of a request that looks it up under a subject.
    pub lookup_body: Json,
}

fn subject_path(subject: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

fn number(json: &Json) -> Option<i32> {
    json.as_i64()?.try_into().ok()
}

impl RegistryLookups {
    pub fn take_request(&mut self) -> Option<RegistryRequest> {
        self.pending.take()
    }

    pub fn respond(&mut self, request: RegistryRequest, response: RegistryResponse) {
        self.responses.insert(request, response);
    }

    /// If there is no response yet, this notes the request and fails the record, which is converted again later.
    fn response(&mut self, request: RegistryRequest) -> Result<&RegistryResponse, DataError> {
        let response = self.responses.get(&request);
        if response.is_none() {
            self.pending = Some(request);
        }
        response.ok_or_else(|| DataError::new("Schema Registry has not answered"))
    }

    fn get(&mut self, path: String) -> Result<Json, DataError> {
        let response = self.response(RegistryRequest { path: path.clone(), body: None, registers: false })?;
        response.clone().map_err(|reason| DataError::new(format!("Schema Registry, for {path}: {reason}")))
    }

    pub fn id_of(&mut self, subject: &str, schema: &str, lookup: IdLookup) -> Result<i32, DataError> {
        let IdLookup { register, normalize } = lookup;
        let resource = if register { "/versions" } else { "" };
        let path = format!("{}{resource}?normalize={normalize}", subject_path(subject));
        let body = Some(json!({ "schema": schema }).to_string());
        match self.response(RegistryRequest { path, body, registers: register })? {
            Ok(found) => number(&found["id"]).ok_or_else(|| DataError::new("Schema Registry gave no id")),
            Err(reason) => {
                let reason = reason.trim_end_matches('.');
                let remedy =
                    if register { "" } else { ". Register it, or set use.latest.version or auto.register.schemas" };
                Err(DataError::new(format!("Schema Registry, for the schema under {subject}: {reason}{remedy}")))
            }
        }
    }

    /// Returns `None` if the subject does not have the schema, as when the topic is a copy of another.
    pub fn version_of(&mut self, subject: &str, schema: &RegisteredSchema) -> Result<Option<i32>, DataError> {
        let path = format!("{}?deleted=true", subject_path(subject));
        let body = Some(schema.lookup_body.to_string());
        let response = self.response(RegistryRequest { path, body, registers: false })?;
        Ok(response.as_ref().ok().and_then(|found| number(&found["version"])))
    }

    pub fn by_id(&mut self, id: i32) -> Result<RegisteredSchema, DataError> {
        Ok(RegisteredSchema { id: Some(id), ..self.fetch(format!("/schemas/ids/{id}"))? })
    }

    pub fn latest(&mut self, subject: &str) -> Result<RegisteredSchema, DataError> {
        self.fetch(format!("{}/versions/latest", subject_path(subject)))
    }

    fn fetch(&mut self, path: String) -> Result<RegisteredSchema, DataError> {
        let response = self.get(path)?;
        let mut texts = Vec::new();
        self.collect_texts(&response, &mut BTreeSet::new(), &mut texts)?;
        let references = response["references"].as_array().cloned().unwrap_or_default();
        Ok(RegisteredSchema {
            id: number(&response["id"]),
            texts,
            lookup_body: json!({ "schema": response["schema"], "references": references }),
        })
    }

    fn collect_texts(
        &mut self,
        response: &Json,
        seen: &mut BTreeSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<(), DataError> {
        for reference in response["references"].as_array().into_iter().flatten() {
            let subject = subject_path(reference["subject"].as_str().unwrap_or_default());
            let path = format!("{subject}/versions/{}?deleted=true", number(&reference["version"]).unwrap_or(-1));
            if seen.len() >= MAX_REFERENCES {
                return Err(DataError::new(format!("a schema may refer to {MAX_REFERENCES} others")));
            }
            if seen.insert(path.clone()) {
                let referred = self.get(path)?;
                self.collect_texts(&referred, seen, texts)?;
            }
        }
        match (response["schemaType"].as_str(), response["schema"].as_str()) {
            (None | Some("AVRO"), Some(text)) => texts.push(text.into()),
            (kind, _) => {
                return Err(DataError::new(format!("the schema is {:.20}, and not Avro", kind.unwrap_or("missing"))));
            }
        }
        Ok(())
    }
}
