//! Debezium's CloudEventsConverter, which writes a change as a CloudEvent in the structured mode.

mod event;
mod schemas;
mod settings;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrule_model::batch::{Encoding, Slot};
use ferrule_model::config::{Config, with_prefix};
use ferrule_model::json::{Document, Kind, Node, Writer};
use ferrule_model::msgpack::{Item, Reader, utf8};
use ferrule_model::{Batch, DataError, Datum, Error, Schema, SchemaRef, Type, Value};

use self::event::{Attribute, Change};
use self::schemas::Schemas;
use self::settings::{DATA_FORMAT, ENVELOPE_FORMAT, Settings};
use super::converter::{Context, Converter, ConverterClass};
use super::registry::{SchemaRegistry, apicurio, confluent};
use super::{APICURIO_AVRO, AVRO, JSON};
use crate::values::members::members;

pub const CLASS: ConverterClass = ConverterClass {
    name: "io.debezium.converters.CloudEventsConverter",
    for_records: true,
    for_headers: false,
    keys: settings::keys,
    build,
};

const REQUIRED_ATTRIBUTES: [&str; 4] = ["id", "source", "specversion", "type"];

fn build(config: &Config) -> Result<Box<dyn Converter>, Error> {
    let is_avro = |key| config.text(key).is_some_and(|format| format.eq_ignore_ascii_case("avro"));
    if is_avro(ENVELOPE_FORMAT) && !is_avro(DATA_FORMAT) {
        return Err(Error::bad_config(format!("With {ENVELOPE_FORMAT}=avro, set {DATA_FORMAT}=avro too")));
    }
    let prefix = if is_avro(DATA_FORMAT) { "avro." } else { "json." };
    let mut options = with_prefix(config.settings(), prefix);
    let (class, registry_url) = match (options.get(apicurio::URL_KEY), options.get(confluent::URL_KEY)) {
        _ if !is_avro(DATA_FORMAT) => (JSON, None),
        (Some(url), _) => (APICURIO_AVRO, Some(url.clone())),
        (None, url) => (AVRO, Some(url.cloned().unwrap_or_default())),
    };
    if class.name == APICURIO_AVRO.name {
        // The data is inside the event, so its id cannot be in the record's headers.
        options.insert("apicurio.registry.headers.enabled".into(), "false".into());
    }
    let data = class.build_with("value", options);
    Ok(Box::new(CloudEventsConverter {
        settings: Settings::new(config)?,
        data: data.map_err(|error| Error::bad_config(format!("the options under {prefix}*: {error}")))?,
        registry_url: registry_url.as_deref().map(without_logins),
        is_avro_envelope: is_avro(ENVELOPE_FORMAT),
        schemas: Schemas::default(),
        bytes_schema: Schema::new(Type::Bytes).into(),
    }))
}

/// Every event names the registry, and must not give away a password that is in its URL.
fn without_logins(urls: &str) -> String {
    let without_login = |url: &str| match (url.split_once("//"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}//{rest}"),
        _ => url.to_owned(),
    };
    Vec::from_iter(urls.split(',').map(|url| without_login(url.trim()))).join(",")
}

struct CloudEventsConverter {
    settings: Settings,
    /// This converts the data, and also the envelope if that is in Avro.
    data: Box<dyn Converter>,
    /// This is set if the data is in Avro.
    registry_url: Option<String>,
    is_avro_envelope: bool,
    schemas: Schemas,
    bytes_schema: SchemaRef,
}

fn not_an_event() -> DataError {
    DataError::new(format!("the message is not a CloudEvent, which has data and {}", REQUIRED_ATTRIBUTES.join(", ")))
}

fn values_of(attributes: Vec<Attribute>, data: Option<Value>) -> Value {
    Value::Struct(attributes.into_iter().map(|attribute| attribute.value).chain(data).collect())
}

impl CloudEventsConverter {
    /// Under an Avro envelope, the data has a subject of its own.
    fn with_data_context<T>(
        &mut self,
        context: &mut Context<'_>,
        convert: impl FnOnce(&mut dyn Converter, &mut Context<'_>) -> T,
    ) -> T {
        let topic = format!("{}{}", context.topic, if self.is_avro_envelope { "-data" } else { "" });
        let Context { alterations, record, .. } = *context;
        let mut own = Context { topic: &topic, alterations, record, added_headers: context.added_headers };
        let converted = convert(&mut *self.data, &mut own);
        context.alterations = own.alterations;
        converted
    }

    fn write_change(
        &mut self,
        change: &Change<'_>,
        out: &mut Vec<u8>,
        context: &mut Context<'_>,
    ) -> Result<(), DataError> {
        let (fields, packed) = change.data(&self.settings)?;
        let data_schema = self.schemas.of_data(&change.data_name(&self.settings, context)?, &fields);
        let mut data = Vec::new();
        let datum = Datum::msgpack(&packed).with_schema(&data_schema);
        self.with_data_context(context, |converter, context| converter.write(datum, &mut data, context))?;

        let id_bytes = self.data.registry().map_or(0, |registry| registry.id_bytes());
        let id = data.iter().skip(1).take(id_bytes).fold(0, |id, &byte| id << 8 | i64::from(byte));
        let data_url = self.registry_url.as_ref().map(|url| format!("{url}/schemas/ids/{id}"));
        let is_json_data = data_url.is_none();
        let attributes = change.attributes(data_url, &self.settings, context)?;
        let name = change.schema_name(&self.settings)?;
        let schema = self.schemas.of_event(&name, &attributes, (!is_json_data).then_some(&self.bytes_schema));
        let mut packed = Vec::new();
        let event = values_of(attributes, (!is_json_data).then(|| Value::Bytes(std::mem::take(&mut data))));
        event.pack(Some(&schema), &mut packed)?;
        let event = Datum::msgpack(&packed).with_schema(&schema);
        if self.is_avro_envelope {
            return self.data.write(event, out, context).map(drop);
        }
        Writer::default().write(event, Some(&schema), out)?;
        if is_json_data {
            out.pop();
            out.extend_from_slice(&[br#","data":"#, &data[..], b"}"].concat());
        }
        Ok(())
    }

    /// Returns an event's attributes, and the bytes of its data.
    fn read_avro(&mut self, message: &[u8], context: &mut Context<'_>) -> Result<(Vec<Attribute>, Vec<u8>), DataError> {
        let mut batch = Batch::default();
        let slot = self.data.read(Some(message), &mut batch, context)?;
        let mut attributes = Vec::new();
        let mut data = None;
        for (name, value) in members(batch.datum(slot))? {
            match (Reader::new(value).next(value.schema(), 0)?, value.schema()) {
                (Item::Bytes(bytes), _) if name == "data" => data = Some(bytes.into()),
                (_, Some(schema)) if !matches!(schema.ty(), Type::Struct(_) | Type::Array(_) | Type::Map(..)) => {
                    let ty = schema.ty().clone();
                    attributes.push(Attribute { name: name.into(), ty, is_optional: true, value: value.to_value()? });
                }
                _ => return Err(not_an_event()),
            }
        }
        Ok((attributes, data.ok_or_else(not_an_event)?))
    }

    fn read_json(&self, message: &[u8]) -> Result<(Vec<Attribute>, Vec<u8>), DataError> {
        let mut document = Document::default();
        let root = document.parse(utf8(message)?)?.filter(|root| !root.is_followed()).ok_or_else(not_an_event)?;
        let data = root.get("data").ok_or_else(not_an_event)?;
        let data = match data.as_str() {
            Some(text) if self.registry_url.is_some() => BASE64_STANDARD.decode(&*text).map_err(|_| not_an_event())?,
            _ => data.source().into(),
        };
        let attributes =
            root.members().filter(|(name, _)| name != "data").map(|(name, value)| json_attribute(&name, value));
        Ok((attributes.collect::<Result<_, _>>()?, data))
    }
}

fn json_attribute(name: &str, node: Node<'_>) -> Result<Attribute, DataError> {
    let (ty, value) = match node.kind() {
        Kind::Null => (Type::String, Value::Null),
        Kind::True | Kind::False => (Type::Boolean, (node.kind() == Kind::True).into()),
        Kind::Integer => (Type::Int64, node.source().parse::<i64>().map_err(|_| not_an_event())?.into()),
        _ => (Type::String, node.as_str().ok_or_else(not_an_event)?.into_owned().into()),
    };
    Ok(Attribute { name: name.into(), ty, is_optional: true, value })
}

impl Converter for CloudEventsConverter {
    fn write(&mut self, datum: Datum<'_>, out: &mut Vec<u8>, context: &mut Context<'_>) -> Result<Encoding, DataError> {
        if datum.is_null() {
            return Ok(Encoding::Null);
        }
        match Change::of(datum, &self.settings, context.record)? {
            Some(change) => self.write_change(&change, out, context).map(|()| Encoding::Bytes),
            // Debezium writes a tombstone in place of any other record, which loses it.
            None if context.alterations.is_strict() => self.data.write(datum, out, context),
            None => context.alterations.allow("the record is no change").map(|()| Encoding::Null),
        }
    }

    /// The event is a struct if its data has a schema, and otherwise a map.
    fn read(&mut self, bytes: Option<&[u8]>, out: &mut Batch, context: &mut Context<'_>) -> Result<Slot, DataError> {
        let Some(message) = bytes else { return Ok(Slot::default()) };
        let (attributes, data) =
            if self.is_avro_envelope { self.read_avro(message, context)? } else { self.read_json(message)? };
        let mut names = std::collections::BTreeSet::new();
        let are_distinct = attributes.iter().all(|attribute| names.insert(attribute.name.as_str()));
        if !are_distinct || !REQUIRED_ATTRIBUTES.iter().all(|name| names.contains(name)) {
            return Err(not_an_event());
        }
        let mut batch = Batch::default();
        let slot =
            self.with_data_context(context, |converter, context| converter.read(Some(&data), &mut batch, context))?;
        let data = batch.datum(slot);
        let Some(data_schema) = data.schema else {
            let entries = attributes.into_iter().map(|attribute| (attribute.name.into(), attribute.value));
            return out.add_value(&Value::Map(entries.chain([("data".into(), data.to_value()?)]).collect()), None);
        };
        let name = self.settings.schema_name.as_deref().unwrap_or("CloudEvents.Envelope");
        let schema = self.schemas.of_event(name, &attributes, Some(data_schema));
        out.add_value(&values_of(attributes, Some(data.to_value()?)), Some(&schema))
    }

    fn registry(&mut self) -> Option<&mut SchemaRegistry> {
        self.data.registry()
    }
}
