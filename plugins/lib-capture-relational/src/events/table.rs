//! One table's topic and schemas, and its rows as they are sent.

use std::collections::BTreeSet;
use std::rc::Rc;

use ferrule_lib_common::counters;
use ferrule_lib_events::{optional, put_struct};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::json::parse_schema;
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde::{Deserialize, Serialize};

use super::block_schema;
use super::column_writer::ColumnWriter;
use super::sender::Events;
use crate::rules::Rules;
use crate::types::fast_path::Encoding;
use crate::types::{Cell, CellError, Column};

pub struct Table {
    /// The name of its database or schema, a dot, and its own name.
    pub name: String,
    pub(super) topic: String,
    pub(super) key_schema: Option<SchemaRef>,
    pub(super) envelope: SchemaRef,
    /// Whether the events' key includes the table's own key, and so tells its rows apart.
    pub has_unique_key: bool,
    pub(super) is_signal_table: bool,
    pub(super) writers: Vec<ColumnWriter>,
    sent_columns: usize,
    pub(super) rules: Rc<Rules>,
}

/// What a task needs of a table to send rows that one of its readers has packed.
#[derive(Serialize, Deserialize)]
pub struct TableOutline {
    name: String,
    topic: String,
    key_schema: Option<String>,
    envelope: String,
}

/// A row in MessagePack: the struct of its sent columns, and each field of its key.
#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    #[serde(with = "serde_bytes")]
    pub(super) value: Vec<u8>,
    pub(super) key: Vec<Vec<u8>>,
    /// The table has no row with this key, so a chunk sends a delete for it.
    #[serde(skip)]
    pub(super) is_absent: bool,
}

impl Row {
    pub fn key(&self) -> &[Vec<u8>] {
        &self.key
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// The indices of the columns of the events' key: those that `message.key.columns` names, or else the table's own.
fn key_columns(rules: &Rules, table_names: &[String], columns: &[Column], own_key: &[String]) -> Vec<usize> {
    let rank =
        |column: &Column| column.qualified_names(table_names).iter().find_map(|name| rules.key_columns.position(name));
    let mut chosen = Vec::from_iter(columns.iter().enumerate().filter_map(|(at, column)| Some((rank(column)?, at))));
    if chosen.is_empty() {
        return own_key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
    }
    chosen.sort_unstable();
    chosen.into_iter().map(|(_, at)| at).collect()
}

/// Refuses fields to which `field.name.adjustment.mode` has given the same name.
fn check_distinct(table: &str, fields: &[Field]) -> Result<()> {
    let mut seen = BTreeSet::new();
    match fields.iter().find(|field| !seen.insert(field.name())) {
        Some(twice) => Err(Error::bad_config(format!(
            "a column of {table} gets the name of another field, {}. Set field.name.adjustment.mode=avro_unicode, or leave one out by column.exclude.list",
            twice.name()
        ))),
        None => Ok(()),
    }
}

fn envelope_schema(row: SchemaRef, source: SchemaRef) -> Schema {
    let mut fields = vec![
        Field::new("before", row.clone()),
        Field::new("after", row),
        Field::new("source", source),
        Field::new("transaction", block_schema()),
        Field::new("op", Schema::new(Type::String)),
    ];
    fields.extend(["ts_ms", "ts_us", "ts_ns"].map(|name| Field::new(name, optional(Type::Int64))));
    Schema::new(Type::Struct(fields)).with_version(2)
}

impl Table {
    /// `namespace` is the table's database or schema. A mask or a column filter that cannot be applied is refused.
    pub fn new(
        events: &Events,
        namespace: &str,
        table: &str,
        columns: Vec<Column>,
        own_key: &[String],
    ) -> Result<Self> {
        Self::with_aliases(events, namespace, table, &[], columns, own_key)
    }

    /// As [`Self::new`], and the column settings of `aliases` apply too. A partition has its parents as aliases.
    pub fn with_aliases(
        events: &Events,
        namespace: &str,
        table: &str,
        aliases: &[String],
        columns: Vec<Column>,
        own_key: &[String],
    ) -> Result<Self> {
        let rules = &*events.rules;
        let name = format!("{namespace}.{table}");
        let names = [std::slice::from_ref(&name), aliases].concat();
        let topic = events.topics.borrow_mut().topic(rules, (namespace.into(), table.into()))?;
        let key = key_columns(rules, &names, &columns, own_key);
        let has_unique_key =
            !own_key.is_empty() && own_key.iter().all(|own| key.iter().any(|at| columns[*at].name == *own));
        let is_signal_table = rules.signals.is_table(&name);

        let field = |writer: &ColumnWriter, schema| Field::new(rules.field_names.field(&writer.column.name), schema);
        let mut writers = Vec::new();
        let mut fields = Vec::new();
        for (at, column) in columns.into_iter().enumerate() {
            let mut writer = ColumnWriter::new(rules, column, key.iter().position(|part| *part == at));
            let schema =
                if is_signal_table { writer.unmasked_schema(rules, &names) } else { writer.restrict(rules, &names)? };
            if writer.is_sent {
                fields.push(field(&writer, schema));
            }
            writers.push(writer);
        }
        let key_fields = Vec::from_iter(key.iter().map(|at| field(&writers[*at], writers[*at].key_schema(rules))));
        check_distinct(&name, &fields)?;
        check_distinct(&name, &key_fields)?;

        let schema_name = |end: &str| rules.schema_names.schema(&format!("{topic}.{end}"));
        let key_schema =
            (!key.is_empty()).then(|| Schema::new(Type::Struct(key_fields)).named(schema_name("Key")).into());
        let sent_columns = fields.len();
        let row = optional(Type::Struct(fields)).named(schema_name("Value"));
        let envelope = envelope_schema(row.into(), events.source.schema.clone()).named(schema_name("Envelope")).into();
        let rules = events.rules.clone();
        Ok(Self { name, topic, key_schema, envelope, has_unique_key, is_signal_table, writers, sent_columns, rules })
    }

    pub(crate) fn outline(&self) -> TableOutline {
        TableOutline {
            name: self.name.clone(),
            topic: self.topic.clone(),
            key_schema: self.key_schema.as_ref().map(|key| key.json().into()),
            envelope: self.envelope.json().into(),
        }
    }

    /// This table has no columns, so it can send rows but not make them.
    pub(crate) fn from_outline(rules: &Rc<Rules>, outline: TableOutline) -> Result<Self> {
        Ok(Self {
            name: outline.name,
            topic: outline.topic,
            key_schema: outline.key_schema.as_deref().map(parse_schema).transpose()?.map(Into::into),
            envelope: parse_schema(&outline.envelope)?.into(),
            has_unique_key: false,
            is_signal_table: false,
            writers: Vec::new(),
            sent_columns: 0,
            rules: rules.clone(),
        })
    }

    /// Whether ranges of the table may be read side by side, which would reorder any rows that share a key.
    pub fn may_be_split(&self) -> bool {
        self.has_unique_key || self.key_schema.is_none()
    }

    /// Whether the column is in the value or the key.
    #[inline]
    pub fn needs(&self, column: usize) -> bool {
        self.writers[column].is_sent || self.is_in_key(column)
    }

    pub fn is_in_key(&self, column: usize) -> bool {
        self.writers[column].place_in_key.is_some()
    }

    /// Empties the row. Each column that the table [needs](Self::needs) must then be added, in order.
    #[inline]
    pub fn begin_row(&self, row: &mut Row) {
        row.value.clear();
        row.key.resize_with(self.key_schema.as_ref().map_or(0, |key| key.fields().len()), Vec::new);
        put_struct(&mut row.value, self.sent_columns);
    }

    /// Lets `put` add the column by the [fast path](crate::fast_path). If `put` returns `None`, it must have added
    /// nothing. This then returns false, and the caller must use [`Self::add_cell`].
    #[inline(always)]
    pub fn add_fast(
        &self,
        row: &mut Row,
        column: usize,
        put: impl FnOnce(Encoding, &mut Vec<u8>) -> Option<()>,
    ) -> bool {
        let writer = &self.writers[column];
        let start = row.value.len();
        let is_added = put(writer.encoding, &mut row.value).is_some();
        if is_added && let Some(place) = writer.place_in_key {
            row.key[place].clear();
            row.key[place].extend_from_slice(&row.value[start..]);
        }
        is_added
    }

    pub fn add_cell(&self, row: &mut Row, column: usize, cell: Result<Cell<'_>, CellError>) -> Result<()> {
        let writer = &self.writers[column];
        let out = &mut row.value;
        let ColumnWriter { column: Column { kind, is_optional, default, .. }, modes, .. } = writer;
        let start = out.len();
        let packed = match cell {
            Ok(Cell::Null | Cell::Absent) if *is_optional => {
                out.push(NIL);
                Ok(())
            }
            Ok(Cell::Null) => Err("it is null"),
            Ok(Cell::Absent) => kind.pack(*modes, default, out).or_else(|_| kind.pack(*modes, &kind.zero(), out)),
            Ok(cell) => kind.pack(*modes, &cell, out),
            Err(reason) => Err(reason),
        };
        if let Err(reason) = packed {
            self.check_may_send_null(writer, reason)?;
            out.push(NIL);
        }
        let mask = |out: &mut Vec<u8>, start| {
            if let Some(mask) = &writer.mask {
                mask.apply(out, start, self.rules.placeholder.as_ref());
            }
        };
        if let Some(place) = writer.place_in_key {
            row.key[place].clear();
            row.key[place].extend_from_slice(&out[start..]);
            if self.rules.is_strict {
                mask(&mut row.key[place], 0);
            }
        }
        if writer.is_sent {
            mask(out, start);
        } else {
            out.truncate(start);
        }
        Ok(())
    }

    /// Fails unless null may stand for a value that cannot be represented. If it may, the value is counted.
    #[cold]
    fn check_may_send_null(&self, writer: &ColumnWriter, reason: CellError) -> Result<()> {
        let column = &writer.column;
        let mut message = format!("a value of {}.{} cannot be represented: {reason}", self.name, column.name);
        let can_be_null = column.is_optional && writer.place_in_key.is_none();
        if can_be_null && !self.rules.fails_on_cell_error {
            counters::add("values_nulled", 1, Level::Warn, format_args!("{message}. It is sent as null"));
            return Ok(());
        }
        if let Some(setting) = column.kind.widest_mode() {
            message += &format!(". If the column is to hold such values, set {setting}");
        }
        message += ". To leave the column out, add it to column.exclude.list";
        if can_be_null {
            message += ". To send null for such values, set event.converting.failure.handling.mode=warn";
        }
        Err(Error::fatal(message))
    }
}
