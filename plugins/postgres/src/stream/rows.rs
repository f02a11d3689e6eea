//! Inserts, updates and deletes as events.

use ferrule_plugin_lib::capture::{Change, Row};
use ferrule_plugin_lib::sql::{self, Client, Dialect};
use ferrule_sdk::prelude::*;

use super::pgoutput::Old;
use super::relations::Target;
use super::source_block::SourceBlock;
use crate::capture::Capture;
use crate::decoder::{Decoder, Needed};
use crate::server::quoted;
use crate::wire::{Field, Tuple};

const VISIBILITY_PATIENCE: Duration = Duration::from_secs(30);

/// Buffers that last from row to row.
#[derive(Default)]
pub struct Rows {
    pub source: SourceBlock,
    before: Row,
    after: Row,
}

/// Reads the unchanged large values from the table. They may be newer than the change, but then another follows it.
fn reselect(
    capture: &mut Capture,
    Target { decoder, relation }: &Target,
    tuple: &[Field<'_>],
    wanted: &[&Needed],
) -> Result<sql::Row> {
    let (name, deadline) = (|name: &str| Dialect::Postgres.name(name), runtime::monotonic() + VISIBILITY_PATIENCE);
    let condition = |(column, field): (&super::pgoutput::Column, &Field<'_>)| match field {
        Field::Text(text) if column.is_identity => {
            Some(format!("{} = {}", name(&column.name), quoted(&String::from_utf8_lossy(text))))
        }
        _ => None,
    };
    let conditions = Vec::from_iter(relation.columns.iter().zip(tuple).filter_map(condition));
    if conditions.is_empty() {
        return Ok(Vec::new());
    }
    while !capture.sees_all_that_was_streamed()? {
        if runtime::monotonic() > deadline || runtime::is_stopping() {
            return Err(Error::retriable(
                "a transaction is in the WAL but not yet visible. It may be waiting for a standby",
            ));
        }
        runtime::wait(Duration::from_millis(2));
    }
    let mut names = vec!["NULL".to_owned(); tuple.len()];
    for needed in wanted {
        names[needed.place] = name(&needed.name);
    }
    let sql = format!(
        "SELECT {} FROM {} WHERE {}",
        names.join(", "),
        decoder.definition.listed.relation(),
        conditions.join(" AND ")
    );
    match capture.server()?.client.query(&sql) {
        Err(error) if matches!(error.fault, sql::Fault::Shape | sql::Fault::Denied) => Ok(Vec::new()),
        rows => Ok(rows?.pop().unwrap_or_default()),
    }
}

/// A placeholder tells a consumer to keep what it has, which is nothing under a new key or before a table's chunk is sent.
fn to_reselect<'a>(
    capture: &Capture,
    decoder: &'a Decoder,
    old: Option<&Tuple<'_>>,
    new: &[Field<'_>],
) -> Vec<&'a Needed> {
    let has_new_key = || {
        old.is_some_and(|old| {
            decoder.needed.iter().any(|needed| needed.is_in_key && old[needed.place] != new[needed.place])
        })
    };
    let is_wanted = |needed: &&Needed| {
        needed.placeholder.is_none() || has_new_key() || capture.events.queue.has_job_for(&decoder.table.name)
    };
    decoder
        .needed
        .iter()
        .filter(|needed| new[needed.place] == Field::Unchanged && !capture.events.is_repeating)
        .filter(is_wanted)
        .collect()
}

fn old_row<'a>(target: &Target, old: Old<'a>, new: Option<&Tuple<'a>>) -> Option<Tuple<'a>> {
    let mut tuple = match old {
        Old::None => return None,
        Old::Whole(tuple) => return Some(tuple),
        Old::Identity(tuple) => tuple,
    };
    tuple
        .iter_mut()
        .zip(&target.relation.columns)
        .filter(|(_, column)| !column.is_identity)
        .for_each(|(field, _)| *field = Field::Unlogged);
    // The log does not show whether a part of the key that is outside the identity has changed.
    for place in target.decoder.needed.iter().filter(|needed| needed.is_in_key).map(|needed| needed.place) {
        if let (Some(old @ Field::Unlogged), Some(new)) = (tuple.get_mut(place), new.and_then(|new| new.get(place))) {
            *old = *new;
        }
    }
    Some(tuple)
}

impl Rows {
    /// `source` must have been filled.
    #[inline]
    pub fn insert(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        decoder: &mut Decoder,
        new: &[Field<'_>],
    ) -> Result<()> {
        decoder.admit(capture, new)?;
        decoder.fill(&mut self.after, new)?;
        capture.events.send(out, &decoder.table, Change::Create(&self.after), &[&self.source.bytes])
    }

    pub fn update(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        target: &mut Target,
        old: Old<'_>,
        new: Tuple<'_>,
    ) -> Result<()> {
        let (old, selected, mut new) = (old_row(target, old, Some(&new)), std::cell::OnceCell::new(), new);
        old.iter().chain([&new]).try_for_each(|tuple| target.decoder.admit(capture, tuple))?;
        for (field, earlier) in new.iter_mut().zip(old.iter().flatten()) {
            if let (Field::Unchanged, Field::Text(_)) = (*field, earlier) {
                *field = *earlier;
            }
        }
        let wanted = to_reselect(capture, &target.decoder, old.as_ref(), &new);
        if !wanted.is_empty() {
            let row = reselect(capture, target, &new, &wanted)?;
            for (field, text) in
                new.iter_mut().zip(selected.get_or_init(|| row)).filter(|(field, _)| **field == Field::Unchanged)
            {
                *field = text.as_ref().map_or(Field::Unchanged, |text| Field::Text(text.as_bytes()));
            }
            target.decoder.admit(capture, &new)?;
        }
        let decoder = &target.decoder;
        decoder.fill(&mut self.after, &new)?;
        let change = match &old {
            Some(old) => decoder
                .fill(&mut self.before, old)
                .map(|()| Change::Update { before: &self.before, after: &self.after })?,
            None => Change::UpdateTo(&self.after),
        };
        capture.events.send(out, &decoder.table, change, &[&self.source.bytes])
    }

    pub fn delete(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        target: &mut Target,
        old: Old<'_>,
    ) -> Result<()> {
        let old = old_row(target, old, None).unwrap_or_else(|| vec![Field::Unlogged; target.relation.columns.len()]);
        let decoder = &mut target.decoder;
        decoder.admit(capture, &old)?;
        if let Some(part) =
            decoder.needed.iter().find(|needed| needed.is_in_key && old[needed.place] == Field::Unlogged)
        {
            let what = format!(
                "a delete from {} does not have {}, which is part of the key. Set REPLICA IDENTITY FULL",
                decoder.table.name, part.name
            );
            return if capture.events.is_repeating || capture.events.skips("d") {
                Ok(())
            } else {
                capture.bad_event(what)
            };
        }
        decoder.fill(&mut self.before, &old)?;
        capture.events.send(out, &decoder.table, Change::Delete(&self.before), &[&self.source.bytes])
    }
}
