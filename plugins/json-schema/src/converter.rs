//! Finds the schema of each record, and frames its JSON.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ferrule_lib_common::counters;
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::model::json::{Document, ValueReader};
use ferrule_sdk::model::msgpack::utf8;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::schema_registry::{self, RegisteredSchema};

use crate::read::Reader;
use crate::references::Documents;
use crate::settings::{DECIMAL_FORMAT, IGNORE_DEFAULTS, OPTIONAL_UNLESS_REQUIRED, Settings, VALIDATE};
use crate::shape::Shape;
use crate::write::Writer;
use crate::{from_connect, keywords, to_connect};

const FORMAT: &str = "JSON";
/// Each of the lasting caches is emptied when it has this many entries.
const MAX_CACHED: usize = 1000;

/// A Connect schema and its JSON Schema.
struct OwnSchema {
    /// Holding the schema keeps its address, which is the cache's key, from being used again.
    connect: Option<SchemaRef>,
    text: String,
    shape: Shape,
}

/// A registered schema, as Connect sees it.
struct ReaderSchema {
    connect: SchemaRef,
    shape: Shape,
}

struct WriterSchema {
    id: i32,
    own: Rc<OwnSchema>,
    /// This is set if the value is written under another schema than its own, which it must fit.
    other: Option<Rc<ReaderSchema>>,
}

/// What the worker has answered during this batch, by topic and then by a schema's address or id.
type Answers<T> = BTreeMap<String, BTreeMap<usize, Rc<T>>>;

pub struct JsonSchemaConverter {
    settings: Settings,
    document: Document,
    own_schemas: BTreeMap<usize, Rc<OwnSchema>>,
    /// The key is the schema's id and version.
    reader_schemas: BTreeMap<(i64, Option<i32>), Rc<ReaderSchema>>,
    writers: Answers<WriterSchema>,
    readers: Answers<ReaderSchema>,
}

fn address(schema: Option<&SchemaRef>) -> usize {
    schema.map_or(0, |schema| Arc::as_ptr(schema).addr())
}

fn remember<K: Ord, T>(cache: &mut BTreeMap<K, Rc<T>>, key: K, value: T) -> Rc<T> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.entry(key).or_insert(value.into()).clone()
}

impl JsonSchemaConverter {
    fn own_schema(&mut self, connect: Option<&SchemaRef>) -> Rc<OwnSchema> {
        if let Some(known) = self.own_schemas.get(&address(connect)) {
            return known.clone();
        }
        let json = connect.map_or(json!({}), |schema| from_connect::json_schema(schema, &self.settings));
        let shape = connect.map_or(Shape::Plain, |schema| Shape::of(schema));
        let own = OwnSchema { connect: connect.cloned(), text: json.to_string(), shape };
        remember(&mut self.own_schemas, address(connect), own)
    }

    fn reader_schema(&mut self, registered: &RegisteredSchema) -> Result<Rc<ReaderSchema>> {
        let RegisteredSchema { id, version, format, .. } = registered;
        if let Some(known) = self.reader_schemas.get(&(*id, *version)) {
            return Ok(known.clone());
        }
        if format != FORMAT {
            return Err(Error::bad_record(format!("the schema is {format:.20}, and not JSON. Use its converter")));
        }
        let documents = Documents::parse(registered)?;
        if let Some(keyword) = documents.all().find_map(keywords::first_unchecked).filter(|_| self.settings.validates) {
            return Err(Error::bad_config(format!(
                "{VALIDATE}=true asks to check the keyword '{keyword}' of schema {id}, which this converter cannot. \
                 Remove the setting. Types and properties are checked without it"
            )));
        }
        let mut connect = to_connect::connect_schema(&documents, &self.settings)?;
        if let (None, Some(version)) = (connect.version(), version) {
            connect = connect.with_version(*version);
        }
        let schema = ReaderSchema { shape: Shape::of(&connect), connect: connect.into() };
        Ok(remember(&mut self.reader_schemas, (*id, *version), schema))
    }

    fn writer(&mut self, topic: &str, connect: Option<&SchemaRef>) -> Result<Rc<WriterSchema>> {
        if let Some(known) = self.writers.get(topic).and_then(|known| known.get(&address(connect))) {
            return Ok(known.clone());
        }
        let own = self.own_schema(connect);
        let name = own.connect.as_deref().and_then(Schema::name);
        let registered = schema_registry::writer_schema(topic, name, FORMAT, &own.text)?;
        let must_fit = registered.text != own.text && self.settings.alterations.is_strict();
        let other = must_fit.then(|| self.reader_schema(&registered)).transpose()?;
        let writer = WriterSchema { id: registered.id.try_into().map_err(Error::bad_record)?, own, other };
        Ok(remember(self.writers.entry(topic.into()).or_default(), address(connect), writer))
    }

    fn reader(&mut self, topic: &str, id: u32) -> Result<Rc<ReaderSchema>> {
        if let Some(known) = self.readers.get(topic).and_then(|known| known.get(&(id as usize))) {
            return Ok(known.clone());
        }
        let written = self.reader_schema(&schema_registry::by_id(id.into())?)?;
        let reader = self.reader_schema(&schema_registry::reader_schema(topic, written.connect.name(), id.into())?)?;
        self.readers.entry(topic.into()).or_default().insert(id as usize, reader.clone());
        Ok(reader)
    }

    fn unpack(&mut self, json: &[u8], schema: &ReaderSchema, out: &mut Vec<u8>) -> Result<()> {
        let root = self.document.parse(utf8(json)?)?.filter(|root| !root.is_followed());
        let root = root.ok_or_else(|| Error::bad_record("the message must hold exactly one JSON value"))?;
        let Settings { writer, alterations, .. } = self.settings;
        let values = ValueReader { replace_null_with_default: writer.replace_null_with_default, alterations };
        let mut reader = Reader { values, out };
        reader.read(root, &schema.connect, &schema.shape)?;
        let altered = reader.values.alterations.count;
        if altered > 0 {
            counters::add("json_values_altered", altered, Level::Warn, "a value is changed to fit its JSON Schema");
        }
        Ok(())
    }
}

impl Plugin for JsonSchemaConverter {
    const CLASS: &str = "io.confluent.connect.json.JsonSchemaConverter";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        Settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        Vec::from_iter(Settings::new(config).err())
    }

    fn differences(config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        let settings = Settings::new(config)?;
        let notes = [
            (
                config.is(DECIMAL_FORMAT, "NUMERIC"),
                "a decimal is a number, as its schema says",
                format!("{DECIMAL_FORMAT}=BASE64"),
            ),
            (!settings.writer.replace_null_with_default, "a null stays null", format!("{IGNORE_DEFAULTS}=false")),
            (
                settings.is_optional_unless_required,
                "a property that is not required is an optional field",
                format!("{OPTIONAL_UNLESS_REQUIRED}=false"),
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, ..)| *applies);
        Ok(notes.map(|(_, change, setting)| format!("{change}. For Confluent's default, set {setting}")).collect())
    }
}

impl Converter for JsonSchemaConverter {
    const USES_REGISTRY: bool = true;

    fn start(config: &Config, _part: RecordPart) -> Result<Self> {
        Ok(Self {
            settings: Settings::new(config)?,
            document: Document::default(),
            own_schemas: BTreeMap::new(),
            reader_schemas: BTreeMap::new(),
            writers: Answers::new(),
            readers: Answers::new(),
        })
    }

    fn write(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        let value = record.value();
        if value.is_null() {
            return match value.schema() {
                Some(schema) if !schema.is_optional() => {
                    Err(Error::bad_record("null where the schema requires a value"))
                }
                _ => Ok(()),
            };
        }
        let schema = self.writer(record.topic(), value.schema)?;
        out.write_bytes(|out| {
            out.push(0);
            out.extend(schema.id.to_be_bytes());
            let start = out.len();
            Writer { values: self.settings.writer, out }.write(value, &schema.own.shape)?;
            let Some(other) = &schema.other else { return Ok(()) };
            self.unpack(&out[start..], other, &mut Vec::new()).map_err(|error| {
                Error::bad_record(format!("the value does not fit the registered schema {}: {error}", schema.id))
            })
        })
    }

    fn read(&mut self, record: Record<'_>, out: &mut Converted<'_>) -> Result<()> {
        if record.value().is_null() {
            return Ok(());
        }
        let Some((&[0, id @ ..], json)) = record.value().bytes.split_first_chunk::<5>() else {
            return Err(Error::bad_record("Unknown magic byte: this was not written as JSON with Schema Registry"));
        };
        let schema = self.reader(record.topic(), u32::from_be_bytes(id))?;
        out.write_packed(Some(&schema.connect), |out| self.unpack(json, &schema, out))
    }

    fn end_batch(&mut self) {
        self.writers.clear();
        self.readers.clear();
    }
}
