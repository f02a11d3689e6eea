//! Adds the joined fields to a record: to a plain row, or to both rows of a change event.

use std::sync::Arc;

use ferrule_lib_common::counters;
use ferrule_lib_common::values::{Members, item};
use ferrule_lib_events::{self as changes, is_envelope};
use ferrule_lib_events::{put, put_struct};
use ferrule_sdk::model::Field;
use ferrule_sdk::model::bytes::append;
use ferrule_sdk::model::msgpack::{Item, NIL, Reader};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use foldhash::HashMap;

use crate::keys::{self, KeyType};
use crate::settings::{DIMENSION_KEY, FACT_KEY, FIELDS, JoinSettings, ON_MISS, OnMiss};
use crate::steps::Row;
use crate::table::Table;

const MAX_SCHEMAS: usize = 4096;
/// MessagePack's markers.
const ARRAY_16: u8 = 0xdc;
const ARRAY_32: u8 = 0xdd;
const MAP_16: u8 = 0xde;
const MAP_32: u8 = 0xdf;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Current,
    /// The `before` of a change event. Where its match is in doubt it gets nulls, and is no bad record.
    Old,
}

#[derive(Default)]
pub struct Joiner {
    /// Each input schema with its output schema. The input is held, so that no other gets its address.
    schemas: HashMap<*const Schema, (SchemaRef, SchemaRef)>,
    /// How many layouts the table had when `schemas` were made.
    layout_count: usize,
    /// These two buffers are reused for each record.
    key: Vec<u8>,
    value: Vec<u8>,
    /// These three count from the last `report_counts`.
    hits: u64,
    misses: u64,
    ambiguous: u64,
}

/// Under a schema every record would fail alike, so the config is at fault.
fn mismatch(has_schema: bool, message: String) -> Error {
    if has_schema { Error::bad_config(message) } else { Error::bad_record(message) }
}

fn is_row(name: &str) -> bool {
    matches!(name, "before" | "after")
}

/// Returns a struct like this one, with other fields.
fn with_fields(schema: &Schema, fields: Vec<Field>) -> SchemaRef {
    let new = schema.with_type(Type::Struct(fields));
    if schema.is_optional() { new.optional() } else { new }.into()
}

fn with_joined_fields(settings: &JoinSettings, table: &Table, schema: &Schema, in_envelope: bool) -> SchemaRef {
    let added = settings.fields.iter().enumerate();
    let added =
        added.map(|(column, field)| Field::new(&field.alias, table.columns.schema(column, settings, in_envelope)));
    with_fields(schema, schema.fields().iter().cloned().chain(added).collect())
}

/// Starts a struct if there is a schema, and otherwise a map.
fn put_header(has_schema: bool, len: usize, out: &mut Vec<u8>) {
    if has_schema { put_struct(out, len) } else { put(out, Item::Map { len, keys: None, values: None }) }
}

/// Copies a struct or a map, under a length that leaves room for more members.
fn copy_with_room(row: Datum<'_>, more: usize, out: &mut Vec<u8>) -> Result<()> {
    let len = if let Item::Map { len, .. } = item(row)? {
        len
    } else {
        row.schema().map_or(0, |schema| schema.fields().len())
    };
    let head_bytes = match row.bytes[0] {
        ARRAY_16 | MAP_16 => 3,
        ARRAY_32 | MAP_32 => 5,
        _ => 1,
    };
    put_header(row.schema.is_some(), len + more, out);
    out.extend_from_slice(&row.bytes[head_bytes..]);
    Ok(())
}

/// Only a map has its members' names in it.
fn put_name(has_schema: bool, name: &str, out: &mut Vec<u8>) {
    if !has_schema {
        put(out, Item::String(name));
    }
}

fn check_schemas(settings: &JoinSettings, table: &Table, value: Datum<'_>) -> Result<()> {
    if !matches!(item(value)?, Item::Struct(_)) {
        return Err(Error::bad_config("the value's schema is that of a map, and fields can be added only to a struct"));
    }
    if !table.columns.has_schemas() {
        return Err(Error::bad_config(format!(
            "the records have schemas and {} has none, so the joined fields have no types. Use schemas on both or neither",
            settings.topic
        )));
    }
    Ok(())
}

fn miss_error(settings: &JoinSettings, topic: &str) -> Error {
    let cause = format!("no row of {} matches its {}", settings.topic, settings.fact_key.join(" and "));
    if settings.on_miss == OnMiss::DeadLetter {
        return Error::bad_record(cause);
    }
    Error::fatal(format!(
        "a record of {topic} is refused: {cause}. Add the row or change {ON_MISS}, and restart the task"
    ))
}

impl Joiner {
    pub fn join(
        &mut self,
        settings: &JoinSettings,
        table: &Table,
        record: Record<'_>,
        out: &mut Outputs<'_>,
    ) -> Result<()> {
        let value = record.value();
        let Some(members) = changes::members(value)? else {
            out.keep();
            return Ok(());
        };
        if value.schema.is_some() {
            check_schemas(settings, table, value)?;
        }
        self.value.clear();
        let is_envelope = is_envelope(&members);
        let has_match = if is_envelope {
            self.add_envelope(settings, table, value, &members)?
        } else {
            Some(self.add_row(settings, table, value, &members, Version::Current)?)
        };
        match has_match {
            Some(true) => self.hits += 1,
            Some(false) => {
                self.misses += 1;
                match settings.on_miss {
                    OnMiss::Nulls => {}
                    OnMiss::Drop => return Ok(()),
                    OnMiss::DeadLetter | OnMiss::Fail => return Err(miss_error(settings, record.topic())),
                }
            }
            // A delete always passes, or its row would stay downstream.
            None => {}
        }
        let schema = value.schema.map(|schema| self.schema(settings, table, schema, is_envelope));
        out.push(record.topic(), record.key(), Datum { schema: schema.as_ref(), ..Datum::msgpack(&self.value) })?;
        Ok(())
    }

    /// Writes a change event with both its rows joined. Returns whether `after` has a match, if there is an `after`.
    fn add_envelope(
        &mut self,
        settings: &JoinSettings,
        table: &Table,
        envelope: Datum<'_>,
        members: &Members<'_>,
    ) -> Result<Option<bool>> {
        let has_schema = envelope.schema.is_some();
        let mut has_match = None;
        put_header(has_schema, members.0.len(), &mut self.value);
        for &(name, datum) in &members.0 {
            put_name(has_schema, name, &mut self.value);
            let row = if is_row(name) { changes::row(datum, name)? } else { None };
            match row {
                Some(row) if name == "after" => {
                    has_match = Some(self.add_row(settings, table, datum, &row, Version::Current)?)
                }
                Some(row) => _ = self.add_row(settings, table, datum, &row, Version::Old)?,
                None => self.value.extend_from_slice(datum.bytes),
            }
        }
        Ok(has_match)
    }

    fn schema(&mut self, settings: &JoinSettings, table: &Table, input: &SchemaRef, is_envelope: bool) -> SchemaRef {
        let layout_count = table.columns.layout_count();
        if self.layout_count != layout_count || self.schemas.len() >= MAX_SCHEMAS {
            self.layout_count = layout_count;
            self.schemas.clear();
        }
        let in_envelope = |field: &Field| match field.schema().ty() {
            Type::Struct(_) if is_row(field.name()) => {
                Field::new(field.name(), with_joined_fields(settings, table, field.schema(), true))
            }
            _ => field.clone(),
        };
        let make = || match is_envelope {
            true => with_fields(input, input.fields().iter().map(in_envelope).collect()),
            false => with_joined_fields(settings, table, input, false),
        };
        self.schemas.entry(Arc::as_ptr(input)).or_insert_with(|| (input.clone(), make())).1.clone()
    }

    fn find<'a>(
        &mut self,
        settings: &JoinSettings,
        table: &'a Table,
        row: &Members<'_>,
        has_schema: bool,
        version: Version,
    ) -> Result<Option<&'a Row>> {
        self.key.clear();
        for (at, field) in settings.fact_key.iter().enumerate() {
            if has_schema && !row.has(field) {
                return Err(Error::bad_config(format!("the record has no field '{field}'. Check {FACT_KEY}")));
            }
            let Some(own) = keys::append_key(field, row.get(field), &mut self.key)? else { return Ok(None) };
            let wanted = table.key_types.get(at).map(|(base, unit)| KeyType { base, unit: unit.as_deref() });
            if let Some(wanted) = wanted.filter(|wanted| !own.fits(*wanted, has_schema)) {
                let column = &settings.dimension_key[at];
                let message = format!(
                    "the field '{field}' is {own}, but the dimension's '{column}' is {wanted}. Cast it before the join"
                );
                return Err(mismatch(has_schema, message));
            }
        }
        let Some((found, is_shared)) = table.find(&self.key) else { return Ok(None) };
        if !is_shared {
            return Ok(Some(found));
        }
        if !settings.is_strict {
            self.ambiguous += 1;
            return Ok(Some(found));
        }
        match version {
            Version::Current => Err(Error::bad_record(format!(
                "several rows of {} match it. Choose a {DIMENSION_KEY} that is unique. To join the row that changed last, set errors.strict=false",
                settings.topic
            ))),
            Version::Old => Ok(None),
        }
    }

    /// Writes a row with the joined fields, and returns whether it has a match. `row` has the members of `datum`.
    fn add_row(
        &mut self,
        settings: &JoinSettings,
        table: &Table,
        datum: Datum<'_>,
        row: &Members<'_>,
        version: Version,
    ) -> Result<bool> {
        let has_schema = datum.schema.is_some();
        let found = self
            .find(settings, table, row, has_schema, version)?
            .filter(|found| version == Version::Current || !found.has_placeholder);
        if found.is_some_and(|found| found.has_placeholder) {
            return Err(Error::bad_record(format!(
                "its row in {} has only the placeholder for a large value. Give that table REPLICA IDENTITY FULL, and a new snapshot",
                settings.topic
            )));
        }
        copy_with_room(datum, settings.fields.len(), &mut self.value)?;
        let mut stored = found.map(|found| (found.layout, Reader::new(Datum::msgpack(&found.values))));
        for (column, field) in settings.fields.iter().enumerate() {
            if row.has(&field.alias) {
                let message = format!(
                    "the record has a field '{}' already. Give it another name with 'as' in {FIELDS}",
                    field.alias
                );
                return Err(mismatch(has_schema, message));
            }
            put_name(has_schema, &field.alias, &mut self.value);
            match &mut stored {
                Some((layout, values)) => {
                    let value = table.columns.value(*layout, column, values.delimited()?.bytes, has_schema)?;
                    append(&mut self.value, &value);
                }
                None => self.value.push(NIL),
            }
        }
        Ok(found.is_some())
    }

    pub fn report_counts(&mut self, settings: &JoinSettings) {
        let [hits, misses, ambiguous] = [&mut self.hits, &mut self.misses, &mut self.ambiguous].map(std::mem::take);
        runtime::count("join_hits", hits);
        if misses > 0 {
            let (level, consequence) =
                if settings.on_miss == OnMiss::Drop { (Level::Warn, ", and are dropped") } else { (Level::Info, "") };
            counters::add(
                "join_misses",
                misses,
                level,
                format_args!("{misses} records match no row of {}{consequence}", settings.topic),
            );
        }
        if ambiguous > 0 {
            let what = format_args!(
                "several rows of {} match a record, so the one that changed last is joined",
                settings.topic
            );
            counters::add("join_ambiguous", ambiguous, Level::Warn, what);
        }
    }
}
