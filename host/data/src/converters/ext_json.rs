//! Apicurio's ExtJsonConverter: Kafka's JSON, with its schema in the registry.

use ferrule_model::batch::Encoding;
use ferrule_model::config::Config;
use ferrule_model::json::{self, Document, ValueReader, Writer};
use ferrule_model::msgpack::utf8;
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Alterations, DataError, Datum, Error, Schema, SchemaRef};

use super::converter::{Converter, ConverterClass};
use super::json::{writer, writer_keys};
use super::registry::{Format, Framing, OwnSchema, RegistryConverter, SchemaRegistry, apicurio};

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.apicurio.registry.utils.converter.ExtJsonConverter",
    for_records: true,
    for_headers: false,
    keys: || [apicurio::keys(), writer_keys().into()].concat(),
    build,
};

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let registry = SchemaRegistry::apicurio(config)?;
    Ok(RegistryConverter::boxed_with(ExtJson { writer: writer(config)? }, registry, Framing::Json))
}

struct ExtJson {
    writer: Writer,
}

struct SchemaReader {
    schema: SchemaRef,
    document: Document,
}

impl SchemaReader {
    fn new(registered: &RegisteredSchema) -> Result<Self, DataError> {
        Ok(Self { schema: json::parse_schema(&registered.text)?.into(), document: Document::default() })
    }
}

impl ExtJson {
    fn unpack(
        &self,
        schema: &Schema,
        document: &mut Document,
        text: &[u8],
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError> {
        let payload = document.parse(utf8(text)?)?.ok_or_else(|| DataError::new("the payload is empty"))?;
        let replace_null_with_default = self.writer.replace_null_with_default;
        let mut reader = ValueReader { replace_null_with_default, alterations: *alterations };
        reader.read(payload, Some(schema), out)?;
        *alterations = reader.alterations;
        Ok(())
    }
}

impl Format for ExtJson {
    const TYPE: &str = "KCONNECT";
    const NAME: &str = "Connect's JSON";
    const WRITES_NULLS: bool = true;

    /// This is the registered schema, unless that is the value's own.
    type Writer = Option<Schema>;
    type Reader = SchemaReader;

    fn own_schema(&self, schema: Option<&Schema>) -> Result<OwnSchema, DataError> {
        let schema = schema.ok_or_else(|| DataError::new("the value has no schema to register. Use JsonConverter"))?;
        Ok(OwnSchema { text: json::schema_text(schema, self.writer), record_name: schema.name().map(Into::into) })
    }

    fn writer(&self, schema: Option<&Schema>, registered: &RegisteredSchema) -> Result<Option<Schema>, DataError> {
        Ok(Some(json::parse_schema(&registered.text)?).filter(|registered| Some(registered) != schema))
    }

    fn write(
        &self,
        registered: &Option<Schema>,
        datum: Datum<'_>,
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError> {
        let start = out.len();
        self.writer.write(datum, datum.schema(), out)?;
        let Some(registered) = registered else { return Ok(()) };
        // A value that the registered schema cannot hold would fail, or change, for each of its readers.
        self.unpack(registered, &mut Document::default(), &out[start..], &mut Vec::new(), alterations)
    }

    fn reader(
        &self,
        written: &RegisteredSchema,
        _: &[usize],
        _: &str,
        _: &mut SchemaRegistry,
    ) -> Result<SchemaReader, DataError> {
        SchemaReader::new(written)
    }

    fn read<'a>(
        &self,
        SchemaReader { schema, document }: &'a mut SchemaReader,
        body: &[u8],
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(Encoding, Option<&'a SchemaRef>), DataError> {
        self.unpack(schema, document, body, out, alterations)?;
        Ok((Encoding::Msgpack, Some(schema)))
    }
}
