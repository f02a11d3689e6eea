//! Turns inserts, updates and deletes into events.

use std::rc::Rc;

use ferrule_lib_capture_relational::{Change, Row, Table};
use ferrule_lib_sql::{PostgresQuoting, Quoting};
use ferrule_sdk::prelude::*;

use super::lookup::{Lookup, find_row};
use super::pgoutput::{OldRow, RelationColumn, RowChange};
use super::relations::CapturedRelation;
use super::shared_keys::{Remainder, SharedKeys};
use crate::capture::Capture;
use crate::capture::decoder::{DecodedColumn, Decoder};
use crate::capture::source_block::CachedSourceBlock;
use crate::catalogue::ReplicaIdentity;
use crate::state::Backfill;
use crate::wire::{Field, Tuple};

/// Sends the row changes of a stream. Its buffers are reused from row to row.
#[derive(Default)]
pub struct RowSender {
    /// It must be updated before each change.
    pub source: CachedSourceBlock,
    pub shared_keys: SharedKeys,
    before: Row,
    after: Row,
    partial: Option<PartialDecoder>,
}

/// A decoder for the updates of one table that lack the values at these indices.
struct PartialDecoder {
    table: Rc<Table>,
    missing: Vec<usize>,
    decoder: Decoder,
}

impl RowSender {
    /// The table's generated columns must have been evaluated for the change.
    #[inline]
    pub fn send(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        captured: &mut CapturedRelation,
        row: RowChange<'_>,
    ) -> Result<()> {
        if captured.generated.is_some() {
            return self.send_with_generated_columns(capture, out, captured, row);
        }
        match row.new {
            Some(new) if row.is_insert => self.insert(capture, out, &mut captured.decoder, &new),
            Some(new) => self.update(capture, out, captured, row.old, new),
            None => self.delete(capture, out, captured, row.old),
        }
    }

    #[inline]
    fn insert(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        decoder: &mut Decoder,
        new: &[Field<'_>],
    ) -> Result<()> {
        decoder.widen_schema_for(capture, new)?;
        decoder.decode(&mut self.after, new)?;
        if decoder.may_share_keys {
            self.shared_keys.add_row(decoder, new);
        }
        capture.events.send(out, &decoder.table, Change::Create(&self.after), &[&self.source.bytes])
    }

    fn send_with_generated_columns(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        captured: &mut CapturedRelation,
        row: RowChange<'_>,
    ) -> Result<()> {
        let generated = captured.generated.as_ref().expect("the caller has checked for generated columns");
        let old_values = if let OldRow::Whole(old) = &row.old { generated.values_of(old) } else { Vec::new() };
        let new_values = row.new.as_ref().map(|new| generated.values_of(new)).unwrap_or_default();
        let RowChange { is_insert, mut old, new, .. } = row;
        if let OldRow::Whole(old) | OldRow::Identity(old) = &mut old {
            generated.extend(old, &old_values, Field::Unlogged);
        }
        let Some(mut new) = new else { return self.delete(capture, out, captured, old) };
        generated.extend(&mut new, &new_values, Field::Unchanged);
        if !is_insert {
            return self.update(capture, out, captured, old, new);
        }
        let selected = select_unchanged(capture, captured, None, &new)?;
        fill_selected(&mut new, &selected);
        captured.decoder.widen_schema_for(capture, &new)?;
        let decoder = decoder_for_available_values(&mut self.partial, capture, &captured.decoder, &new)?;
        decoder.decode(&mut self.after, &new)?;
        if decoder.may_share_keys {
            self.shared_keys.add_row(&captured.decoder, &new);
        }
        capture.events.send(out, &decoder.table, Change::Create(&self.after), &[&self.source.bytes])
    }

    fn update(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        captured: &mut CapturedRelation,
        old: OldRow<'_>,
        new: Tuple<'_>,
    ) -> Result<()> {
        let old = old_tuple(captured, old, Some(&new));
        if let Some(old) = &old {
            captured.decoder.widen_schema_for(capture, old)?;
        }
        captured.decoder.widen_schema_for(capture, &new)?;
        // The new row may come to borrow from this, so it is bound again after it.
        let selected;
        let mut new = new;
        let has_unchanged_values = new.contains(&Field::Unchanged);
        if has_unchanged_values {
            fill_unchanged(&mut new, old.iter().flatten().copied().take(captured.relation.columns.len()));
            selected = select_unchanged(capture, captured, old.as_deref(), &new)?;
            fill_selected(&mut new, &selected);
            captured.decoder.widen_schema_for(capture, &new)?;
        }
        let remainder = self.track_update(capture, &captured.decoder, old.as_deref(), &new);
        let decoder = if has_unchanged_values {
            decoder_for_available_values(&mut self.partial, capture, &captured.decoder, &new)?
        } else {
            &captured.decoder
        };
        decoder.decode(&mut self.after, &new)?;
        let change = match &old {
            // The old key belongs to another row now, so it must get no delete.
            _ if remainder == Remainder::LastSent => Change::Create(&self.after),
            Some(old) => {
                decoder.decode(&mut self.before, old)?;
                Change::Update { before: &self.before, after: &self.after }
            }
            None => Change::UpdateTo(&self.after),
        };
        let table = decoder.table.clone();
        let remaining_row = match &old {
            Some(old) if remainder == Remainder::Unknown => find_row_with_key(capture, &mut captured.decoder, old)?,
            _ => None,
        };
        capture.events.send(out, &table, change, &[&self.source.bytes])?;
        self.send_remaining_row(capture, out, &captured.decoder, remaining_row)
    }

    fn delete(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        captured: &mut CapturedRelation,
        old: OldRow<'_>,
    ) -> Result<()> {
        let width = captured.decoder.definition.attributes.len();
        let old = old_tuple(captured, old, None).unwrap_or_else(|| vec![Field::Unlogged; width]);
        let decoder = &mut captured.decoder;
        decoder.widen_schema_for(capture, &old)?;
        if let Some(column) = decoder.key_columns().find(|column| old[column.index] == Field::Unlogged) {
            if capture.events.is_repeating || capture.events.skips("d") {
                return Ok(());
            }
            return capture.settings.on_bad_event.handle(format!(
                "a delete from {} does not have {}, which is part of the key. Set REPLICA IDENTITY FULL",
                decoder.table.name, column.name
            ));
        }
        let may_be_shared = decoder.may_share_keys && !capture.settings.rules.skips("d");
        let remainder = if may_be_shared { self.shared_keys.remove_row(decoder, &old) } else { Remainder::Nothing };
        let remaining_row = match remainder {
            Remainder::LastSent => return Ok(()),
            Remainder::Unknown => find_row_with_key(capture, decoder, &old)?,
            Remainder::Nothing => None,
        };
        decoder.decode(&mut self.before, &old)?;
        capture.events.send(out, &decoder.table, Change::Delete(&self.before), &[&self.source.bytes])?;
        self.send_remaining_row(capture, out, decoder, remaining_row)
    }

    /// Notes an update under a deferrable key. If it changes the key, this returns what the old key still holds.
    fn track_update(
        &mut self,
        capture: &Capture,
        decoder: &Decoder,
        old: Option<&[Field<'_>]>,
        new: &[Field<'_>],
    ) -> Remainder {
        if !decoder.may_share_keys {
            return Remainder::Nothing;
        }
        match old {
            Some(old) if has_other_key(decoder, old, new) && !capture.settings.rules.skips("u") => {
                let remainder = self.shared_keys.remove_row(decoder, old);
                self.shared_keys.add_row(decoder, new);
                remainder
            }
            _ => {
                self.shared_keys.update_row(decoder, new);
                Remainder::Nothing
            }
        }
    }

    /// Sends again the row that still has a key for which a delete was just sent.
    fn send_remaining_row(
        &self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        decoder: &Decoder,
        row: Option<Row>,
    ) -> Result<()> {
        let Some(row) = row else { return Ok(()) };
        capture.events.send(out, &decoder.table, Change::Create(&row), &[&self.source.bytes])
    }
}

/// Returns the old row, with each column that the log does not have marked as unlogged.
fn old_tuple<'a>(captured: &CapturedRelation, old: OldRow<'a>, new: Option<&Tuple<'a>>) -> Option<Tuple<'a>> {
    let mut tuple = match old {
        OldRow::None => return None,
        OldRow::Whole(tuple) => return Some(tuple),
        OldRow::Identity(tuple) => tuple,
    };
    for (field, column) in tuple.iter_mut().zip(&captured.relation.columns) {
        if !column.is_identity {
            *field = Field::Unlogged;
        }
    }
    // The log does not show whether a key column outside the identity has changed, so it is taken to be the same.
    for column in captured.decoder.key_columns() {
        if let Some(old @ Field::Unlogged) = tuple.get_mut(column.index)
            && let Some(new) = new.and_then(|new| new.get(column.index))
        {
            *old = *new;
        }
    }
    Some(tuple)
}

fn has_other_key(decoder: &Decoder, old: &[Field<'_>], new: &[Field<'_>]) -> bool {
    decoder.key_columns().any(|column| old[column.index] != new[column.index])
}

/// Replaces each unchanged large value by the value at the same index, where there is one.
fn fill_unchanged<'a>(tuple: &mut [Field<'a>], values: impl Iterator<Item = Field<'a>>) {
    for (field, value) in tuple.iter_mut().zip(values) {
        if *field == Field::Unchanged && matches!(value, Field::Text(_)) {
            *field = value;
        }
    }
}

fn fill_selected<'a>(tuple: &mut [Field<'a>], selected: &'a [(usize, Option<String>)]) {
    for (index, value) in selected {
        tuple[*index] = Field::from(value);
    }
}

/// Reads the unchanged large values for which a placeholder will not do. A placeholder tells a consumer to keep what it
/// has, and it has nothing under a new key or before the table's chunk is sent.
fn select_unchanged(
    capture: &mut Capture,
    captured: &CapturedRelation,
    old: Option<&[Field<'_>]>,
    new: &[Field<'_>],
) -> Result<Vec<(usize, Option<String>)>> {
    let CapturedRelation { decoder, relation, .. } = captured;
    let needs_all = old.is_some_and(|old| has_other_key(decoder, old, new))
        || capture.events.queue.has_job_for(&decoder.table.name);
    let is_wanted =
        |column: &&DecodedColumn| new[column.index] == Field::Unchanged && (needs_all || column.placeholder.is_none());
    let wanted = Vec::from_iter(decoder.columns.iter().filter(is_wanted));
    if wanted.is_empty() || capture.events.is_repeating {
        return Ok(Vec::new());
    }
    let names = Vec::from_iter(wanted.iter().map(|column| PostgresQuoting.identifier(&column.name)));
    let table = &decoder.definition.info;
    let select = format!("SELECT {} FROM {}", names.join(", "), table.relation());
    let identifies = |column: &RelationColumn| match relation.identity {
        ReplicaIdentity::Full | ReplicaIdentity::Nothing => table.key.contains(&column.name),
        ReplicaIdentity::Default | ReplicaIdentity::Index => column.is_identity,
    };
    let identity = relation.columns.iter().zip(new).filter(|(column, _)| identifies(column));
    let key = identity.map(|(column, field)| (column.name.as_str(), *field));
    let Lookup::Row(row) = find_row(capture, table, &select, key)? else { return Ok(Vec::new()) };
    let mut selected = Vec::from_iter(wanted.iter().map(|column| column.index).zip(row));
    // A large value was not null at this change, but a generated one may have been.
    selected.retain(|(index, value)| value.is_some() || *index >= relation.columns.len());
    Ok(selected)
}

/// An update has no field for a value that is in neither the log nor the table, and whose type has no placeholder.
fn decoder_for_available_values<'a>(
    cache: &'a mut Option<PartialDecoder>,
    capture: &Capture,
    decoder: &'a Decoder,
    new: &[Field<'_>],
) -> Result<&'a Decoder> {
    let is_missing = |column: &&DecodedColumn| column.placeholder.is_none() && new[column.index] == Field::Unchanged;
    let missing = Vec::from_iter(decoder.columns.iter().filter(is_missing).map(|column| column.index));
    if missing.is_empty() || !capture.settings.is_strict {
        return Ok(decoder);
    }
    let partial = match cache.take() {
        Some(cached) if Rc::ptr_eq(&cached.table, &decoder.table) && cached.missing == missing => cached,
        _ => PartialDecoder { table: decoder.table.clone(), decoder: decoder.without(capture, &missing)?, missing },
    };
    Ok(&cache.insert(partial).decoder)
}

/// Reads the row that now has the key of `old`. Call it before anything is sent, since the query may fail.
#[cold]
fn find_row_with_key(capture: &mut Capture, decoder: &mut Decoder, old: &[Field<'_>]) -> Result<Option<Row>> {
    let table = &decoder.definition.info;
    let select = format!("SELECT {} FROM {}", decoder.select_list(), table.relation());
    let key = decoder.key_columns().map(|column| (column.name.as_str(), old[column.index]));
    let found = match find_row(capture, table, &select, key)? {
        Lookup::Row(found) => found,
        Lookup::NoRow => return Ok(None),
        Lookup::Altered => {
            capture.followed_tables.add_backfill(table.oid, Backfill::Rows);
            return Ok(None);
        }
    };
    let tuple = Tuple::from_iter(found.iter().map(Field::from));
    let mut row = Row::default();
    decoder.widen_schema_for(capture, &tuple)?;
    decoder.decode(&mut row, &tuple)?;
    Ok(Some(row))
}
