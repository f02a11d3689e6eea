//! The converter of any format whose schemas are in a registry.

use std::sync::Arc;

use ferrule_model::batch::{Encoding, Slot, Span};
use ferrule_model::msgpack::NIL;
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Alterations, Batch, DataError, Datum, Schema, SchemaRef};

use super::SchemaRegistry;
use super::cache::Cache;
use super::framing::{Framing, Unframed};
use super::settings::IdKind;
use crate::converters::converter::{Context, Converter};

/// A Connect schema, as a format writes it.
pub struct OwnSchema {
    pub text: String,
    pub record_name: Option<String>,
}

pub trait Format: Send + 'static {
    /// The registry's name for the type of its schemas.
    const TYPE: &str;
    /// Its name in messages.
    const NAME: &str;
    /// Whether a null with a schema is written as a message. Otherwise it is a tombstone.
    const WRITES_NULLS: bool = false;

    /// Writes the values of one Connect schema under one registered schema.
    type Writer: Send;
    /// Reads the messages of one registered schema.
    type Reader: Send;

    fn own_schema(&self, schema: Option<&Schema>) -> Result<OwnSchema, DataError>;

    fn writer(&self, schema: Option<&Schema>, registered: &RegisteredSchema) -> Result<Self::Writer, DataError>;

    fn write(
        &self,
        writer: &Self::Writer,
        datum: Datum<'_>,
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError>;

    /// If one schema defines several types, this takes the indexes that say which one off the body's start.
    fn take_indexes(&self, _body: &mut &[u8]) -> Result<Vec<usize>, DataError> {
        Ok(Vec::new())
    }

    fn reader(
        &self,
        written: &RegisteredSchema,
        indexes: &[usize],
        topic: &str,
        registry: &mut SchemaRegistry,
    ) -> Result<Self::Reader, DataError>;

    /// Appends the value, and returns its encoding and its schema.
    fn read<'a>(
        &self,
        reader: &'a mut Self::Reader,
        body: &[u8],
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(Encoding, Option<&'a SchemaRef>), DataError>;

    fn check_type(schema: &RegisteredSchema) -> Result<(), DataError> {
        let RegisteredSchema { format, .. } = schema;
        if !format.is_empty() && format != Self::TYPE {
            return Err(DataError::new(format!(
                "the schema is {format:.20}, and not {}. Use its converter",
                Self::NAME
            )));
        }
        Ok(())
    }
}

struct SchemaWriter<F: Format> {
    id: i64,
    writer: F::Writer,
    /// Holding the schema keeps its address, which is the cache's key, from being used again.
    _schema: Option<SchemaRef>,
}

pub struct RegistryConverter<F: Format> {
    format: F,
    registry: SchemaRegistry,
    /// If the registry refuses a schema, no writer is cached, and each record would translate the schema again.
    last_translated: Option<(Option<SchemaRef>, OwnSchema)>,
    /// The key is the address of the Connect schema.
    writers: Cache<usize, SchemaWriter<F>>,
    readers: Cache<(IdKind, i64, Vec<usize>), F::Reader>,
}

fn address(schema: Option<&SchemaRef>) -> usize {
    schema.map_or(0, |schema| Arc::as_ptr(schema).addr())
}

impl<F: Format> RegistryConverter<F> {
    pub fn boxed(format: F, registry: SchemaRegistry) -> Box<dyn Converter> {
        Box::new(Self { format, registry, last_translated: None, writers: Cache::default(), readers: Cache::default() })
    }

    /// For a format that frames its messages in its own way.
    pub fn boxed_with(format: F, mut registry: SchemaRegistry, framing: Framing) -> Box<dyn Converter> {
        registry.settings.framing = framing;
        Self::boxed(format, registry)
    }

    fn new_writer(&mut self, schema: Option<&SchemaRef>, topic: &str) -> Result<SchemaWriter<F>, DataError> {
        let connect = schema.map(Arc::as_ref);
        self.last_translated.take_if(|(last, _)| address(last.as_ref()) != address(schema));
        let (_, own) = match &mut self.last_translated {
            Some(last) => last,
            none => none.insert((schema.cloned(), self.format.own_schema(connect)?)),
        };
        let registered = self.registry.writer_schema(topic, own.record_name.as_deref(), F::TYPE, &own.text)?;
        F::check_type(&registered)?;
        self.registry.settings.framing.check_id(registered.id)?;
        let writer = self.format.writer(connect, &registered)?;
        Ok(SchemaWriter { id: registered.id, writer, _schema: schema.cloned() })
    }

    /// With `is_renewed`, the schema is looked up again.
    #[inline]
    fn encode(
        &mut self,
        datum: Datum<'_>,
        is_renewed: bool,
        out: &mut Vec<u8>,
        context: &mut Context<'_>,
    ) -> Result<(), DataError> {
        let key = address(datum.schema);
        let cached = self.writers.get(context.topic, &key, &self.registry.settings).filter(|_| !is_renewed);
        let SchemaWriter { id, writer, .. } = match cached {
            Some(writer) => writer,
            None => {
                let writer = self.new_writer(datum.schema, context.topic)?;
                self.writers.put(context.topic, key, writer, &self.registry.settings)
            }
        };
        let settings = &self.registry.settings;
        settings.framing.begin(settings.id_kind, *id, out, context);
        self.format.write(writer, datum, out, &mut context.alterations)?;
        settings.framing.end(out);
        Ok(())
    }
}

impl<F: Format> Converter for RegistryConverter<F> {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        match datum.schema {
            _ if !datum.is_null() => {}
            Some(schema) if !schema.is_optional() => {
                return Err(DataError::new("null where the schema requires a value"));
            }
            Some(_) if F::WRITES_NULLS => {}
            _ => return Ok(Encoding::Null),
        }
        let start = out.len();
        let earlier_headers = context.added_headers.len();
        match self.encode(datum, false, out, context) {
            // A newer version may have been registered since the latest was cached, and the record may fit that one.
            Err(_) if self.registry.writes_latest() => {
                out.truncate(start);
                context.added_headers.truncate(earlier_headers);
                self.encode(datum, true, out, context)?;
            }
            written => written?,
        }
        Ok(Encoding::Bytes)
    }

    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(bytes) = bytes else { return Ok(Slot::default()) };
        let Self { format, registry, readers, .. } = self;
        let topic = context.topic;
        let Unframed { kind, id, mut body } =
            registry.settings.framing.read(bytes, registry.settings.id_kind, F::NAME, context)?;
        let key = (kind, id, format.take_indexes(&mut body)?);
        let reader = match readers.get(topic, &key, &registry.settings) {
            Some(reader) => reader,
            None => {
                let written = registry.by_id_of_kind(kind, id)?;
                F::check_type(&written)?;
                let reader = format.reader(&written, &key.2, topic, registry)?;
                readers.put(topic, key, reader, &registry.settings)
            }
        };
        let start = out.data.len();
        let (mut encoding, schema) = format.read(reader, body, &mut out.data, &mut context.alterations)?;
        if encoding == Encoding::Msgpack && out.data[start..] == [NIL] {
            out.data.pop();
            encoding = Encoding::Null;
        }
        let span = Span::between(start, out.data.len());
        Ok(Slot { encoding, schema: out.schema_number(schema), span })
    }

    fn registry(&mut self) -> Option<&mut SchemaRegistry> {
        Some(&mut self.registry)
    }
}
