//! Confluent's ProtobufConverter: the schema's id in the registry, the indexes of a message in that schema, and the
//! message.

mod decode;
mod encode;
mod files;
mod from_connect;
mod json_value;
mod names;
mod plan;
mod settings;
#[cfg(test)]
mod tests;
mod to_connect;
mod well_known;
mod wire;

use ferrule_model::batch::Encoding;
use ferrule_model::config::Config;
use ferrule_model::msgpack::Reader;
use ferrule_model::plugin::RegisteredSchema;
use ferrule_model::{Alterations, DataError, Datum, Error, Schema, SchemaRef};
use protox::prost_reflect::{FileDescriptor, MessageDescriptor};

use self::decode::Decoder;
use self::encode::Encoder;
use self::plan::{Form, Planner};
use self::settings::Options;
use super::converter::{Converter, ConverterClass};
use super::registry::{Format, OwnSchema, RegistryConverter, SchemaRegistry, confluent};

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.confluent.connect.protobuf.ProtobufConverter",
    for_records: true,
    for_headers: false,
    keys: || [confluent::keys(), settings::keys()].concat(),
    build,
};

/// Messages nest no deeper than this in a file.
const MAX_INDEXES: usize = 64;

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    Ok(RegistryConverter::boxed(Protobuf { options: Options::new(config)? }, SchemaRegistry::confluent(config)?))
}

struct Protobuf {
    options: Options,
}

struct MessageWriter {
    /// The message's indexes, encoded.
    indexes: Vec<u8>,
    form: Form,
}

struct MessageReader {
    schema: SchemaRef,
    form: Form,
    /// The operator has asked to read under another version, so a field that this one lacks is no fault.
    skips_unknown_fields: bool,
}

/// Returns the messages of a file, each with its indexes, outer ones first.
fn all_messages(file: &FileDescriptor) -> Vec<(Vec<usize>, MessageDescriptor)> {
    let mut all = Vec::from_iter(file.messages().enumerate().map(|(index, message)| (vec![index], message)));
    let mut next = 0;
    while let Some((indexes, message)) = all.get(next).cloned() {
        all.extend(
            message.child_messages().enumerate().map(|(index, child)| ([&indexes[..], &[index]].concat(), child)),
        );
        next += 1;
    }
    all
}

fn no_message() -> DataError {
    DataError::new("the schema has no such message")
}

impl Format for Protobuf {
    const TYPE: &str = "PROTOBUF";
    const NAME: &str = "Protobuf";

    type Writer = MessageWriter;
    type Reader = MessageReader;

    fn own_schema(&self, schema: Option<&Schema>) -> Result<OwnSchema, DataError> {
        let no_schema = || DataError::new("a value needs a schema to be written as Protobuf. Use JsonConverter");
        from_connect::file(schema.ok_or_else(no_schema)?, self.options)
    }

    /// The message is the one that is named as the Connect schema is, or else the file's first.
    fn writer(&self, schema: Option<&Schema>, registered: &RegisteredSchema) -> Result<MessageWriter, DataError> {
        let schema = schema.ok_or_else(no_message)?;
        let messages = all_messages(&files::compile(registered)?);
        let name = schema.name().unwrap_or_default();
        let named = messages.iter().find(|(_, message)| message.full_name() == name || message.name() == name);
        // A schema that was made from this one has its message first, whatever else has that name.
        let is_own = messages.first().is_some_and(|(_, first)| first.full_name() == from_connect::full_name(schema));
        let (indexes, message) = named.filter(|_| !is_own).or(messages.first()).ok_or_else(no_message)?;
        Ok(MessageWriter {
            indexes: wire::encode_indexes(indexes),
            form: Planner::new(self.options).root(schema, message)?,
        })
    }

    #[inline]
    fn write(
        &self,
        writer: &MessageWriter,
        datum: Datum<'_>,
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(), DataError> {
        out.extend_from_slice(&writer.indexes);
        let options = self.options;
        Reader::whole(datum, |reader| Encoder { reader, out, options, alterations }.root(datum.schema(), &writer.form))
    }

    fn take_indexes(&self, body: &mut &[u8]) -> Result<Vec<usize>, DataError> {
        wire::take_indexes(body, MAX_INDEXES)
    }

    fn reader(
        &self,
        written: &RegisteredSchema,
        indexes: &[usize],
        topic: &str,
        registry: &mut SchemaRegistry,
    ) -> Result<MessageReader, DataError> {
        let indexes = if indexes.is_empty() { &[0] } else { indexes };
        let messages = all_messages(&files::compile(written)?);
        let (_, mut message) = messages.into_iter().find(|(own, _)| own == indexes).ok_or_else(no_message)?;
        let name = message.full_name().to_owned();
        let latest = registry.newer_reader_schema(topic, Some(&name), written.id)?;
        if let Some(latest) = &latest {
            Self::check_type(latest)?;
            let newer = files::compile(latest)?.parent_pool().get_message_by_name(&name);
            message =
                newer.ok_or_else(|| DataError::new(format!("the subject's latest schema has no message {name}")))?;
        }
        let (mut schema, form) = to_connect::schema_and_form(&message, self.options)?;
        // A schema with no version of its own gets its version under the subject.
        if schema.version().is_none()
            && let Some(version) = registry.version_of(topic, Some(&name), latest.as_ref().unwrap_or(written))?
        {
            schema = schema.with_version(version);
        }
        Ok(MessageReader { schema: schema.into(), form, skips_unknown_fields: latest.is_some() })
    }

    fn read<'a>(
        &self,
        MessageReader { schema, form, skips_unknown_fields }: &'a mut MessageReader,
        body: &[u8],
        out: &mut Vec<u8>,
        alterations: &mut Alterations,
    ) -> Result<(Encoding, Option<&'a SchemaRef>), DataError> {
        let start = out.len();
        Decoder { out, alterations, skips_unknown_fields: *skips_unknown_fields }.root(body, form)?;
        // This finds an integer that is too large for its Connect type.
        Reader::new(Datum::msgpack(&out[start..])).skip(Some(schema), 0)?;
        Ok((Encoding::Msgpack, Some(schema)))
    }
}
