//! From the change topic's records to steps.

use std::borrow::Cow;

use ferrule_plugin_lib::changes::{Action, Moment, RowChange, is_wrapped};
use ferrule_plugin_lib::parts::Members;
use ferrule_plugin_lib::tally;
use ferrule_sdk::model::msgpack::{NIL, Reader};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use serde_bytes::Bytes;

use crate::columns::Layout;
use crate::keys::{self, KeyType};
use crate::settings::{DIMENSION_KEY, Rules, START};
use crate::steps::{Entry, Step, Truncate};
use crate::table::{Row, Table};

/// Starts an id that is not a join key. MessagePack never uses it.
const OTHER_ID: u8 = 0xc1;

/// `None` if a part is null.
fn join_key<'a>(rules: &Rules, row: &Members<'a>) -> Result<Option<(Vec<u8>, Vec<KeyType<'a>>)>> {
    let (mut key, mut types) = (Vec::with_capacity(16), Vec::new());
    for name in &rules.dimension_key {
        if !row.has(name) {
            let names = Vec::from_iter(row.0.iter().take(100).map(|(name, _)| *name)).join(", ");
            return Err(Error::bad_config(format!(
                "the row has no column '{name}' for {DIMENSION_KEY}. It has: {names}"
            )));
        }
        let Some(part) = keys::add_part(name, row.get(name), &mut key)? else { return Ok(None) };
        types.push(part);
    }
    Ok(Some((key, types)))
}

/// What tells a row from the others. `None` for a record with no key.
fn id(rules: &Rules, key: Datum<'_>) -> Result<Option<Vec<u8>>> {
    let (mut members, mut id) = (Members::of(key)?, vec![OTHER_ID]);
    if key.is_null() {
        return Ok(None);
    } else if is_wrapped(&members) && key.schema.is_none() {
        return self::id(rules, members.get("payload"));
    } else if members.0.is_empty() {
        keys::add_part("the key", key, &mut id)?;
    } else if members.0.len() == rules.dimension_key.len()
        && rules.dimension_key.iter().all(|name| members.has(name))
        && let Some((key, _)) = join_key(rules, &members)?
    {
        return Ok(Some(key));
    }
    members.0.sort_by_key(|(name, _)| *name);
    for (name, value) in members.0 {
        if !matches!(keys::add_part(name, value, &mut id), Ok(Some(_))) {
            id.extend(value.bytes);
        }
    }
    Ok(Some(id))
}

pub fn apply(rules: &Rules, table: &mut Table, entry: &mut Entry, record: Record<'_>) -> Result<()> {
    let (RowChange { action, moment, .. }, partition) = (RowChange::read(record.value())?, record.descriptor.partition);
    let key_of = |row: &Option<Members<'_>>| {
        Ok::<_, Error>(row.as_ref().map(|row| join_key(rules, row)).transpose()?.flatten().map(|(key, _)| key))
    };
    let (id, is_tombstone) = (id(rules, record.key())?, matches!(action, Action::Tombstone));
    let gone = match action {
        Action::Truncate => return table.record(Step::Truncate(Truncate { partition, moment }), entry),
        Action::Tombstone => id,
        Action::Delete(before) => id.map_or_else(|| key_of(&before), |id| Ok(Some(id)))?,
        Action::Upsert { before, after } => {
            let key = join_key(rules, &after)?;
            let is_truncated = |last: Truncate| last.partition != partition && moment.is_before(last.moment);
            let is_truncated = table.last_truncate.is_some_and(is_truncated);
            // With no key on its record, only `before` says which row has changed.
            let old = id.clone().map_or_else(|| key_of(&before), |id| Ok(Some(id)))?;
            let new = key.as_ref().map(|(key, _)| id.as_ref().unwrap_or(key)).filter(|_| !is_truncated);
            if let (Some(id), Some((key, types))) = (new, &key) {
                check_key_types(rules, table, entry, types)?;
                let key = if id == key { &[][..] } else { key };
                let row = row(rules, table, entry, &after, old.as_ref().unwrap_or(id), key, (partition, moment))?;
                table.record(Step::Put(Bytes::new(id), Cow::Owned(row)), entry)?;
            } else if !is_truncated {
                tally::add(
                    "dimension_null_keys",
                    1,
                    Level::Info,
                    "a dimension row has a null key, which matches nothing",
                );
            }
            let Some(old) = old.filter(|old| new != Some(old)) else { return Ok(()) };
            Some(old)
        }
    };
    match gone {
        Some(id) if table.row(&id).is_some() => table.record(Step::Remove(Bytes::new(&id)), entry),
        None if !is_tombstone => {
            Err(Error::bad_record("a delete names no row. Give the table a key, or full old rows"))
        }
        _ => Ok(()),
    }
}

fn check_key_types(rules: &Rules, table: &mut Table, entry: &mut Entry, types: &[KeyType<'_>]) -> Result<()> {
    if table.key_types.is_empty() {
        let owned = types.iter().map(|part| (part.base.into(), part.unit.map(Into::into))).collect();
        return table.record(Step::KeyTypes(owned), entry);
    }
    let known = table.key_types.iter().map(|(base, unit)| KeyType { base, unit: unit.as_deref() });
    let has_changed =
        |(_, (old, new)): &(_, (KeyType<'_>, &KeyType<'_>))| !old.fits(**new, old.unit.and(new.unit).is_some());
    match rules.dimension_key.iter().zip(known.zip(types)).find(has_changed) {
        Some((name, (old, new))) => Err(Error::bad_config(format!(
            "the key column '{name}' has changed from {old} to {new}, so older rows would never match. \
             Take a new snapshot of the table, and set {START} to where it begins"
        ))),
        None => Ok(()),
    }
}

fn layout(rules: &Rules, table: &mut Table, entry: &mut Entry, after: &Members<'_>, since_ms: i64) -> Result<u16> {
    let has_schema = after.0.first().is_some_and(|(_, value)| value.schema.is_some());
    let schemas =
        Vec::from_iter(rules.fields.iter().filter(|_| has_schema).map(|field| after.get(&field.column).schema));
    if let Some(known) = table.columns.find(&schemas) {
        return Ok(known);
    }
    let schemas = schemas.iter().map(|schema| schema.map(|schema| schema.json().into())).collect();
    table.record(Step::Layout(Layout { schemas, since_ms }), entry)?;
    Ok(table.columns.layout_count() as u16 - 1)
}

fn row(
    rules: &Rules,
    table: &mut Table,
    entry: &mut Entry,
    after: &Members<'_>,
    old_id: &[u8],
    key: &[u8],
    (partition, moment): (i32, Moment),
) -> Result<Row> {
    let (layout, mut values, mut has_placeholder) =
        (layout(rules, table, entry, after, moment.millis)?, Vec::new(), false);
    for (column, field) in rules.fields.iter().enumerate() {
        if !table.columns.is_seen(column) && after.has(&field.column) {
            table.record(Step::Seen(column), entry)?;
        }
        let mut value = after.get(&field.column);
        if rules.placeholder.matches(value) {
            let is_alike = |old: &&Row| table.columns.schema_in(old.layout, column) == value.schema;
            if let Some(old) = table.row(old_id).filter(is_alike) {
                let mut stored = Reader::new(Datum::msgpack(&old.values));
                value.bytes = (0..=column).try_fold(Datum::NULL, |_, _| stored.delimited())?.bytes;
            }
            has_placeholder |= rules.placeholder.matches(value);
        }
        values.extend_from_slice(if value.is_null() { &[NIL] } else { value.bytes });
    }
    Ok(Row { key: key.into(), values: values.into(), layout, has_placeholder, partition, moment })
}
