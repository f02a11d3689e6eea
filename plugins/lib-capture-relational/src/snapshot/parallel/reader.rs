//! A reader's side: it carries out the task's commands on a connection of its own.

use std::rc::Rc;

use ferrule_sdk::Reader;
use ferrule_sdk::prelude::*;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::messages::{BoundaryRow, Command, Reply, RowSelection, decode, encode};
use crate::events::{Change, Events, Marker, Row, Table};
use crate::snapshot::writer::Scanned;

const MAX_WAIT: Duration = Duration::from_secs(60);

/// How a connector's reader reads tables.
pub trait Scanner: 'static {
    /// What makes a connection see the same data as the task's.
    type View: DeserializeOwned;
    type Table: DeserializeOwned;

    fn events(&mut self) -> &mut Events;

    fn enter(&mut self, view: Self::View) -> Result<()>;

    /// Sends the query. If that reads the first of several ranges, this returns the conditions of the others.
    fn begin(&mut self, table: &Self::Table, rows: RowSelection) -> Result<Vec<String>>;

    /// Makes the `source` block.
    fn source(&self, table: &Self::Table, marker: Marker) -> Vec<u8>;

    fn next(&mut self, row: &mut Row, wait: Duration) -> Result<Scanned<'_>>;
}

struct SnapshotReader<S> {
    /// It is `None` after a disconnect or an error.
    scanner: Option<S>,
    /// The `source` block under each of [`Marker::ALL`].
    sources: [ByteBuf; 5],
    has_passed_first_row: bool,
    /// The table of `held_row`, which is held until the next row shows that it was not the last.
    held_table: Option<Rc<Table>>,
    held_row: Row,
    next_row: Row,
}

pub fn reader<S: Scanner>(scanner: S) -> Box<dyn Reader> {
    Box::new(SnapshotReader {
        scanner: Some(scanner),
        sources: Default::default(),
        has_passed_first_row: false,
        held_table: None,
        held_row: Row::default(),
        next_row: Row::default(),
    })
}

impl<S: Scanner> Reader for SnapshotReader<S> {
    fn read(&mut self, command: &[u8], out: &mut SourceBatch) -> Result<Vec<u8>> {
        let mut reply = Reply::default();
        let mut scanner = self.scanner.take().expect("the reader has neither disconnected nor failed");
        match decode::<Command<S::View, S::Table>>(command)? {
            Command::JoinRun(run_id) => scanner.events().join_run(run_id),
            Command::EnterView(view) => scanner.enter(view)?,
            Command::UseTopics(suffixed) => scanner.events().topics.get_mut().follow_task(suffixed),
            Command::Begin(table, rows) => {
                reply.ranges = scanner.begin(&table, rows)?;
                self.sources = Marker::ALL.map(|marker| scanner.source(&table, marker).into());
                self.has_passed_first_row = false;
                self.scan(&mut scanner, out, &mut reply)?;
            }
            Command::Continue => self.scan(&mut scanner, out, &mut reply)?,
            Command::Disconnect => return encode(&reply),
        }
        self.scanner = Some(scanner);
        encode(&reply)
    }
}

impl<S: Scanner> SnapshotReader<S> {
    fn scan(&mut self, scanner: &mut S, out: &mut SourceBatch, reply: &mut Reply) -> Result<()> {
        scanner.events().read_clock();
        while !out.is_full() && reply.first_row.is_none() {
            let wait = if out.is_empty() { MAX_WAIT } else { Duration::ZERO };
            let table = match scanner.next(&mut self.next_row, wait)? {
                Scanned::Row(table) => table.clone(),
                Scanned::End => {
                    if let Some(table) = self.held_table.take() {
                        reply.last_row = Some(self.take_held_row(&table));
                    }
                    reply.is_at_end = true;
                    break;
                }
                Scanned::Nothing => break,
            };
            match self.held_table.replace(table) {
                Some(table) if self.has_passed_first_row => {
                    let source = &self.sources[Marker::Within as usize];
                    scanner.events().send(out, &table, Change::Read(&self.held_row), &[source])?;
                }
                Some(table) => {
                    reply.first_row = Some(self.take_held_row(&table));
                    self.has_passed_first_row = true;
                }
                None => {}
            }
            std::mem::swap(&mut self.held_row, &mut self.next_row);
            reply.rows += 1;
        }
        Ok(())
    }

    fn take_held_row(&mut self, table: &Table) -> BoundaryRow {
        BoundaryRow { table: table.outline(), row: std::mem::take(&mut self.held_row), sources: self.sources.clone() }
    }
}
