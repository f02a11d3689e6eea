use std::collections::HashMap;
use std::sync::Arc;

use ferrule_model::batch::{Encoding, Slot, Span};
use ferrule_model::config::{Config, Importance, Key, KeyType, Width};
use ferrule_model::json::{self, Document, Node, Unpacker, Writer};
use ferrule_model::{Batch, DataError, Datum, Error, SchemaRef, msgpack};

use super::{Call, Converter, ConverterClass, type_key};

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.json.JsonConverter",
    for_records: true,
    for_headers: true,
    keys,
    build,
};

const MAX_CACHED_BYTES: usize = 16 << 20;

fn keys() -> Vec<Key> {
    vec![
        type_key(),
        Key::new("schemas.enable", KeyType::Boolean, "Whether each message is an envelope of schema and payload.")
            .default(true)
            .importance(Importance::High)
            .shown("Schemas", 0, Width::Medium, "Enable Schemas"),
        Key::new("schemas.cache.size", KeyType::Int, "How many parsed schemas a task keeps.")
            .default(1000)
            .importance(Importance::High)
            .shown("Schemas", 1, Width::Medium, "Schema Cache Size"),
        Key::new("schema.content", KeyType::String, "With schemas enabled, a schema for reading bare payloads.")
            .importance(Importance::High)
            .shown("Schemas", 2, Width::Medium, "Schema Content"),
        Key::new("decimal.format", KeyType::String, "Whether decimals are written in base64 or as numbers.")
            .default("BASE64")
            .one_of_ignoring_case(&["NUMERIC", "BASE64"])
            .importance(Importance::Low)
            .shown("Serialization", 0, Width::Medium, "Decimal Format"),
        Key::new("replace.null.with.default", KeyType::Boolean, "Whether a null becomes its schema's default.")
            .default(true)
            .importance(Importance::Low)
            .shown("Serialization", 1, Width::Medium, "Replace null with default"),
    ]
}

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let fixed = config.text("schema.content").filter(|text| !text.is_empty()).map(json::parse_schema).transpose();
    let fixed = fixed.map_err(|error| Error::bad_config(format!("schema.content: {error}")))?;
    Ok(Box::new(Json {
        envelopes: config.get("schemas.enable")?,
        writer: Writer {
            numeric_decimals: config.get::<String>("decimal.format")?.eq_ignore_ascii_case("NUMERIC"),
            replace_null_with_default: config.get("replace.null.with.default")?,
        },
        fixed: fixed.map(Arc::new),
        document: Document::default(),
        parsed: SchemaCache { limit: config.get::<i32>("schemas.cache.size")?.max(1) as usize, ..Default::default() },
        spelled: None,
    }))
}

struct Json {
    envelopes: bool,
    writer: Writer,
    fixed: Option<SchemaRef>,
    document: Document,
    parsed: SchemaCache,
    /// The last schema that was written with other than the default options.
    spelled: Option<(SchemaRef, String)>,
}

impl Json {
    /// A schema is most of a message, and mostly the last one's. `None` unless the message is written just as Connect writes it.
    fn under_last_schema<'a>(&'a mut self, message: &'a [u8]) -> Option<(&'a SchemaRef, Node<'a>)> {
        let (known, schema) = self.parsed.schemas.get(self.parsed.last)?;
        let rest =
            message.strip_prefix(b"{\"schema\":")?.strip_prefix(known.as_bytes())?.strip_prefix(b",\"payload\":")?;
        let text = std::str::from_utf8(rest.strip_suffix(b"}")?).ok()?;
        Some((schema, self.document.parse(text).ok()??)).filter(|(_, payload)| payload.source().len() == text.len())
    }

    fn schema_text<'a>(&'a mut self, schema: &'a SchemaRef) -> &'a str {
        if self.writer == Writer::default() {
            return schema.json();
        }
        self.spelled.take_if(|(known, _)| !Arc::ptr_eq(known, schema));
        &self.spelled.get_or_insert_with(|| (schema.clone(), json::schema_text(schema, self.writer))).1
    }
}

impl Converter for Json {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Call<'_>) -> Result<bool, DataError> {
        if datum.schema.is_none() && datum.is_null() {
            return Ok(false);
        }
        if self.envelopes {
            out.extend_from_slice(b"{\"schema\":");
            out.extend_from_slice(datum.schema.map_or("null", |schema| self.schema_text(schema)).as_bytes());
            out.extend_from_slice(b",\"payload\":");
        }
        self.writer.write(datum, datum.schema(), out)?;
        out.extend(self.envelopes.then_some(b'}'));
        Ok(true)
    }

    fn read(
        &mut self,
        bytes: Option<&[u8]>,
        out: &mut Batch,
        Call { altered, .. }: &mut Call<'_>,
    ) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let writer = self.writer;
        if let Some((schema, payload)) = self.under_last_schema(bytes) {
            return unpack(writer, Some(schema), payload, out, altered);
        }
        let text = std::str::from_utf8(bytes).map_err(|_| DataError::new("not JSON: the bytes are not UTF-8"))?;
        let root = self.document.parse(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let (schema, payload) = match (root, &self.fixed) {
            (None, _) if !self.envelopes => return Ok(Slot::default()),
            (Some(root), _) if !self.envelopes => (None, root),
            (Some(root), Some(fixed)) => (Some(fixed), root),
            (root, _) => {
                let (schema, payload) = root.and_then(open_envelope).ok_or_else(not_an_envelope)?;
                ((!schema.is_null()).then(|| self.parsed.get(schema)).transpose()?, payload)
            }
        };
        unpack(writer, schema, payload, out, altered)
    }
}

#[inline]
fn unpack(
    writer: Writer,
    schema: Option<&SchemaRef>,
    payload: Node<'_>,
    out: &mut Batch,
    altered: &mut u64,
) -> Result<Slot, DataError> {
    let start = out.data.len();
    let mut unpacker = Unpacker { replace_null_with_default: writer.replace_null_with_default, altered: 0 };
    unpacker.read(payload, schema.map(|schema| &**schema), &mut out.data)?;
    *altered += unpacker.altered;
    if out.data[start..] == [msgpack::NIL] {
        out.data.pop();
    }
    let span = Span::between(start, out.data.len());
    let encoding = if span.len == 0 { Encoding::Null } else { Encoding::Msgpack };
    Ok(Slot { encoding, schema: out.schema_number(schema), span })
}

fn open_envelope(root: Node<'_>) -> Option<(Node<'_>, Node<'_>)> {
    let only_these = root.members().all(|(name, _)| name == "schema" || name == "payload");
    root.get("schema").zip(root.get("payload")).filter(|_| only_these)
}

fn not_an_envelope() -> DataError {
    DataError::new(
        "with schemas.enable, a message must be an object with the members \"schema\" and \"payload\" and no others. \
         To read plain JSON, set schemas.enable=false on the converter",
    )
}

/// Parses each distinct schema text once.
#[derive(Default)]
struct SchemaCache {
    by_text: HashMap<Box<str>, usize>,
    schemas: Vec<(Box<str>, SchemaRef)>,
    last: usize,
    bytes: usize,
    limit: usize,
}

impl SchemaCache {
    fn get(&mut self, node: Node<'_>) -> Result<&SchemaRef, DataError> {
        let text = node.source();
        if self.schemas.get(self.last).is_none_or(|(known, _)| **known != *text) {
            self.last = match self.by_text.get(text) {
                Some(&index) => index,
                None => self.add(text, json::read_schema(node)?.into()),
            };
        }
        Ok(&self.schemas[self.last].1)
    }

    fn add(&mut self, text: &str, schema: SchemaRef) -> usize {
        if self.schemas.len() >= self.limit || self.bytes > MAX_CACHED_BYTES {
            *self = Self { limit: self.limit, ..Self::default() };
        }
        self.bytes += text.len();
        self.by_text.insert(text.into(), self.schemas.len());
        self.schemas.push((text.into(), schema));
        self.schemas.len() - 1
    }
}
