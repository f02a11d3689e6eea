use std::collections::HashMap;
use std::sync::Arc;

use ferrule_model::batch::{Encoding, Slot, Span};
use ferrule_model::config::{Config, Importance, Key, KeyType, Width};
use ferrule_model::json::{self, Document, Node, Template, ValueReader, Writer};
use ferrule_model::{Alterations, Batch, DataError, Datum, Error, SchemaRef, msgpack};

use super::converter::{Context, Converter, ConverterClass, RecordPart, TYPE_KEY, type_key};
use crate::fast_paths::FastPaths;
use crate::values::REPLACE_NULL_KEY;

pub const CLASS: ConverterClass = ConverterClass {
    name: "org.apache.kafka.connect.json.JsonConverter",
    for_records: true,
    for_headers: true,
    keys,
    build,
};

const MAX_CACHED_BYTES: usize = 16 << 20;

fn keys() -> Vec<Key> {
    let keys = [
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
    ];
    keys.into_iter().chain(writer_keys()).collect()
}

pub(super) fn writer_keys() -> [Key; 2] {
    [
        Key::new("decimal.format", KeyType::String, "Whether decimals are written in base64 or as numbers.")
            .default("BASE64")
            .one_of_ignoring_case(&["NUMERIC", "BASE64"])
            .importance(Importance::Low)
            .shown("Serialization", 0, Width::Medium, "Decimal Format"),
        Key::new(REPLACE_NULL_KEY, KeyType::Boolean, "Whether a null becomes its schema's default.")
            .default(false)
            .importance(Importance::Low)
            .shown("Serialization", 1, Width::Medium, "Replace null with default"),
    ]
}

pub(super) fn writer(config: &Config) -> Result<Writer, Error> {
    Ok(Writer {
        numeric_decimals: config.get::<String>("decimal.format")?.eq_ignore_ascii_case("NUMERIC"),
        replace_null_with_default: config.get(REPLACE_NULL_KEY)?,
    })
}

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let fixed_schema =
        config.text("schema.content").filter(|text| !text.is_empty()).map(json::parse_schema).transpose();
    let fixed_schema = fixed_schema.map_err(|error| Error::bad_config(format!("schema.content: {error}")))?;
    Ok(Box::new(JsonConverter {
        is_for_values: config.text(TYPE_KEY) == Some(RecordPart::Value.name()),
        schemas_enabled: config.get("schemas.enable")?,
        writer: writer(config)?,
        fixed_schema: fixed_schema.map(Arc::new),
        document: Document::default(),
        templates: FastPaths::default(),
        schemas: SchemaCache { limit: config.get::<i32>("schemas.cache.size")?.max(1) as usize, ..Default::default() },
        last_schema_text: None,
    }))
}

struct JsonConverter {
    is_for_values: bool,
    schemas_enabled: bool,
    writer: Writer,
    /// The schema from `schema.content`.
    fixed_schema: Option<SchemaRef>,
    document: Document,
    templates: FastPaths<Template>,
    schemas: SchemaCache,
    /// The last schema that was written with numeric decimals, and its text.
    last_schema_text: Option<(SchemaRef, String)>,
}

impl JsonConverter {
    /// Appends the payload in MessagePack, and returns its schema.
    #[inline]
    fn unpack(
        &mut self,
        message: &[u8],
        reader: &mut ValueReader,
        out: &mut Vec<u8>,
    ) -> Result<Option<&SchemaRef>, DataError> {
        let Self { document, templates, schemas, fixed_schema, schemas_enabled, is_for_values, .. } = self;
        if let Some((schema, text)) = schemas.match_last(message) {
            if templates.find_map(|template| template.read(text, Some(schema), document, reader, out)).is_some() {
                return Ok(Some(schemas.last()));
            }
            // If more than one value is left, the envelope has further members, which the general path reports.
            if let Ok(Some(payload)) = document.parse(text)
                && payload.source().len() == text.len()
            {
                read_and_add_template(payload, Some(schema), reader, templates, out)?;
                return Ok(Some(schemas.last()));
            }
        }
        let text = msgpack::utf8(message).map_err(|_| DataError::new("not JSON: the bytes are not UTF-8"))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        if *schemas_enabled && fixed_schema.is_none() {
            let root = document.parse(text)?.ok_or_else(not_an_envelope)?;
            let (schema, payload) = open_envelope(root).ok_or_else(not_an_envelope)?;
            check_end(root, &mut reader.alterations)?;
            if root.members().count() > 2 {
                reader.alterations.allow("the envelope has a member twice. Have its producer write it once")?;
            }
            let schema = if schema.is_null() { None } else { Some(schemas.get(schema, reader.alterations)?) };
            reader.read(payload, schema.map(|schema| &**schema), out)?;
            return Ok(schema);
        }
        let schema = fixed_schema.as_ref().filter(|_| *schemas_enabled);
        if templates.find_map(|template| template.read(text, schema, document, reader, out)).is_none() {
            match document.parse(text)? {
                Some(root) => read_and_add_template(root, schema, reader, templates, out)?,
                None if *schemas_enabled => return Err(not_an_envelope()),
                None if *is_for_values => reader.alterations.allow(
                    "the value is empty, and would be taken for a tombstone. Have its producer send JSON or null",
                )?,
                None => {}
            }
        }
        Ok(schema)
    }

    fn schema_text<'a>(&'a mut self, schema: &'a SchemaRef) -> &'a str {
        if !self.writer.numeric_decimals {
            return schema.json();
        }
        self.last_schema_text.take_if(|(known, _)| !Arc::ptr_eq(known, schema));
        let writer = self.writer;
        let (_, text) =
            self.last_schema_text.get_or_insert_with(|| (schema.clone(), json::schema_text(schema, writer)));
        text
    }
}

impl Converter for JsonConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, _: &mut Context<'_>) -> Result<Encoding, DataError> {
        if datum.schema.is_none() && datum.is_null() {
            return Ok(Encoding::Null);
        }
        if self.schemas_enabled {
            out.extend_from_slice(b"{\"schema\":");
            out.extend_from_slice(datum.schema.map_or("null", |schema| self.schema_text(schema)).as_bytes());
            out.extend_from_slice(b",\"payload\":");
        }
        self.writer.write(datum, datum.schema(), out)?;
        if self.schemas_enabled {
            out.push(b'}');
        }
        Ok(Encoding::Bytes)
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let start = out.data.len();
        let replace_null_with_default = self.writer.replace_null_with_default;
        let mut reader = ValueReader { replace_null_with_default, alterations: context.alterations };
        let schema = self.unpack(bytes, &mut reader, &mut out.data)?;
        context.alterations = reader.alterations;
        if out.data[start..] == [msgpack::NIL] {
            out.data.pop();
        }
        let span = Span::between(start, out.data.len());
        let encoding = if span.len == 0 { Encoding::Null } else { Encoding::Msgpack };
        Ok(Slot { encoding, schema: out.schema_number(schema), span })
    }
}

fn check_end(root: Node<'_>, alterations: &mut Alterations) -> Result<(), DataError> {
    if root.is_followed() {
        alterations.allow("text follows the JSON value. Have its producer send one value in each record")?;
    }
    Ok(())
}

/// A template does not check its constant text, so none is made of a message that had to be changed.
fn read_and_add_template(
    root: Node<'_>,
    schema: Option<&SchemaRef>,
    reader: &mut ValueReader,
    templates: &mut FastPaths<Template>,
    out: &mut Vec<u8>,
) -> Result<(), DataError> {
    check_end(root, &mut reader.alterations)?;
    reader.read(root, schema.map(|schema| &**schema), out)?;
    if reader.alterations.count == 0 {
        templates.add(root.source().len(), || Some(Template::of(root, schema)));
    }
    Ok(())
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
    /// The index of the schema that was used last.
    last: usize,
    bytes: usize,
    limit: usize,
}

impl SchemaCache {
    fn last(&self) -> &SchemaRef {
        &self.schemas[self.last].1
    }

    /// Returns the schema and the payload's text, if the message is an envelope of the last schema, written exactly as
    /// Connect writes it. The schema is most of a message, so this saves most of the parsing.
    #[inline]
    fn match_last<'a>(&self, message: &'a [u8]) -> Option<(&SchemaRef, &'a str)> {
        let (known, schema) = self.schemas.get(self.last)?;
        let rest =
            message.strip_prefix(b"{\"schema\":")?.strip_prefix(known.as_bytes())?.strip_prefix(b",\"payload\":")?;
        Some((schema, msgpack::utf8(rest.strip_suffix(b"}")?).ok()?))
    }

    fn get(&mut self, node: Node<'_>, alterations: Alterations) -> Result<&SchemaRef, DataError> {
        let text = node.source();
        if self.schemas.get(self.last).is_none_or(|(known, _)| **known != *text) {
            self.last = match self.by_text.get(text) {
                Some(&index) => index,
                None => self.add(text, json::read_schema(node, alterations)?.into()),
            };
        }
        Ok(self.last())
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
