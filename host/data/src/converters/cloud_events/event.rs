//! The attributes and the data of the CloudEvent for one change.

use ferrule_model::batch::{Encoding, Record};
use ferrule_model::msgpack::{self, Item, NIL};
use ferrule_model::{Alterations, DataError, Datum, Field, Schema, Type, Value, text};

use super::settings::Settings;
use crate::converters::converter::Context;
use crate::java::date_format::ISO_TIMESTAMP;
use crate::values::members::{last_header, member, members};

/// The fields of a source block that place a change in its database's log. The first list that the block has is used.
const LOG_POSITIONS: [&[&str]; 3] = [&["lsn", "txId", "sequence"], &["file", "pos"], &["change_lsn", "commit_lsn"]];
/// The constants of the FNV-1a hash.
const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;
const TRANSACTION_FIELDS: [&str; 3] = ["id", "total_order", "data_collection_order"];

pub struct Attribute {
    pub name: String,
    pub ty: Type,
    pub is_optional: bool,
    pub value: Value,
}

impl Attribute {
    pub fn text(name: &str, value: impl Into<Value>) -> Self {
        Self { name: name.into(), ty: Type::String, is_optional: false, value: value.into() }
    }

    /// An extension has no 64-bit integers, so those become text.
    fn extension(name: &str, datum: Datum<'_>) -> Result<Self, DataError> {
        let name = format!("iodebezium{}", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), ""));
        let value = datum.to_value()?;
        let (ty, value) = match (datum.schema().map(Schema::ty), value) {
            (Some(Type::Boolean), value) => (Type::Boolean, value),
            (Some(Type::Int8 | Type::Int16 | Type::Int32), value) => (Type::Int32, value),
            (_, Value::Null) => (Type::String, Value::Null),
            _ => (Type::String, plain(datum)?.into()),
        };
        Ok(Self { name, ty, is_optional: datum.schema().is_none_or(Schema::is_optional), value })
    }
}

/// A null is written as Java writes it.
fn plain(datum: Datum<'_>) -> Result<String, DataError> {
    if datum.is_null() {
        return Ok("null".into());
    }
    let mut out = Vec::new();
    text::write(datum, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}

/// A change event, or an outbox event with its metadata in headers.
pub struct Change<'a> {
    value: Datum<'a>,
    source: Datum<'a>,
    operation: Datum<'a>,
    transaction: Datum<'a>,
    connector: String,
}

impl<'a> Change<'a> {
    /// Returns `None` for any other record, such as a heartbeat.
    pub fn of(value: Datum<'a>, settings: &Settings, record: Record<'a>) -> Result<Option<Self>, DataError> {
        let is_envelope = value.schema().and_then(Schema::name).is_some_and(|name| name.ends_with(".Envelope"));
        let part = |name| match settings.has_metadata_in_headers {
            true => Ok(last_header(record, name)),
            false if is_envelope => member(value, name),
            false => Ok(None),
        };
        let (Some(source), Some(operation)) = (part("source")?, part("op")?) else { return Ok(None) };
        let connector = plain(member(source, "connector")?.unwrap_or_default())?;
        Ok(Some(Self { value, source, operation, transaction: part("transaction")?.unwrap_or_default(), connector }))
    }

    fn source_text(&self, name: &str) -> Result<String, DataError> {
        plain(member(self.source, name)?.unwrap_or_default())
    }

    /// Debezium gives one id to all rows of a binlog event and of a snapshot, although consumers may drop a repeated
    /// id. So `strict` adds what tells them apart.
    fn id(&self, context: &Context<'_>) -> Result<String, DataError> {
        let has = |name: &&str| {
            self.source.schema().is_some_and(|block| block.fields().iter().any(|field| field.name() == *name))
        };
        let names = LOG_POSITIONS.into_iter().find(|names| names.iter().all(has)).unwrap_or(&["ts_ns"]);
        let mut id = format!("name:{}", self.source_text("name")?);
        for name in names {
            id += &format!(";{name}:{}", self.source_text(name)?);
        }
        if context.alterations.is_strict() {
            let content = [context.topic.as_bytes(), context.record.key().bytes, self.operation.bytes];
            let rows =
                ["before", "after"].map(|name| member(self.value, name).ok().flatten().unwrap_or_default().bytes);
            let row_number = member(self.source, "row")?.unwrap_or_default().bytes;
            let bytes = content.into_iter().chain(rows).chain([row_number]).flatten();
            id += &format!(
                ";row:{:016x}",
                bytes.fold(FNV_START, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
            );
        }
        Ok(id)
    }

    pub fn schema_name(&self, settings: &Settings) -> Result<String, DataError> {
        let name = match &settings.schema_name {
            Some(name) => name.clone(),
            None => format!("{}.{}.CloudEvents.Envelope", self.source_text("name")?, self.source_text("db")?),
        };
        let is_valid = |(position, letter): (usize, char)| {
            letter.is_ascii_alphabetic() || letter == '_' || position > 0 && (letter == '.' || letter.is_ascii_digit())
        };
        let adjusted = name.char_indices().map(|at| if is_valid(at) || !settings.adjusts_name { at.1 } else { '_' });
        Ok(adjusted.collect())
    }

    /// `data_schema` is the URL of the data's Avro schema, if it has one.
    pub fn attributes(
        &self,
        data_schema: Option<String>,
        settings: &Settings,
        context: &Context<'_>,
    ) -> Result<Vec<Attribute>, DataError> {
        let connector = &self.connector;
        let id = if settings.has_id_in_header { required_header("id", context)? } else { self.id(context)? };
        let kind = match settings.has_type_in_header {
            true => required_header("type", context)?,
            false => format!("io.debezium.connector.{connector}.DataChangeEvent"),
        };
        let millis =
            self.source_text("ts_ms")?.parse::<i64>().map_err(|_| DataError::new("the source block has no ts_ms"))?;
        let mut attributes = vec![
            Attribute::text("id", id),
            Attribute::text("source", format!("/debezium/{connector}/{}", self.source_text("name")?)),
            Attribute::text("specversion", "1.0"),
            Attribute::text("type", kind),
            Attribute::text("time", ISO_TIMESTAMP.format(millis.into(), Alterations::REFUSED)),
            Attribute::text(
                "datacontenttype",
                if data_schema.is_some() { "application/avro" } else { "application/json" },
            ),
        ];
        attributes.extend(data_schema.map(|url| Attribute::text("dataschema", url)));
        if settings.has_trace_parent {
            let parent = context.header("traceparent").map(plain).transpose()?;
            attributes.push(Attribute { is_optional: parent.is_none(), ..Attribute::text("traceparent", parent) });
        }
        if settings.has_extensions {
            attributes.push(Attribute::text("iodebeziumop", plain(self.operation)?));
            for (name, value) in members(self.source)? {
                let mut attribute = Attribute::extension(name, value)?;
                // Java's structs give a field's default for a null.
                if let Some(schema) = value.schema().filter(|_| value.is_null() && !context.alterations.is_strict()) {
                    attribute.value = schema.default_value();
                }
                attributes.push(attribute);
            }
            for name in TRANSACTION_FIELDS {
                let value = member(self.transaction, name)?.unwrap_or_default();
                attributes.push(Attribute { is_optional: true, ..Attribute::extension(&format!("tx{name}"), value)? });
            }
        }
        Ok(attributes)
    }

    pub fn data_name(&self, settings: &Settings, context: &Context<'_>) -> Result<String, DataError> {
        if settings.has_data_name_in_header {
            return required_header("dataSchemaName", context);
        }
        Ok(format!("io.debezium.connector.{}.Data", self.connector))
    }

    /// Returns the fields of the event's data, and their values as a packed struct.
    pub fn data(&self, settings: &Settings) -> Result<(Vec<&'a Field>, Vec<u8>), DataError> {
        let Some(Type::Struct(all)) = self.value.schema().map(Schema::ty) else {
            return Err(DataError::new("a CloudEvent's data must be a struct. Set table.expand.json.payload=true"));
        };
        let is_data = |field: &Field| settings.has_metadata_in_headers || matches!(field.name(), "before" | "after");
        let chosen = Vec::from_iter(all.iter().zip(members(self.value)?).filter(|(field, _)| is_data(field)));
        let mut packed = Vec::new();
        msgpack::pack(Item::Array { len: chosen.len(), items: None }, true, &mut packed);
        for (_, (_, value)) in &chosen {
            packed.extend_from_slice(if value.encoding == Encoding::Null { &[NIL] } else { value.bytes });
        }
        Ok((chosen.into_iter().map(|(field, _)| field).collect(), packed))
    }
}

fn required_header(name: &str, context: &Context<'_>) -> Result<String, DataError> {
    let missing = || DataError::new(format!("the record has no header {name}, which metadata.source asks for"));
    plain(context.header(name).filter(|header| !header.is_null()).ok_or_else(missing)?)
}
