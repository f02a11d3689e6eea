//! Which of a record's fields are written, and which of them are the key.

use ferrule_lib_events::initial_value;
use ferrule_lib_sql::{SqlError, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use super::settings::{JdbcSettings, KeyMode};
use crate::dialect::{Dialect, FieldType, Renderer};
use crate::model::{Flavour, Kind, Operation};

/// The change to a row that a record asks for.
#[derive(Clone, Copy)]
pub struct RowRequest<'a> {
    pub record: SinkRecord<'a>,
    pub operation: Operation,
    /// Whether it is a change event of a table that has no key.
    pub is_keyless: bool,
    /// The new row. A delete has none.
    pub row: Option<Datum<'a>>,
    /// The old row, if the operation finds the row by its values.
    pub before: Option<Datum<'a>>,
}

/// Where in a record a column's value is. A number is the index of a field or a header.
#[derive(Clone, Copy)]
pub enum Origin {
    Topic,
    Partition,
    Offset,
    WholeKey,
    Key(usize),
    Value(usize),
    Before(usize),
    Header(usize),
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub schema: SchemaRef,
    pub origin: Origin,
    pub is_key: bool,
}

impl Field {
    fn key(name: &str, schema: SchemaRef, origin: Origin) -> Self {
        Self { name: name.into(), schema, origin, is_key: true }
    }

    /// Its column's name, before that is cut to the database's limit.
    pub fn full_column_name(&self, settings: &JdbcSettings, dialect: &dyn Dialect) -> String {
        let in_source = self.schema.parameter("__debezium.source.column.name");
        let name = in_source.filter(|_| settings.flavour == Flavour::Debezium).unwrap_or(&self.name);
        Self::column_name_for(name, settings, dialect)
    }

    /// The name of the column for a field of this name, before that is cut to the database's limit.
    pub fn column_name_for(name: &str, settings: &JdbcSettings, dialect: &dyn Dialect) -> String {
        let keeps_case = settings.flavour == Flavour::Confluent && !dialect.lowercases_unquoted_names();
        if keeps_case || settings.quotes_names { name.into() } else { name.to_lowercase() }
    }

    pub fn column_name(&self, settings: &JdbcSettings, dialect: &dyn Dialect) -> String {
        dialect.truncate_name(&self.full_column_name(settings, dialect)).into()
    }

    pub fn field_type<'a>(&'a self, settings: &'a JdbcSettings) -> FieldType<'a> {
        FieldType {
            schema: &self.schema,
            flavour: settings.flavour,
            is_key: self.is_key,
            is_strict: settings.is_strict,
            spatial_schema: &settings.postgis_schema,
        }
    }

    /// Returns `None` if the field has no default, or one that the database cannot hold.
    pub fn default_cell(&self, renderer: &Renderer, column_type: &str) -> SqlResult<Option<String>> {
        let mut packed = Vec::new();
        self.schema.default_value().pack(Some(&self.schema), &mut packed).map_err(SqlError::fatal)?;
        Ok(self.cell(renderer, &packed, column_type))
    }

    /// Returns the value that the source's rows got when the column was added, unless that is null or not known.
    pub fn initial_cell(&self, renderer: &Renderer, column_type: &str) -> Option<String> {
        self.cell(renderer, &initial_value::read(&self.schema)?, column_type)
    }

    fn cell(&self, renderer: &Renderer, packed: &[u8], column_type: &str) -> Option<String> {
        let value = Datum::msgpack(packed).with_schema(&self.schema);
        renderer.cell(Kind::of(&self.schema, renderer.flavour), value, column_type).unwrap_or_default()
    }
}

/// Returns the fields to write, and how many of them, at the start, find the row.
pub fn written_fields(settings: &JdbcSettings, request: RowRequest<'_>) -> SqlResult<(Vec<Field>, usize)> {
    let topic = request.record.topic();
    let fields_of = |row: Option<Datum<'_>>, origin: fn(usize) -> Origin| match row.map(|row| row.schema()) {
        None => Ok(Vec::new()),
        Some(Some(schema)) if matches!(schema.ty(), Type::Struct(_)) => Ok(struct_fields(schema, origin)),
        Some(_) => Err(SqlError::fatal(format!(
            "a value in {topic} is not a struct with a schema. Use a converter that gives one"
        ))),
    };
    let is_kept = |field: &Field| settings.filter.keeps(topic, &field.name);
    let values = fields_of(request.row, Origin::Value)?;
    let mut fields = if request.is_keyless {
        fields_of(request.before, Origin::Before)?.into_iter().filter(is_kept).collect()
    } else {
        key_fields(settings, request.record, &values)?
    };
    let key_len = fields.len();
    for value in values.into_iter().filter(is_kept) {
        if request.is_keyless || fields[..key_len].iter().all(|key| key.name != value.name) {
            fields.push(value);
        }
    }
    if fields.is_empty() {
        return Err(SqlError::fatal(format!("no field of a record in {topic} is left to write")));
    }
    Ok((fields, key_len))
}

fn struct_fields(schema: &Schema, origin: fn(usize) -> Origin) -> Vec<Field> {
    let fields = schema.fields().iter().enumerate();
    fields
        .map(|(index, field)| Field {
            name: field.name().into(),
            schema: field.schema().clone(),
            origin: origin(index),
            is_key: false,
        })
        .collect()
}

/// The key that is made of the record's topic, partition and offset.
fn coordinate_fields(settings: &JdbcSettings) -> Vec<Field> {
    let [topic, partition, offset] = match (&settings.key_fields[..], settings.flavour) {
        ([topic, partition, offset], Flavour::Confluent) => [topic.as_str(), partition, offset],
        _ => ["__connect_topic", "__connect_partition", "__connect_offset"],
    };
    vec![
        Field::key(topic, Schema::new(Type::String).into(), Origin::Topic),
        Field::key(partition, Schema::new(Type::Int32).into(), Origin::Partition),
        Field::key(offset, Schema::new(Type::Int64).into(), Origin::Offset),
    ]
}

fn key_fields(settings: &JdbcSettings, record: SinkRecord<'_>, values: &[Field]) -> SqlResult<Vec<Field>> {
    let candidates = match (settings.key_mode, record.key().schema) {
        (KeyMode::None, _) => return Ok(Vec::new()),
        (KeyMode::Kafka, _) => return Ok(coordinate_fields(settings)),
        (KeyMode::RecordKey, None) if record.key().is_null() => {
            return Err(SqlError::bad_row(
                "the record has no key. Give its source a key, as with message.key.columns, or write the topic with \
                 insert.mode=insert and no key",
            ));
        }
        (KeyMode::RecordKey, None) => {
            return Err(SqlError::fatal(format!(
                "the key of a record in {} has no schema. Use a converter that gives one",
                record.topic()
            )));
        }
        (KeyMode::RecordKey, Some(schema)) if matches!(schema.ty(), Type::Struct(_)) => {
            struct_fields(schema, Origin::Key)
        }
        (KeyMode::RecordKey, Some(schema)) => {
            let unnamed = || SqlError::fatal("a key that is no struct needs its column named among the key's fields");
            let name = settings.key_fields.first().ok_or_else(unnamed)?;
            return Ok(vec![Field::key(name, schema.clone(), Origin::WholeKey)]);
        }
        (KeyMode::RecordValue, _) => values.into(),
        (KeyMode::RecordHeader, _) => {
            let header = |(index, (name, value)): (_, (_, Datum<'_>))| {
                Some(Field::key(&String::from_utf8_lossy(name), value.schema?.clone(), Origin::Header(index)))
            };
            record.headers().enumerate().filter_map(header).collect()
        }
    };
    narrow_key(settings, record.topic(), candidates)
}

/// Applies the configured key fields and the field filter. A key that lost a field by mistake would make one row of
/// several, so that is refused.
fn narrow_key(settings: &JdbcSettings, topic: &str, mut fields: Vec<Field>) -> SqlResult<Vec<Field>> {
    let JdbcSettings { key_fields: listed, key_mode, is_strict, .. } = settings;
    let is_confluent = settings.flavour == Flavour::Confluent;
    let candidate_count = fields.len();
    fields.retain(|field| listed.is_empty() || listed.contains(&field.name));
    let is_narrowed = *key_mode == KeyMode::RecordKey && fields.len() < candidate_count;
    let needs_all_listed = is_confluent || (*is_strict && (settings.has_one_topic || is_narrowed));
    if needs_all_listed && let Some(name) = listed.iter().find(|name| fields.iter().all(|field| field.name != **name)) {
        return Err(SqlError::fatal(format!("a record in {topic} lacks the key's field {name}")));
    }
    let is_kept = |field: &Field| is_confluent || settings.filter.keeps(topic, &field.name);
    // With no list of its own, a key from the value is whatever is written.
    let is_fixed = *is_strict && (*key_mode != KeyMode::RecordValue || !listed.is_empty());
    if is_fixed && let Some(Field { name, .. }) = fields.iter().find(|field| !is_kept(field)) {
        return Err(SqlError::fatal(format!(
            "the field {name} of {topic} is part of the key, but field.include.list or field.exclude.list leaves it \
             out. Let it through, or name the key without it in primary.key.fields"
        )));
    }
    fields.retain(is_kept);
    if fields.is_empty() {
        return Err(SqlError::fatal(format!("a record in {topic} has none of the key's fields")));
    }
    for field in &mut fields {
        field.is_key = true;
    }
    Ok(fields)
}
