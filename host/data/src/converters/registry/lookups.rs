//! Requests to a registry and its responses, as data.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_model::DataError;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

const MAX_REFERENCES: usize = 1000;
/// References are followed by recursion.
const MAX_REFERENCE_DEPTH: usize = 100;
/// Responses are kept from one batch to the next until they take about this much.
const MAX_KEPT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegistryRequest {
    /// The path includes the query.
    pub path: String,
    /// A request with a body is a POST.
    pub body: Option<String>,
    pub headers: Vec<(&'static str, String)>,
    /// Whether the request may add a schema to the registry.
    pub registers: bool,
}

/// The error is the registry's message that the schema or subject is missing or not acceptable.
pub type RegistryResponse = Result<Json, String>;

#[derive(Default)]
pub struct Lookups {
    /// The request that the worker must send before the conversion can go on.
    pending: Option<RegistryRequest>,
    responses: BTreeMap<RegistryRequest, RegistryResponse>,
    bytes: usize,
}

/// Escapes a name for one segment of a path.
pub fn segment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub fn id_in(response: &Json, member: &str) -> Result<i64, DataError> {
    response[member].as_i64().ok_or_else(|| DataError::new("Schema Registry gave no id"))
}

/// A schema's text, and the name and path of each schema that it refers to directly.
pub struct Fetched {
    pub text: String,
    pub references: Vec<(String, String)>,
}

impl Lookups {
    pub fn take_request(&mut self) -> Option<RegistryRequest> {
        self.pending.take()
    }

    pub fn respond(&mut self, request: RegistryRequest, response: RegistryResponse) {
        if let Ok(json) = &response {
            self.bytes += request.path.len() + request.body.as_ref().map_or(0, String::len) + json.to_string().len();
        }
        self.responses.insert(request, response);
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_KEPT_BYTES
    }

    /// A schema that the registry lacked or refused may be there for the next batch.
    pub fn forget_refusals(&mut self) {
        self.responses.retain(|_, response| response.is_ok());
    }

    /// If there is no response yet, this notes the request and fails the record, which is converted again later.
    pub fn response(&mut self, request: RegistryRequest) -> Result<&mut RegistryResponse, DataError> {
        let response = self.responses.get_mut(&request);
        if response.is_none() {
            self.pending = Some(request);
        }
        response.ok_or_else(|| DataError::new("Schema Registry has not answered"))
    }

    pub fn get(&mut self, path: &str) -> Result<Json, DataError> {
        let response = self.response(RegistryRequest { path: path.into(), ..RegistryRequest::default() })?;
        response.clone().map_err(|reason| DataError::new(format!("Schema Registry, for {path}: {reason}")))
    }

    /// Returns the name and the text of each schema that these refer to, each after those that it refers to itself.
    pub fn follow_references(
        &mut self,
        references: Vec<(String, String)>,
        fetch: fn(&mut Self, &str) -> Result<Fetched, DataError>,
    ) -> Result<Vec<(String, String)>, DataError> {
        let mut walk = ReferenceWalk { lookups: self, fetch, seen: BTreeSet::new(), texts: Vec::new() };
        walk.visit(references, 0)?;
        Ok(walk.texts)
    }
}

struct ReferenceWalk<'a> {
    lookups: &'a mut Lookups,
    fetch: fn(&mut Lookups, &str) -> Result<Fetched, DataError>,
    seen: BTreeSet<String>,
    texts: Vec<(String, String)>,
}

impl ReferenceWalk<'_> {
    fn visit(&mut self, references: Vec<(String, String)>, depth: usize) -> Result<(), DataError> {
        for (name, path) in references {
            if self.seen.len() >= MAX_REFERENCES || depth >= MAX_REFERENCE_DEPTH {
                let limits = format!("{MAX_REFERENCES} others, and through {MAX_REFERENCE_DEPTH}");
                return Err(DataError::new(format!("a schema may refer to {limits}")));
            }
            if self.seen.insert(path.clone()) {
                let Fetched { text, references } = (self.fetch)(self.lookups, &path)?;
                self.visit(references, depth + 1)?;
                self.texts.push((name, text));
            }
        }
        Ok(())
    }
}
