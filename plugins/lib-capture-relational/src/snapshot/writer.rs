//! Sends the rows of a snapshot that the task reads by itself, one table after another.

use std::rc::Rc;

use ferrule_sdk::prelude::*;

use super::progress::{report_snapshot, report_table};
use crate::events::{Change, Events, Marker, Row, Table};
use crate::rules::{PlannedTable, SnapshotPlan};

/// What a snapshot's query gave next.
pub enum Scanned<'a> {
    Row(&'a Rc<Table>),
    End,
    /// No row came within the time allowed.
    Nothing,
}

/// A table whose rows are being read.
struct BegunTable {
    name: String,
    estimated_rows: u64,
    /// The rows of earlier tables.
    rows_before: u64,
    /// The `source` block under each of [`Marker::ALL`].
    sources: [Vec<u8>; 5],
    is_first: bool,
}

struct HeldRow {
    begun: Rc<BegunTable>,
    table: Rc<Table>,
    is_first_in_table: bool,
}

/// Holds each row back until the next one shows whether it was the last.
#[derive(Default)]
pub struct SnapshotWriter {
    current: Option<Rc<BegunTable>>,
    /// Its values are in `row`.
    held: Option<HeldRow>,
    row: Row,
    done: u64,
    estimated_rows: u64,
}

impl SnapshotWriter {
    pub fn new<T>(plan: &SnapshotPlan<T>) -> Self {
        for table in &plan.tables {
            report_table(&table.name, "waiting", 0, table.estimated_rows);
        }
        Self { estimated_rows: plan.tables.iter().map(|table| table.estimated_rows).sum(), ..Self::default() }
    }

    /// `source` makes the table's `source` block for a marker.
    pub fn begin_table<T>(&mut self, table: &PlannedTable<T>, source: impl Fn(Marker) -> Vec<u8>) {
        self.report_table_complete();
        self.current = Some(Rc::new(BegunTable {
            name: table.name.clone(),
            estimated_rows: table.estimated_rows,
            rows_before: self.done,
            sources: Marker::ALL.map(source),
            is_first: self.current.is_none(),
        }));
    }

    /// Takes the row's values, and leaves an earlier row's buffers in their place.
    pub fn add(&mut self, events: &mut Events, out: &mut SourceBatch, table: &Rc<Table>, row: &mut Row) -> Result<()> {
        let begun = self.current.clone().expect("a table was begun");
        let is_same_table = self.held.as_ref().is_some_and(|held| Rc::ptr_eq(&held.begun, &begun));
        self.send_held(events, out, if is_same_table { Marker::Within } else { Marker::LastInTable })?;
        std::mem::swap(&mut self.row, row);
        self.held = Some(HeldRow { begun, table: table.clone(), is_first_in_table: !is_same_table });
        self.done += 1;
        Ok(())
    }

    pub fn finish(&mut self, events: &mut Events, out: &mut SourceBatch) -> Result<()> {
        self.report_table_complete();
        self.send_held(events, out, Marker::Last)
    }

    pub fn report(&self) {
        if let Some(table) = &self.current {
            report_table(&table.name, "running", self.done - table.rows_before, table.estimated_rows);
        }
        report_snapshot(self.done, self.estimated_rows);
    }

    fn report_table_complete(&self) {
        if let Some(table) = &self.current {
            report_table(&table.name, "complete", self.done - table.rows_before, 0);
        }
    }

    /// `marker` is what the row gets unless it is a first one.
    fn send_held(&mut self, events: &mut Events, out: &mut SourceBatch, marker: Marker) -> Result<()> {
        let Some(HeldRow { begun, table, is_first_in_table }) = self.held.take() else { return Ok(()) };
        let marker = match marker {
            Marker::Within | Marker::LastInTable if is_first_in_table && begun.is_first => Marker::First,
            Marker::Within if is_first_in_table => Marker::FirstInTable,
            marker => marker,
        };
        events.send(out, &table, Change::Read(&self.row), &[&begun.sources[marker as usize]])
    }
}
