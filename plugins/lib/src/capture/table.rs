//! One table's topic and schemas, and its rows as they are sent.

use ferrule_sdk::model::Field;
use ferrule_sdk::model::json::parse_schema;
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde::{Deserialize, Serialize};

use super::kinds::Modes;
use super::masks::Mask;
use super::plain::Form;
use super::temporal::Temporal;
use super::{Cell, Events, Kind, Rules, Unfit, names, optional, put_struct, transactions};
use crate::tally;

pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_optional: bool,
    /// Null if it has none.
    pub default: Cell<'static>,
    pub comment: Option<String>,
    /// As the database declares it.
    pub type_name: String,
    pub length: Option<u32>,
    pub scale: Option<u32>,
}

pub struct Table {
    /// With its database or schema, and a dot between.
    pub name: String,
    pub(super) topic: String,
    pub(super) key_schema: Option<SchemaRef>,
    pub(super) envelope: SchemaRef,
    /// Whether its events' key is its own, and so tells its rows apart.
    pub(super) has_unique_key: bool,
    pub(super) holds_signals: bool,
    writers: Vec<Writer>,
    sent_len: usize,
    modes: Modes,
    is_strict: bool,
}

/// What another instance needs to send rows that are already packed.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    name: String,
    topic: String,
    key_schema: Option<String>,
    envelope: String,
}

struct Writer {
    column: Column,
    is_sent: bool,
    place_in_key: Option<usize>,
    mask: Option<Mask>,
    form: Form,
}

/// In MessagePack.
#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    #[serde(with = "serde_bytes")]
    pub(super) value: Vec<u8>,
    /// Never masked.
    pub(super) key: Vec<Vec<u8>>,
}

impl Row {
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Column {
    fn schema(&self, rules: &Rules) -> Schema {
        let mut schema = self.kind.schema(rules.modes);
        if let Some(comment) = self.comment.as_ref().filter(|comment| rules.includes_comments && !comment.is_empty()) {
            schema = schema.with_doc(comment);
        }
        // Only PostgreSQL's connector pads a default's fraction. Connect allows a struct no default.
        let kind = if let Kind::Temporal(Temporal::Instant(_)) = self.kind
            && rules.connector != super::rules::POSTGRES
        {
            &Kind::Temporal(Temporal::Instant(0))
        } else {
            &self.kind
        };
        let mut packed = Vec::new();
        if schema.fields().is_empty() && kind.pack(rules.modes, &self.default, &mut packed).is_ok() {
            let default = Datum::msgpack(&packed).with_schema(&schema.clone().into()).to_value();
            schema = default.and_then(|default| schema.clone().with_default(&default)).unwrap_or(schema);
        }
        if self.is_optional { schema.optional() } else { schema }
    }

    fn propagate(&self, schema: Schema, rules: &Rules) -> Schema {
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        let comment = self.comment.clone().filter(|comment| rules.includes_comments && !comment.is_empty());
        let parameters = [
            ("type", Some(self.type_name.clone())),
            ("length", number(self.length)),
            ("scale", number(self.scale)),
            ("comment", comment),
            ("name", Some(self.name.clone())),
        ];
        let given = parameters
            .into_iter()
            .filter_map(|(name, value)| Some((format!("__debezium.source.column.{name}"), value?)));
        given.fold(schema, |schema, (name, value)| schema.with_parameter(name, value))
    }
}

/// Indices of columns.
fn key_columns(rules: &Rules, table: &str, columns: &[Column], own_key: &[String]) -> Vec<usize> {
    let rank =
        |(at, column): (usize, &Column)| Some((rules.key_columns.position(&format!("{table}.{}", column.name))?, at));
    let mut chosen: Vec<_> = columns.iter().enumerate().filter_map(rank).collect();
    chosen.sort_unstable();
    match chosen.is_empty() {
        true => own_key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect(),
        false => chosen.into_iter().map(|(_, at)| at).collect(),
    }
}

impl Table {
    /// Logs a warning for each mask that hides less than it seems to.
    pub fn new(
        events: &Events,
        namespace: &str,
        table: &str,
        columns: Vec<Column>,
        own_key: &[String],
    ) -> Result<Self> {
        let (rules, name) = (&*events.rules, format!("{namespace}.{table}"));
        let topic = names::topic(&[&rules.prefix, namespace, table], &rules.delimiter);
        let schema_name = |end: &str| rules.schema_names.schema(&format!("{topic}.{end}"));
        let field = |column: &Column, schema| Field::new(rules.field_names.field(&column.name), schema);
        let key = key_columns(rules, &name, &columns, own_key);
        let has_unique_key =
            !own_key.is_empty() && own_key.iter().all(|own| key.iter().any(|at| columns[*at].name == *own));
        let holds_signals = rules.signals.is_table(&name);
        let key_fields = key.iter().map(|at| field(&columns[*at], columns[*at].schema(rules))).collect();
        let key_schema =
            (!key.is_empty()).then(|| Schema::new(Type::Struct(key_fields)).named(schema_name("Key")).into());

        let (mut fields, mut writers) = (Vec::<Field>::new(), Vec::new());
        for (at, column) in columns.into_iter().enumerate() {
            let (qualified, place_in_key) =
                (format!("{name}.{}", column.name), key.iter().position(|part| *part == at));
            let (is_sent, mask) = (
                holds_signals || rules.columns.keeps(&qualified),
                rules.masks.find(&qualified, &column).filter(|_| !holds_signals),
            );
            let is_propagated = || {
                rules.propagated_columns.matches(&qualified)
                    || rules.propagated_types.matches(&format!("{name}.{}", column.type_name))
            };
            let sent = is_sent.then(|| {
                field(
                    &column,
                    match &mask {
                        Some(mask) => mask.mark(column.schema(rules), &column),
                        None if is_propagated() => column.propagate(column.schema(rules), rules),
                        None => column.schema(rules),
                    },
                )
            });
            if sent.as_ref().is_some_and(|sent| fields.iter().any(|earlier| earlier.name() == sent.name())) {
                return Err(Error::bad_config(format!(
                    "{qualified} gets the name of another field. Set field.name.adjustment.mode=avro_unicode"
                )));
            }
            fields.extend(sent);
            match &mask {
                Some(_) if place_in_key.is_some() => runtime::log(
                    Level::Warn,
                    format!("{qualified} is masked, but it is part of the key, and keys are not masked"),
                ),
                Some(mask @ (Mask::Stars(_) | Mask::Hash { .. })) if !mask.changes(&column) => {
                    runtime::log(
                        Level::Warn,
                        format!("{qualified} is not text, so its mask has no effect. Exclude the column instead"),
                    );
                }
                _ => {}
            }
            let mask = mask.filter(|mask| mask.changes(&column));
            let form = if is_sent && mask.is_none() { column.kind.form(rules.modes) } else { Form::Other };
            writers.push(Writer { is_sent, place_in_key, mask, form, column });
        }
        let sent_len = fields.len();
        let row: SchemaRef = optional(Type::Struct(fields)).named(schema_name("Value")).into();
        let mut envelope = vec![
            Field::new("before", row.clone()),
            Field::new("after", row),
            Field::new("source", events.source.schema.clone()),
            Field::new("transaction", transactions::block_schema()),
            Field::new("op", Schema::new(Type::String)),
        ];
        envelope.extend(["ts_ms", "ts_us", "ts_ns"].map(|name| Field::new(name, optional(Type::Int64))));
        let envelope = Schema::new(Type::Struct(envelope)).named(schema_name("Envelope")).with_version(2).into();
        Ok(Self {
            name,
            topic,
            key_schema,
            envelope,
            has_unique_key,
            holds_signals,
            writers,
            sent_len,
            modes: rules.modes,
            is_strict: rules.is_strict,
        })
    }

    pub(super) fn outline(&self) -> Outline {
        let (key_schema, envelope) =
            (self.key_schema.as_ref().map(|key| key.json().into()), self.envelope.json().into());
        Outline { name: self.name.clone(), topic: self.topic.clone(), key_schema, envelope }
    }

    /// It has no columns, and so cannot make rows.
    pub(super) fn from_outline(rules: &Rules, Outline { name, topic, key_schema, envelope }: Outline) -> Result<Self> {
        Ok(Self {
            name,
            topic,
            key_schema: key_schema.as_deref().map(parse_schema).transpose()?.map(Into::into),
            envelope: parse_schema(&envelope)?.into(),
            has_unique_key: false,
            holds_signals: false,
            writers: Vec::new(),
            sent_len: 0,
            modes: rules.modes,
            is_strict: rules.is_strict,
        })
    }

    /// Whether no two of its rows have one key, so that reading ranges side by side changes the order of no key.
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

    #[inline]
    pub fn begin_row(&self, row: &mut Row) {
        row.value.clear();
        row.key.resize_with(self.key_schema.as_ref().map_or(0, |key| key.fields().len()), Vec::new);
        put_struct(&mut row.value, self.sent_len);
    }

    /// In place of `add_cell`, if `put` knows [a short way](super::plain). If not, it must add nothing.
    #[inline(always)]
    pub fn add_plain(&self, row: &mut Row, column: usize, put: impl FnOnce(Form, &mut Vec<u8>) -> Option<()>) -> bool {
        let (writer, start) = (&self.writers[column], row.value.len());
        let is_added = put(writer.form, &mut row.value).is_some();
        if is_added && let Some(place) = writer.place_in_key {
            row.key[place].clear();
            row.key[place].extend_from_slice(&row.value[start..]);
        }
        is_added
    }

    /// Call it for each needed column, in order.
    pub fn add_cell(&self, row: &mut Row, column: usize, cell: Result<Cell<'_>, Unfit>) -> Result<()> {
        let (writer, out) = (&self.writers[column], &mut row.value);
        let (Column { kind, is_optional, default, .. }, start) = (&writer.column, out.len());
        let packed = cell.and_then(|cell| match cell {
            Cell::Null | Cell::Absent if *is_optional => {
                out.push(NIL);
                Ok(())
            }
            Cell::Null => Err("it is null"),
            Cell::Absent => kind.pack(self.modes, default, out).or_else(|_| kind.pack(self.modes, &kind.zero(), out)),
            cell => kind.pack(self.modes, &cell, out),
        });
        if let Err(reason) = packed {
            self.give_up(writer, reason)?;
            out.push(NIL);
        }
        if let Some(place) = writer.place_in_key {
            row.key[place].clear();
            row.key[place].extend_from_slice(&out[start..]);
        }
        match &writer.mask {
            _ if !writer.is_sent => out.truncate(start),
            Some(mask) => mask.apply(out, start),
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn give_up(&self, Writer { column, place_in_key, .. }: &Writer, reason: Unfit) -> Result<()> {
        let what = format!("a value of {}.{} cannot be represented: {reason}", self.name, column.name);
        if self.is_strict || !column.is_optional || place_in_key.is_some() {
            return Err(Error::fatal(format!(
                "{what}. Choose another handling mode, or leave the column out by column.exclude.list"
            )));
        }
        tally::add("values_nulled", 1, Level::Warn, format_args!("{what}. It is sent as null"));
        Ok(())
    }
}
