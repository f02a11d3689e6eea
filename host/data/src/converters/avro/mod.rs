//! Confluent's AvroConverter: a zero byte, the schema's id in the registry, and the value in Avro's binary encoding.

mod decode;
mod encode;
mod from_connect;
mod plan;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod to_connect;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use ferrule_model::batch::{Encoding, Slot, Span};
use ferrule_model::config::Config;
use ferrule_model::msgpack::{NIL, Reader};
use ferrule_model::{Alterations, Batch, DataError, Datum, Error, SchemaRef};

use self::decode::Decoder;
use self::encode::Encoder;
use self::plan::EncodingPlan;
use self::schema::{AvroSchemaRef, AvroType};
use self::settings::{MappingOptions, Settings, WriterSchema};
use super::converter::{Context, Converter, ConverterClass};
use super::registry::{RegisteredSchema, RegistryLookups};

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.confluent.connect.avro.AvroConverter",
    for_records: true,
    for_headers: false,
    keys: settings::keys,
    build,
};

/// The `Anything` record has a field each for boolean, bytes, double, float, int, long, string, array and map.
const ANYTHING_FIELD_COUNT: usize = 9;

/// Empty items and defaults take no input, so a few bytes could expand to any amount of output.
fn check_size(output: &[u8]) -> Result<(), DataError> {
    const MAX_BYTES: usize = 128 << 20;
    if output.len() > MAX_BYTES {
        return Err(DataError::new(format!("the converted data would pass {MAX_BYTES} bytes")));
    }
    Ok(())
}

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    Ok(Box::new(AvroConverter {
        settings: Settings::new(config)?,
        registry: RegistryLookups::default(),
        last_translated: None,
        writers: Cache::default(),
        readers: Cache::default(),
    }))
}

struct AvroConverter {
    settings: Settings,
    registry: RegistryLookups,
    /// If the registry refuses a schema, no writer is cached, and each record would translate the schema again.
    last_translated: Option<Translated>,
    /// The key is the address of the Connect schema.
    writers: Cache<SchemaWriter>,
    /// The key is the schema's id.
    readers: Cache<SchemaReader>,
}

/// A Connect schema and its Avro form.
struct Translated {
    connect: Option<SchemaRef>,
    text: String,
    avro: AvroSchemaRef,
}

/// Writes the values of one Connect schema.
struct SchemaWriter {
    id: i32,
    plan: EncodingPlan,
    /// If the whole value is bytes, Confluent writes them without their length.
    is_raw_bytes: bool,
    /// Holding the schema keeps its address, which is the cache's key, from being used again.
    _schema: Option<SchemaRef>,
}

/// Reads the messages that have one schema id.
struct SchemaReader {
    avro: AvroSchemaRef,
    schema: Option<SchemaRef>,
    /// If the messages were written under another schema than `avro`, this reads them and encodes them under `avro`.
    written_as: Option<(Box<SchemaReader>, EncodingPlan)>,
}

/// Entries by topic and then by a number. The whole cache is emptied when it is full or too old.
struct Cache<T> {
    entries: HashMap<String, HashMap<usize, T>>,
    len: usize,
    since: Instant,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), len: 0, since: Instant::now() }
    }
}

impl<T> Cache<T> {
    fn get(
        &mut self,
        topic: &str,
        key: usize,
        settings: &Settings,
        make: impl FnOnce() -> Result<T, DataError>,
    ) -> Result<&T, DataError> {
        if settings.latest_ttl.is_some_and(|limit| self.since.elapsed() > limit) {
            *self = Self::default();
        }
        if !self.entries.get(topic).is_some_and(|known| known.contains_key(&key)) {
            let made = make()?;
            if self.len >= settings.cache_size {
                *self = Self::default();
            }
            self.len += 1;
            self.entries.entry(topic.into()).or_default().insert(key, made);
        }
        Ok(&self.entries[topic][&key])
    }

    fn remove(&mut self, topic: &str, key: usize) {
        if self.entries.get_mut(topic).and_then(|known| known.remove(&key)).is_some() {
            self.len -= 1;
        }
    }
}

fn address(schema: Option<&SchemaRef>) -> usize {
    schema.map_or(0, |schema| Arc::as_ptr(schema).addr())
}

impl AvroConverter {
    fn encode(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<(), DataError> {
        let Self { settings, registry, last_translated, writers, .. } = self;
        let writer = writers.get(context.topic, address(datum.schema), settings, || {
            last_translated.take_if(|last| address(last.connect.as_ref()) != address(datum.schema));
            let translated = match last_translated {
                Some(last) => last,
                none => none.insert(Translated::new(datum.schema, settings.options)?),
            };
            SchemaWriter::new(translated, context.topic, settings, registry)
        })?;
        out.push(0);
        out.extend(writer.id.to_be_bytes());
        if writer.is_raw_bytes {
            let item = Reader::whole(datum, |reader| reader.next(datum.schema(), 0))?;
            out.extend_from_slice(encode::bytes(item).unwrap_or_default());
            return Ok(());
        }
        Encoder::write(datum, datum.schema(), &writer.plan, out, &mut context.alterations)
    }
}

impl Converter for AvroConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        if datum.is_null() {
            if datum.schema.is_some_and(|schema| !schema.is_optional()) {
                return Err(DataError::new("null where the schema requires a value"));
            }
            return Ok(Encoding::Null);
        }
        let start = out.len();
        match self.encode(datum, out, context) {
            // A newer version may have been registered since the latest was cached, and the record may fit that one.
            Err(_) if matches!(self.settings.writer_schema, WriterSchema::Latest) => {
                self.writers.remove(context.topic, address(datum.schema));
                out.truncate(start);
                self.encode(datum, out, context)?;
            }
            written => written?,
        }
        Ok(Encoding::Bytes)
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let Some((&[0, id @ ..], body)) = bytes.split_first_chunk::<5>() else {
            return Err(DataError::new("Unknown magic byte: this was not written as Avro with Schema Registry"));
        };
        let id = i32::from_be_bytes(id);
        let Self { settings, registry, readers, .. } = self;
        let topic = context.topic;
        let reader = readers.get(topic, id as usize, settings, || SchemaReader::new(id, topic, settings, registry))?;
        let start = out.data.len();
        let mut encoding = reader.read(body, &mut out.data, settings.options, &mut context.alterations)?;
        if encoding == Encoding::Msgpack && out.data[start..] == [NIL] {
            out.data.pop();
            encoding = Encoding::Null;
        }
        let span = Span::between(start, out.data.len());
        Ok(Slot { encoding, schema: out.schema_number(reader.schema.as_ref()), span })
    }

    fn registry(&mut self) -> Option<&mut RegistryLookups> {
        Some(&mut self.registry)
    }
}

impl Translated {
    fn new(connect: Option<&SchemaRef>, options: MappingOptions) -> Result<Self, DataError> {
        let text = from_connect::avro_schema(connect.map(Arc::as_ref), options)?.to_string();
        let avro = schema::parse(std::slice::from_ref(&text))?;
        Ok(Self { connect: connect.cloned(), text, avro })
    }
}

impl SchemaWriter {
    fn new(
        own: &Translated,
        topic: &str,
        settings: &Settings,
        registry: &mut RegistryLookups,
    ) -> Result<Self, DataError> {
        let subject = settings.subject(topic, &own.avro);
        let subject = subject.ok_or_else(|| DataError::new("this subject name strategy needs a struct"))?;
        let (id, avro) = match settings.writer_schema {
            WriterSchema::Own(lookup) => (registry.id_of(&subject, &own.text, lookup)?, own.avro.clone()),
            WriterSchema::Id(id) => (id, schema::parse(&registry.by_id(id)?.texts)?),
            WriterSchema::Latest => {
                let latest = registry.latest(&subject)?;
                let id = latest.id.ok_or_else(|| DataError::new("Schema Registry gave no id"))?;
                (id, schema::parse(&latest.texts)?)
            }
        };
        let plan = settings.options.plan(own.connect.as_deref(), &avro)?;
        Ok(Self { id, plan, is_raw_bytes: matches!(avro.ty, AvroType::Bytes), _schema: own.connect.clone() })
    }
}

impl SchemaReader {
    fn new(id: i32, topic: &str, settings: &Settings, registry: &mut RegistryLookups) -> Result<Self, DataError> {
        let written = registry.by_id(id)?;
        let subject = settings.subject(topic, &*schema::parse(&written.texts)?);
        let latest = match &subject {
            Some(subject) if settings.reads_latest => Some(registry.latest(subject)?),
            _ => None,
        };
        let own = Self::of(&written, subject.as_deref(), settings.options, registry)?;
        let Some(latest) = latest.filter(|latest| latest.id != written.id) else { return Ok(own) };
        let latest = Self::of(&latest, subject.as_deref(), settings.options, registry)?;
        let options = MappingOptions { ignore_defaults: true, ..settings.options };
        let plan = options.plan(own.schema.as_deref(), &latest.avro)?;
        Ok(Self { written_as: Some((own.into(), plan)), ..latest })
    }

    fn of(
        registered: &RegisteredSchema,
        subject: Option<&str>,
        options: MappingOptions,
        registry: &mut RegistryLookups,
    ) -> Result<Self, DataError> {
        let avro = schema::parse(&registered.texts)?;
        if matches!(avro.ty, AvroType::Anything) {
            return Ok(Self { avro, schema: None, written_as: None });
        }
        let mut schema = options.connect_schema(&avro, None)?;
        // A schema with no version of its own gets its version under the subject.
        if let Some(subject) = subject
            && schema.version().is_none()
            && !matches!(avro.ty, AvroType::Union(_))
            && let Some(version) = registry.version_of(subject, registered)?
        {
            schema = schema.with_version(version);
        }
        Ok(Self { avro, schema: Some(schema.into()), written_as: None })
    }

    fn read(
        &self,
        input: &[u8],
        out: &mut Vec<u8>,
        options: MappingOptions,
        alterations: &mut Alterations,
    ) -> Result<Encoding, DataError> {
        let mut resolved = Vec::new();
        let input = match &self.written_as {
            Some((original, plan)) => {
                let mut packed = Vec::new();
                let encoding = original.read(input, &mut packed, options, alterations)?;
                let datum = Datum { encoding, schema: None, bytes: &packed };
                // The operator has asked for Avro's schema resolution, so dropping a field is no fault.
                Encoder::write(datum, original.schema.as_deref(), plan, &mut resolved, &mut Alterations::new(false))?;
                &resolved
            }
            None if matches!(self.avro.ty, AvroType::Bytes) => {
                out.extend_from_slice(input);
                return Ok(Encoding::Bytes);
            }
            None => input,
        };
        let mut decoder = Decoder { input, out, options, alterations };
        decoder.value(&self.avro)?;
        if !decoder.input.is_empty() {
            alterations
                .allow("bytes follow the Avro value, so its id may name another schema. Check schema.registry.url")?;
        }
        check_size(out)?;
        Ok(Encoding::Msgpack)
    }
}
