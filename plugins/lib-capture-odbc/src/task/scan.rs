//! Reads whole tables for a snapshot, each by one query whose rows come in small fetches.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use ferrule_lib_capture_relational::{Change, Events, PlannedTable, Row, SnapshotPlan, SnapshotWriter};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use super::decoder::Decoder;
use crate::database::Values;
use crate::settings::PollingSettings;

const FETCH_ROWS: u32 = 1024;
const FETCH_BYTES: u32 = 1 << 20;

#[derive(Clone)]
pub struct CapturedTable {
    pub decoder: Rc<Decoder>,
    pub estimated_rows: u64,
}

pub struct Scan {
    plan: SnapshotPlan<Rc<Decoder>>,
    writer: SnapshotWriter,
    current: Option<Rc<Decoder>>,
    fetched: VecDeque<Values>,
    row: Row,
    /// The tables that have been read to their ends, but whose last row the writer may still hold.
    ending: Vec<String>,
    /// The tables whose rows have all been added to a batch. The caller may drain them.
    pub finished: Vec<String>,
    /// The tables whose rows follow a truncate.
    truncated: BTreeSet<String>,
    micros: i64,
    /// The connector's own fields of the `source` block, packed.
    source_end: Vec<u8>,
}

impl Scan {
    /// The tables that the snapshot's settings leave out are finished at once.
    pub fn new(settings: &PollingSettings, tables: &[&CapturedTable], micros: i64, source_end: Vec<u8>) -> Self {
        let candidates = tables.iter().map(|CapturedTable { decoder, estimated_rows }| {
            // There are no incremental snapshots here, so it does not matter whether a table has a key.
            let has_key = false;
            (decoder.clone(), decoder.name().to_owned(), *estimated_rows, has_key)
        });
        let plan = settings.snapshot.plan(&settings.rules, None, candidates);
        let planned = BTreeSet::from_iter(plan.tables.iter().map(|table| table.name.as_str()));
        let left_out = tables.iter().map(|table| table.decoder.name()).filter(|name| !planned.contains(name));
        Self {
            finished: left_out.map(String::from).collect(),
            writer: SnapshotWriter::new(&plan),
            plan,
            current: None,
            fetched: VecDeque::new(),
            row: Row::default(),
            ending: Vec::new(),
            truncated: BTreeSet::new(),
            micros,
            source_end,
        }
    }

    /// The tables that have yet to be begun.
    pub fn tables(&self) -> impl Iterator<Item = &Decoder> {
        self.plan.tables.iter().map(|planned| &*planned.table)
    }

    pub fn reads_all_rows_of(&self, table: &str) -> bool {
        self.plan.tables.iter().any(|planned| planned.name == table && planned.query.is_none())
    }

    /// Sends a truncate before the table's rows.
    pub fn truncate_first(&mut self, table: &str) {
        self.truncated.insert(table.into());
    }

    /// Adds rows until the batch is full. Returns true once the last row of the last table has been added.
    pub fn poll(&mut self, events: &mut Events, session: &mut Session, out: &mut SourceBatch) -> Result<bool> {
        events.read_clock();
        while !out.is_full() {
            let Some(decoder) = &self.current else {
                let Some(planned) = self.plan.tables.pop_front() else {
                    self.writer.finish(events, out)?;
                    self.finished.append(&mut self.ending);
                    return Ok(true);
                };
                self.begin_table(planned, events, session, out)?;
                continue;
            };
            if let Some(values) = self.fetched.pop_front() {
                decoder.decode(&values, &mut self.row)?;
                self.writer.add(events, out, &decoder.table, &mut self.row)?;
                self.finished.append(&mut self.ending);
                continue;
            }
            self.fetched = session.fetch(FETCH_ROWS, FETCH_BYTES)?.into();
            if self.fetched.is_empty() {
                self.ending.push(decoder.name().into());
                self.current = None;
            }
        }
        self.writer.report();
        Ok(false)
    }

    fn begin_table(
        &mut self,
        planned: PlannedTable<Rc<Decoder>>,
        events: &mut Events,
        session: &mut Session,
        out: &mut SourceBatch,
    ) -> Result<()> {
        let decoder = &planned.table;
        let (columns, forms) = decoder.select();
        let from = match &planned.query {
            Some(query) => format!("({}) chosen", query.trim_end_matches(';')),
            None => decoder.definition.own_rows(),
        };
        session.query(&format!("SELECT {} FROM {from}", columns.join(", ")), &[], &forms)?;
        let source = |marker| {
            let mut block = Vec::new();
            decoder.begin_source(events, &mut block, self.micros, marker);
            block.extend_from_slice(&self.source_end);
            block
        };
        self.writer.begin_table(&planned, |marker| source(Some(marker)));
        if self.truncated.contains(&planned.name) {
            let source = source(None);
            events.send(out, &decoder.table, Change::Truncate, &[&source])?;
        }
        self.current = Some(planned.table);
        Ok(())
    }
}
