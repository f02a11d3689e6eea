//! Records as rows: which table, which columns, and which of them are the key.

use std::borrow::Cow;
use std::sync::Arc;

use ferrule_plugin_lib::capture::Placeholder;
use ferrule_plugin_lib::parts::{Members, children, plain_text};
use ferrule_plugin_lib::sql::{Client, Dialect, Fault, SqlError, SqlResult, unfit};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;
use foldhash::HashMap;
use jiff::tz::TimeZone;

use crate::cells::{self, Cells};
use crate::delivery::{Action, Mapping};
use crate::layout::{Layout, Origin};
use crate::render::Renderer;
use crate::statements::{Kept, Verb, Write};
use crate::tables::TableName;

const MAX_LAYOUTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    /// Knows envelopes and Debezium's logical types.
    Debezium,
    Confluent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyMode {
    None,
    Kafka,
    RecordKey,
    RecordValue,
    RecordHeader,
}

impl KeyMode {
    pub fn named(mode: Option<&str>) -> Self {
        match mode.unwrap_or_default().to_ascii_lowercase().as_str() {
            "kafka" => Self::Kafka,
            "record_key" => Self::RecordKey,
            "record_value" => Self::RecordValue,
            "record_header" => Self::RecordHeader,
            _ => Self::None,
        }
    }
}

/// Each item is a field, or a topic and a field.
pub struct FieldFilter {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl FieldFilter {
    pub fn keeps(&self, topic: &str, field: &str) -> bool {
        let names = |item: &String| item.split_once(':').map_or(item == field, |pair| pair == (topic, field));
        let is_for_topic = |item: &String| item.split_once(':').is_none_or(|(named, _)| named == topic);
        !self.exclude.iter().any(names) && (!self.include.iter().any(is_for_topic) || self.include.iter().any(names))
    }
}

pub struct RowRules {
    pub flavour: Flavour,
    pub verb: Verb,
    pub key_mode: KeyMode,
    pub key_fields: Vec<String>,
    pub deletes: bool,
    pub truncates: bool,
    pub creates_tables: bool,
    pub adds_columns: bool,
    pub table_format: String,
    pub keeps_case: bool,
    pub filter: FieldFilter,
    pub zone: TimeZone,
    pub postgis_schema: String,
    pub reduces: bool,
    /// Whether a null becomes its field's default although the field is optional.
    pub fills_defaults: bool,
    pub placeholder: Placeholder,
}

impl RowRules {
    /// `None` if the format needs a field of a `source` block that the record lacks.
    fn table(&self, topic: &str, envelope: Option<&Members<'_>>) -> SqlResult<Option<Cow<'_, str>>> {
        if !self.table_format.contains('$') {
            return Ok(Some(self.table_format.as_str().into()));
        }
        let topic = if self.flavour == Flavour::Debezium { topic.replace('.', "_") } else { topic.into() };
        let format = self.table_format.replace("${topic}", &topic);
        let mut pieces = format.split("${source.");
        let mut table = pieces.next().unwrap_or_default().to_owned();
        for (field, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
            let value = envelope
                .map(|envelope| Members::of(envelope.get("source")))
                .transpose()?
                .map(|source| source.get(field));
            let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(None) };
            table.extend([plain_text(value)?.as_str(), rest]);
        }
        Ok(Some(table.into()))
    }
}

/// The config and the records do not fit together, which is not one row's fault.
pub fn mismatch(message: impl ToString) -> SqlError {
    SqlError::new(Fault::Other, message)
}

/// What decides a layout. Schemas are known by their addresses.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Signature {
    table: String,
    topic: String,
    schemas: [usize; 2],
    headers: Vec<(Vec<u8>, usize)>,
}

pub struct Rows {
    rules: RowRules,
    renderer: Renderer,
    /// Each with its schemas, which keeps their addresses from being used again.
    layouts: HashMap<Signature, (Layout, Vec<SchemaRef>)>,
    last_envelope: Option<SchemaRef>,
    /// Of the last record, which leaves its memory to the next.
    signature: Signature,
}

impl Rows {
    pub fn new(rules: RowRules, dialect: Dialect) -> Result<Self, Problem> {
        let key_mode = if rules.flavour == Flavour::Debezium { "primary.key.mode" } else { "pk.mode" };
        if rules.deletes && rules.key_mode != KeyMode::RecordKey {
            return Err(Problem::new("delete.enabled", format!("delete.enabled needs {key_mode}=record_key")));
        } else if rules.verb != Verb::Insert && rules.key_mode == KeyMode::None {
            return Err(Problem::new("insert.mode", format!("This insert.mode needs a key. Set {key_mode}")));
        } else if !rules.filter.include.is_empty() && !rules.filter.exclude.is_empty() {
            return Err(Problem::new(
                "field.exclude.list",
                "Set only one of field.include.list and field.exclude.list",
            ));
        }
        let renderer = Renderer { dialect, flavour: rules.flavour, zone: rules.zone.clone() };
        Ok(Self { rules, renderer, layouts: HashMap::default(), last_envelope: None, signature: Signature::default() })
    }

    fn is_envelope(&mut self, record: SinkRecord<'_>) -> SqlResult<bool> {
        let Some(schema) = record.value().schema.filter(|_| self.rules.flavour == Flavour::Debezium) else {
            return Ok(false);
        };
        if self.last_envelope.as_ref().is_some_and(|last| Arc::ptr_eq(last, schema)) {
            return Ok(true);
        }
        let name = schema.name().unwrap_or_default();
        if name.contains("SchemaChangeValue") {
            let topic = record.topic();
            return Err(mismatch(format!("{topic} holds schema changes, which are no rows. Do not read it")));
        }
        self.last_envelope = name.contains("Envelope").then(|| schema.clone());
        Ok(self.last_envelope.is_some())
    }
}

impl Mapping for Rows {
    fn map(&mut self, client: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action> {
        let (value, dialect) = (record.value(), self.renderer.dialect);
        let envelope = (self.is_envelope(record)? && !value.is_null()).then(|| Members::of(value)).transpose()?;
        let row = match envelope.as_ref().map(|envelope| (envelope.text("op"), envelope.get("after"))) {
            Some((Some("t"), _)) if !self.rules.truncates => return Ok(Action::Skip("truncates_skipped")),
            Some((Some("d" | "t"), _)) => None,
            Some((_, after)) if after.is_null() => return Err(unfit("the envelope has no 'after'")),
            Some((_, after)) => Some(after),
            None => Some(value).filter(|value| !value.is_null()),
        };
        let is_truncate = envelope.as_ref().is_some_and(|envelope| envelope.text("op") == Some("t"));
        if row.is_none() && !is_truncate && !self.rules.deletes {
            return Ok(Action::Skip("deletes_skipped"));
        }
        let Some(table) = self.rules.table(record.topic(), envelope.as_ref())? else {
            return Ok(Action::Skip("records_without_table"));
        };
        let named = |table: &str| TableName::new(dialect, table, self.rules.keeps_case);
        let is_missing = |client: &mut dyn Client, table: &TableName| {
            Ok::<_, SqlError>(self.rules.creates_tables && table.columns(client)?.is_none())
        };
        if is_truncate {
            let table = named(&table);
            // MySQL's TRUNCATE would end the transaction.
            let truncate = Write::Whole(format!("{} {table}", dialect.pick("TRUNCATE TABLE", "DELETE FROM")));
            return Ok(if is_missing(client, &table)? {
                Action::Skip("truncates_skipped")
            } else {
                Action::Write(truncate)
            });
        }

        let address = |datum: Datum<'_>| datum.schema.map_or(0, |schema| Arc::as_ptr(schema).addr());
        let headers = record.headers().filter(|_| self.rules.key_mode == KeyMode::RecordHeader);
        let signature = &mut self.signature;
        str::clone_into(&table, &mut signature.table);
        record.topic().clone_into(&mut signature.topic);
        signature.schemas = [address(record.key()), row.map_or(usize::MAX, address)];
        signature.headers = headers.map(|(name, value)| (name.into(), address(value))).collect();
        let (layout, _) = match self.layouts.get_mut(signature) {
            Some(known) => known,
            None => {
                let table = named(&signature.table);
                // Nothing can be deleted from a table that is yet to be created, and a key alone must not shape it.
                if row.is_none() && is_missing(client, &table)? {
                    return Ok(Action::Skip("deletes_skipped"));
                }
                let layout = Layout::new(client, &self.rules, &self.renderer, &table, record, row)?;
                let parts = [record.key()].into_iter().chain(row).chain(record.headers().map(|(_, value)| value));
                if self.layouts.len() >= MAX_LAYOUTS {
                    self.layouts.clear();
                }
                self.layouts
                    .entry(signature.clone())
                    .or_insert((layout, parts.filter_map(|part| part.schema.cloned()).collect()))
            }
        };

        let (keys, values) = (children(record.key())?, row.map(children).transpose()?.unwrap_or_default());
        let (mut kept, whole) = (Vec::new(), &layout.targets.whole);
        // Numbers and dates are longer as text.
        let bytes = row.unwrap_or(record.key()).bytes.len() + 8 * layout.fields.len();
        let cells = Cells::new(layout.fields.len(), bytes, |place, out| {
            let (field, (column, ty)) = (&layout.fields[place], &whole.columns[place]);
            let datum = match field.origin {
                Origin::Topic => Datum::text(record.topic()),
                Origin::Partition => return Ok((text::write_integer(record.original_partition(), out), true).1),
                Origin::Offset => return Ok((text::write_integer(record.offset(), out), true).1),
                Origin::WholeKey => record.key(),
                Origin::Key(at) => keys.get(at).copied().unwrap_or_default(),
                Origin::Value(at) => values.get(at).copied().unwrap_or_default(),
                Origin::Header(at) => record.headers().nth(at).unwrap_or_default().1,
            };
            if place >= whole.key_len && self.rules.placeholder.matches(datum) {
                kept.push(Kept::Column(place));
                return Ok(false);
            }
            let written = self.renderer.write(field.kind, datum, ty, out);
            let is_there = written.map_err(|error| unfit(format!("column {column}: {}", error.message)))?;
            Ok(is_there || cells::copy(field.default.as_deref(), out))
        })?;
        if (0..whole.key_len).any(|place| cells.get(place).is_none()) {
            return Err(unfit("a column of the key is null"));
        }
        Ok(Action::Write(Write::Row(layout.targets.keeping(kept), cells)))
    }

    fn forget_tables(&mut self) {
        self.layouts.clear();
    }
}
