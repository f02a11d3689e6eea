//! The task's side: it keeps each reader busy, and takes their replies in turn.

use std::collections::{BTreeMap, VecDeque};

use ferrule_sdk::prelude::*;
use ferrule_sdk::{Answer, Readers};
use serde::Serialize;

use super::markers::MarkedRows;
use super::messages::{BoundaryRow, Command, Reply, RowSelection, decode, encode};
use super::parallelism::Parallelism;
use crate::events::{Change, Events, Table};
use crate::rules::PlannedTable;
use crate::snapshot::progress::{report_snapshot, report_table};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// Many empty tables must not make one long call.
const REPLIES_PER_POLL: usize = 100;

/// A command that carries none of the connector's types.
type SimpleCommand = Command<(), ()>;

/// Readers that are connected to the database.
pub struct ReaderPool {
    readers: Readers,
    parallelism: Parallelism,
}

impl ReaderPool {
    /// `None` if the task is to read by itself.
    pub fn connect(parallelism: &Parallelism, events: &Events) -> Result<Option<Self>> {
        if parallelism.readers == 1 {
            return Ok(None);
        }
        let mut readers = Readers::open(parallelism.readers)?;
        readers.tell_all(&encode(&SimpleCommand::JoinRun(events.run_id.clone()))?)?;
        Ok(Some(Self { readers, parallelism: parallelism.clone() }))
    }

    /// Returns once each reader has opened a transaction that sees this view.
    pub fn enter(&mut self, view: impl Serialize) -> Result<()> {
        self.readers.tell_all(&encode(&Command::<_, ()>::EnterView(view))?)
    }
}

struct TableInProgress<T> {
    planned: PlannedTable<T>,
    /// How many of its ranges are being read, or wait to be.
    ranges_left: usize,
    done: u64,
}

/// Each table is known by its index in the plan.
pub struct ParallelSnapshot<T> {
    pool: ReaderPool,
    waiting_tables: VecDeque<(usize, PlannedTable<T>)>,
    /// These go before further tables, so no more tables are in progress than there are readers.
    waiting_ranges: VecDeque<(usize, String)>,
    in_progress: BTreeMap<usize, TableInProgress<T>>,
    /// The table of each reader that is busy.
    table_by_reader: BTreeMap<u32, usize>,
    boundary_rows: MarkedRows<BoundaryRow>,
    done: u64,
    estimated_rows: u64,
    has_sent_topics: bool,
}

impl<T: Serialize> ParallelSnapshot<T> {
    pub fn new(pool: ReaderPool, tables: impl IntoIterator<Item = PlannedTable<T>>) -> Self {
        let waiting_tables = VecDeque::from_iter(tables.into_iter().enumerate());
        Self {
            pool,
            estimated_rows: waiting_tables.iter().map(|(_, table)| table.estimated_rows).sum(),
            waiting_tables,
            waiting_ranges: VecDeque::new(),
            in_progress: BTreeMap::new(),
            table_by_reader: BTreeMap::new(),
            boundary_rows: MarkedRows::new(),
            done: 0,
            has_sent_topics: false,
        }
    }

    pub fn report(&self) {
        report_snapshot(self.done, self.estimated_rows);
    }

    pub fn has_rows_left(&self) -> bool {
        !self.in_progress.is_empty() || !self.waiting_tables.is_empty()
    }

    /// Adds one reader's records, unless the batch already has some.
    pub fn poll(&mut self, events: &mut Events, out: &mut SourceBatch) -> Result<()> {
        if !self.has_sent_topics {
            self.has_sent_topics = true;
            let suffixed = events.topics.get_mut().suffixed(&events.rules);
            self.pool.readers.tell_all(&encode(&SimpleCommand::UseTopics(suffixed))?)?;
        }
        self.start_idle_readers(out)?;
        for _ in 0..REPLIES_PER_POLL {
            if !out.is_empty() || !self.has_rows_left() {
                break;
            }
            let Some(Answer { reader, note, .. }) = self.pool.readers.take(out, MAX_WAIT)? else { break };
            self.handle_reply(reader, decode(&note)?, out)?;
            self.start_idle_readers(out)?;
            self.send_boundary_rows(events, out)?;
        }
        Ok(())
    }

    /// Adds the snapshot's last row. Call it when no rows are left to read.
    pub fn finish(mut self, events: &mut Events, out: &mut SourceBatch) -> Result<()> {
        self.pool.readers.tell_all(&encode(&SimpleCommand::Disconnect)?)?;
        self.boundary_rows.end();
        self.send_boundary_rows(events, out)
    }

    fn handle_reply(&mut self, reader: u32, reply: Reply, out: &SourceBatch) -> Result<()> {
        let index = self.table_by_reader[&reader];
        let table = self.in_progress.get_mut(&index).expect("the reader's range had not ended");
        table.ranges_left += reply.ranges.len();
        table.done += reply.rows;
        self.done += reply.rows;
        self.waiting_ranges.extend(reply.ranges.into_iter().map(|range| (index, range)));
        if let Some(row) = reply.first_row {
            self.boundary_rows.add_first(index, row);
        }
        if let Some(row) = reply.last_row {
            self.boundary_rows.add_last(index, row);
        }
        if reply.is_at_end {
            table.ranges_left -= 1;
            self.table_by_reader.remove(&reader);
        } else {
            self.pool.readers.ask(reader, &encode(&SimpleCommand::Continue)?, out)?;
        }
        if table.ranges_left > 0 {
            report_table(&table.planned.name, "running", table.done, table.planned.estimated_rows);
        } else {
            report_table(&table.planned.name, "complete", table.done, 0);
            self.in_progress.remove(&index);
            self.boundary_rows.end_table(index);
        }
        Ok(())
    }

    fn start_idle_readers(&mut self, out: &SourceBatch) -> Result<()> {
        for reader in self.pool.readers.numbers() {
            if !self.table_by_reader.contains_key(&reader)
                && let Some((index, rows)) = self.next_selection()
            {
                let command = Command::<(), _>::Begin(&self.in_progress[&index].planned.table, rows);
                self.pool.readers.ask(reader, &encode(&command)?, out)?;
                self.table_by_reader.insert(reader, index);
            }
        }
        Ok(())
    }

    fn next_selection(&mut self) -> Option<(usize, RowSelection)> {
        if let Some((index, range)) = self.waiting_ranges.pop_front() {
            return Some((index, RowSelection::Range(range)));
        }
        let (index, mut planned) = self.waiting_tables.pop_front()?;
        let rows = match planned.query.take() {
            Some(query) => RowSelection::Query(query),
            None => RowSelection::Start { max_ranges: self.pool.parallelism.max_ranges(&planned.name) },
        };
        report_table(&planned.name, "running", 0, planned.estimated_rows);
        self.in_progress.insert(index, TableInProgress { planned, ranges_left: 1, done: 0 });
        Some((index, rows))
    }

    fn send_boundary_rows(&mut self, events: &mut Events, out: &mut SourceBatch) -> Result<()> {
        events.read_clock();
        for (BoundaryRow { table, row, sources }, marker) in self.boundary_rows.ready.drain(..) {
            let table = Table::from_outline(&events.rules, table)?;
            events.send(out, &table, Change::Read(&row), &[&sources[marker as usize]])?;
        }
        Ok(())
    }
}
