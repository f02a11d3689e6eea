//! Keeps the table in step with its change topic.

use std::borrow::Cow;

use ferrule_lib_common::counters;
use ferrule_lib_common::values::Members;
use ferrule_lib_events::{Action, Moment, RowChange, is_wrapped};
use ferrule_sdk::model::msgpack::{NIL, Reader};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde_bytes::Bytes;

use crate::keys::{self, KeyType};
use crate::settings::{DIMENSION_KEY, JoinSettings, START};
use crate::steps::{Entry, Layout, Row, Step, Truncate};
use crate::table::Table;

/// This byte starts an id that is not a join key. MessagePack never uses it.
const OTHER_ID: u8 = 0xc1;

/// Returns the join key and the types of its columns, or `None` if one of them is null.
fn join_key<'a>(settings: &JoinSettings, row: &Members<'a>) -> Result<Option<(Vec<u8>, Vec<KeyType<'a>>)>> {
    let mut key = Vec::with_capacity(16);
    let mut types = Vec::new();
    for name in &settings.dimension_key {
        if !row.has(name) {
            let names = Vec::from_iter(row.0.iter().take(100).map(|(name, _)| *name)).join(", ");
            return Err(Error::bad_config(format!(
                "the row has no column '{name}' for {DIMENSION_KEY}. It has: {names}"
            )));
        }
        let Some(ty) = keys::append_key(name, row.get(name), &mut key)? else { return Ok(None) };
        types.push(ty);
    }
    Ok(Some((key, types)))
}

/// Returns what tells a row from the others, or `None` for a record with no key.
fn row_id(settings: &JoinSettings, key: Datum<'_>) -> Result<Option<Vec<u8>>> {
    if key.is_null() {
        return Ok(None);
    }
    let mut members = Members::of(key)?;
    if is_wrapped(&members) && key.schema.is_none() {
        return row_id(settings, members.get("payload"));
    }
    let mut id = vec![OTHER_ID];
    if members.0.is_empty() {
        keys::append_key("the key", key, &mut id)?;
    } else if members.0.len() == settings.dimension_key.len()
        && settings.dimension_key.iter().all(|name| members.has(name))
        && let Some((key, _)) = join_key(settings, &members)?
    {
        return Ok(Some(key));
    }
    members.0.sort_by_key(|(name, _)| *name);
    for (name, value) in members.0 {
        // A value that could not be a join key is taken as it is.
        if keys::append_key(name, value, &mut id).ok().flatten().is_none() {
            id.extend(value.bytes);
        }
    }
    Ok(Some(id))
}

/// Applies records to the table, and saves each step in `entry`.
pub struct Loader<'a> {
    pub settings: &'a JoinSettings,
    pub table: &'a mut Table,
    pub entry: &'a mut Entry,
}

impl Loader<'_> {
    pub fn apply(&mut self, record: Record<'_>) -> Result<()> {
        let RowChange { action, moment, .. } = RowChange::read(record.value())?;
        let partition = record.descriptor.partition;
        let id = row_id(self.settings, record.key())?;
        let removed = match action {
            Action::Truncate => return self.save(Step::Truncate(Truncate { partition, moment })),
            Action::Tombstone => id,
            Action::Delete(before) => {
                let no_key = || Error::bad_record("a delete names no row. Give the table a key, or full old rows");
                Some(self.old_id(id, before.as_ref())?.ok_or_else(no_key)?)
            }
            Action::Upsert { before, after } => self.upsert(id, before.as_ref(), &after, partition, moment)?,
        };
        match removed {
            Some(id) if self.table.row(&id).is_some() => self.save(Step::Remove(Bytes::new(&id))),
            _ => Ok(()),
        }
    }

    fn save(&mut self, step: Step<'_>) -> Result<()> {
        self.table.save_and_apply(step, self.entry)
    }

    /// If the record has no key, only `before` says which row has changed.
    fn old_id(&self, id: Option<Vec<u8>>, before: Option<&Members<'_>>) -> Result<Option<Vec<u8>>> {
        match (id, before) {
            (None, Some(before)) => Ok(join_key(self.settings, before)?.map(|(key, _)| key)),
            (id, _) => Ok(id),
        }
    }

    /// Stores the new row. Returns the old row's id, if that row has to be removed.
    fn upsert(
        &mut self,
        id: Option<Vec<u8>>,
        before: Option<&Members<'_>>,
        after: &Members<'_>,
        partition: i32,
        moment: Moment,
    ) -> Result<Option<Vec<u8>>> {
        let key = join_key(self.settings, after)?;
        let old_id = self.old_id(id.clone(), before)?;
        // A later truncate may have come first, through another partition.
        if self.table.last_truncate.is_some_and(|last| last.partition != partition && moment.is_before(last.moment)) {
            return Ok(old_id);
        }
        let Some((key, types)) = key else {
            counters::add(
                "dimension_null_keys",
                1,
                Level::Info,
                "a dimension row has a null key, which matches nothing",
            );
            return Ok(old_id);
        };
        self.check_key_types(&types)?;
        let id = id.as_ref().unwrap_or(&key);
        let layout = self.layout(after, moment.millis)?;
        let (values, has_placeholder) = self.values(after, old_id.as_ref().unwrap_or(id))?;
        let key = if *id == key { &[][..] } else { &key };
        let row = Row { key: key.into(), values: values.into(), layout, has_placeholder, partition, moment };
        self.save(Step::Put(Bytes::new(id), Cow::Owned(row)))?;
        Ok(old_id.filter(|old| old != id))
    }

    fn check_key_types(&mut self, types: &[KeyType<'_>]) -> Result<()> {
        if self.table.key_types.is_empty() {
            return self
                .save(Step::KeyTypes(types.iter().map(|ty| (ty.base.into(), ty.unit.map(Into::into))).collect()));
        }
        let known = self.table.key_types.iter().map(|(base, unit)| KeyType { base, unit: unit.as_deref() });
        for (name, (old, new)) in self.settings.dimension_key.iter().zip(known.zip(types)) {
            let both_have_units = old.unit.is_some() && new.unit.is_some();
            if !old.fits(*new, both_have_units) {
                return Err(Error::bad_config(format!(
                    "the key column '{name}' has changed from {old} to {new}, so older rows would never match. \
                     Take a new snapshot of the table, and set {START} to where it begins"
                )));
            }
        }
        Ok(())
    }

    /// Returns the index of the row's layout, which is added if it is new.
    fn layout(&mut self, after: &Members<'_>, since_ms: i64) -> Result<u16> {
        let has_schema = after.0.first().is_some_and(|(_, value)| value.schema.is_some());
        let fields = if has_schema { &self.settings.fields[..] } else { &[] };
        let schemas = Vec::from_iter(fields.iter().map(|field| after.get(&field.column).schema));
        if let Some(known) = self.table.columns.find(&schemas) {
            return Ok(known);
        }
        let schemas = schemas.iter().map(|schema| schema.map(|schema| schema.json().into())).collect();
        self.save(Step::Layout(Layout { schemas, since_ms }))?;
        Ok(self.table.columns.layout_count() as u16 - 1)
    }

    /// Returns the joined values, and whether one is still the placeholder because the old row could not supply it.
    fn values(&mut self, after: &Members<'_>, old_id: &[u8]) -> Result<(Vec<u8>, bool)> {
        let settings = self.settings;
        let mut values = Vec::new();
        let mut has_placeholder = false;
        for (column, field) in settings.fields.iter().enumerate() {
            if !self.table.columns.is_seen(column) && after.has(&field.column) {
                self.save(Step::Seen(column))?;
            }
            let mut value = after.get(&field.column);
            if settings.placeholder.matches(value) {
                if let Some(old) = self.table.row(old_id)
                    && self.table.columns.schema_in(old.layout, column) == value.schema
                {
                    value.bytes = stored_value(old, column)?;
                }
                has_placeholder |= settings.placeholder.matches(value);
            }
            values.extend_from_slice(if value.is_null() { &[NIL] } else { value.bytes });
        }
        Ok((values, has_placeholder))
    }
}

fn stored_value(row: &Row, column: usize) -> Result<&[u8]> {
    let mut reader = Reader::new(Datum::msgpack(&row.values));
    for _ in 0..column {
        reader.delimited()?;
    }
    Ok(reader.delimited()?.bytes)
}
