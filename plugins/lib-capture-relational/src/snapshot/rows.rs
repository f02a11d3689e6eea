//! Sends the rows of a snapshot's tables: one table after another, or through parallel readers.

use std::collections::VecDeque;

use ferrule_sdk::prelude::*;
use serde::Serialize;

use super::parallel::{ParallelSnapshot, ReaderPool};
use super::writer::{Scanned, SnapshotWriter};
use crate::events::{Events, Row};
use crate::rules::{PlannedTable, SnapshotPlan};

/// Many empty tables must not make one long poll.
const TABLES_PER_POLL: usize = 100;

/// Reads tables on the task's own connection.
pub trait TableScanner {
    type Table;
    type Scan;

    /// The longest that a poll may wait for a row.
    const MAX_WAIT: Duration;

    fn events(&mut self) -> &mut Events;

    /// Starts the table's query, and tells the writer that the table begins.
    fn begin(&mut self, planned: &PlannedTable<Self::Table>, writer: &mut SnapshotWriter) -> Result<Self::Scan>;

    fn next<'a>(&mut self, scan: &'a mut Self::Scan, row: &mut Row, wait: Duration) -> Result<Scanned<'a>>;
}

pub struct SnapshotRows<T, S> {
    tables: VecDeque<PlannedTable<T>>,
    /// With several readers, this has all the tables.
    parallel: Option<ParallelSnapshot<T>>,
    scan: Option<S>,
    writer: SnapshotWriter,
    row: Row,
}

impl<T: Serialize, S> SnapshotRows<T, S> {
    /// Takes the plan's tables.
    pub fn new(plan: &mut SnapshotPlan<T>, pool: Option<ReaderPool>) -> Self {
        let writer = SnapshotWriter::new(plan);
        let mut tables = std::mem::take(&mut plan.tables);
        let parallel = pool.map(|pool| ParallelSnapshot::new(pool, std::mem::take(&mut tables)));
        Self { tables, parallel, scan: None, writer, row: Row::default() }
    }

    pub fn report(&self) {
        match &self.parallel {
            Some(parallel) => parallel.report(),
            None => self.writer.report(),
        }
    }

    /// Returns true once the last row is in a batch.
    pub fn send<R: TableScanner<Table = T, Scan = S>>(
        &mut self,
        scanner: &mut R,
        out: &mut SourceBatch,
    ) -> Result<bool> {
        while !out.is_full() {
            if let Some(scan) = &mut self.scan {
                let wait = if out.is_empty() { R::MAX_WAIT } else { Duration::ZERO };
                match scanner.next(scan, &mut self.row, wait)? {
                    Scanned::Row(table) => self.writer.add(scanner.events(), out, table, &mut self.row)?,
                    Scanned::End => self.scan = None,
                    Scanned::Nothing => break,
                }
            } else if let Some(parallel) = self.parallel.as_mut().filter(|parallel| parallel.has_rows_left()) {
                parallel.poll(scanner.events(), out)?;
                break;
            } else if let Some(planned) = self.tables.pop_front() {
                self.scan = Some(scanner.begin(&planned, &mut self.writer)?);
                if self.tables.len().is_multiple_of(TABLES_PER_POLL) {
                    break;
                }
            } else {
                match self.parallel.take() {
                    Some(parallel) => parallel.finish(scanner.events(), out)?,
                    None => self.writer.finish(scanner.events(), out)?,
                }
                return Ok(true);
            }
        }
        Ok(false)
    }
}
