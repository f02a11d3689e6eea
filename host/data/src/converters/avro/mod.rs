//! Confluent's and Apicurio's AvroConverter: the schema's id in the registry, and the value in Avro's binary encoding.

mod settings;
#[cfg(test)]
mod tests;

use ferrule_avro::schema::{self, AvroSchemaRef, AvroType};
use ferrule_avro::{Decoder, Encoder, EncodingPlan, MappingOptions, encode, from_connect};
use ferrule_model::batch::Encoding;
use ferrule_model::config::Config;
use ferrule_model::msgpack::Reader;
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Alterations, DataError, Datum, Error, Schema, SchemaRef};

use super::converter::{Converter, ConverterClass, check_size};
use super::registry::{Api, Format, OwnSchema, RegistryConverter, SchemaRegistry, apicurio, confluent};

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.confluent.connect.avro.AvroConverter",
    for_records: true,
    for_headers: false,
    keys: || [confluent::keys(), settings::keys()].concat(),
    build: |config| build(config, SchemaRegistry::confluent(config)?),
};

pub const APICURIO_CLASS: ConverterClass = ConverterClass {
    name: "io.apicurio.registry.utils.converter.AvroConverter",
    for_records: true,
    for_headers: false,
    keys: || [apicurio::keys(), settings::keys()].concat(),
    build: |config| build(config, SchemaRegistry::apicurio(config)?),
};

fn build(config: &Config, registry: SchemaRegistry) -> Result<Box<dyn Converter>, Error> {
    let format = Avro { options: settings::options(config)?, has_raw_bytes: registry.api() == Api::Confluent };
    Ok(RegistryConverter::boxed(format, registry))
}

struct Avro {
    options: MappingOptions,
    /// If the whole value is bytes, Confluent writes them without their length.
    has_raw_bytes: bool,
}

struct SchemaWriter {
    plan: EncodingPlan,
    is_raw_bytes: bool,
}

struct SchemaReader {
    avro: AvroSchemaRef,
    schema: Option<SchemaRef>,
    is_raw_bytes: bool,
    /// If the messages were written under another schema than `avro`, this reads them and encodes them under `avro`.
    written_as: Option<(Box<SchemaReader>, EncodingPlan)>,
}

fn parse(registered: &RegisteredSchema) -> Result<AvroSchemaRef, DataError> {
    Avro::check_type(registered)?;
    let referred = registered.references.iter().map(|(_, text)| text.clone());
    schema::parse(&Vec::from_iter(referred.chain([registered.text.clone()])))
}

impl Avro {
    fn is_raw_bytes(&self, avro: &AvroSchemaRef) -> bool {
        self.has_raw_bytes && matches!(avro.ty, AvroType::Bytes)
    }

    fn plain_reader(
        &self,
        registered: &RegisteredSchema,
        topic: &str,
        registry: &mut SchemaRegistry,
    ) -> Result<SchemaReader, DataError> {
        let avro = parse(registered)?;
        let is_raw_bytes = self.is_raw_bytes(&avro);
        if matches!(avro.ty, AvroType::Anything) {
            return Ok(SchemaReader { avro, schema: None, is_raw_bytes, written_as: None });
        }
        let mut schema = self.options.connect_schema(&avro, None)?;
        // A schema with no version of its own gets its version under the subject.
        if schema.version().is_none()
            && !matches!(avro.ty, AvroType::Union(_))
            && let Some(version) = registry.version_of(topic, avro.unwrapped().name.as_deref(), registered)?
        {
            schema = schema.with_version(version);
        }
        Ok(SchemaReader { avro, schema: Some(schema.into()), is_raw_bytes, written_as: None })
    }
}

impl Format for Avro {
    const TYPE: &str = "AVRO";
    const NAME: &str = "Avro";

    type Writer = SchemaWriter;
    type Reader = SchemaReader;

    fn own_schema(&self, schema: Option<&Schema>) -> Result<OwnSchema, DataError> {
        let text = from_connect::avro_schema(schema, self.options)?.to_string();
        let avro = schema::parse(std::slice::from_ref(&text))?;
        Ok(OwnSchema { text, record_name: avro.unwrapped().name.clone() })
    }

    fn writer(&self, schema: Option<&Schema>, registered: &RegisteredSchema) -> Result<SchemaWriter, DataError> {
        let avro = parse(registered)?;
        Ok(SchemaWriter { plan: self.options.plan(schema, &avro)?, is_raw_bytes: self.is_raw_bytes(&avro) })
    }

    #[inline]
    fn write(
        &self,
        writer: &SchemaWriter,
        datum: Datum<'_>,
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError> {
        if writer.is_raw_bytes {
            let item = Reader::whole(datum, |reader| reader.next(datum.schema(), 0))?;
            out.extend_from_slice(encode::bytes(item).unwrap_or_default());
            return Ok(());
        }
        Encoder::write(datum, datum.schema(), &writer.plan, out, alterations)
    }

    fn reader(
        &self,
        written: &RegisteredSchema,
        _: &[usize],
        topic: &str,
        registry: &mut SchemaRegistry,
    ) -> Result<SchemaReader, DataError> {
        let own = self.plain_reader(written, topic, registry)?;
        let latest = registry.newer_reader_schema(topic, own.avro.unwrapped().name.as_deref(), written.id)?;
        let Some(latest) = latest else { return Ok(own) };
        let latest = self.plain_reader(&latest, topic, registry)?;
        let options = MappingOptions { ignore_defaults: true, ..self.options };
        let plan = options.plan(own.schema.as_deref(), &latest.avro)?;
        Ok(SchemaReader { written_as: Some((own.into(), plan)), ..latest })
    }

    fn read<'a>(
        &self,
        reader: &'a mut SchemaReader,
        body: &[u8],
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(Encoding, Option<&'a SchemaRef>), DataError> {
        Ok((reader.read(body, out, self.options, alterations)?, reader.schema.as_ref()))
    }
}

impl SchemaReader {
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
            None if self.is_raw_bytes => {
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
