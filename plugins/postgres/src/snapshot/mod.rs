//! Reads the tables as they stand at one place in the WAL.
//!
//! That place is stored before any row is sent. If the snapshot is cut short, the next one first sends what the slot has
//! from there to its own place, so a row that was sent and then deleted is deleted downstream too.

pub mod scan;
mod view;

use ferrule_plugin_lib::capture::{Plan, Request, Row, SnapshotWriter};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::scan::{Scan, Scanned};
use self::view::{View, retry_if_altered};
use crate::capture::{Capture, Origin};
use crate::catalogue::Listed;
use crate::decoder::Decoder;
use crate::offset::Offset;
use crate::stream::{IDLE, Pause, Stream};

const TABLES_PER_POLL: usize = 100;

enum Step {
    CatchingUp(Box<Stream>),
    Starting,
    /// The offset that must become durable.
    Storing(Offset),
    Sending,
}

pub struct Snapshot {
    view: View,
    step: Step,
    captured: Vec<String>,
    plan: Plan<Listed>,
    /// A signal has asked for it.
    is_blocking: bool,
    scan: Option<Scan>,
    writer: SnapshotWriter,
    row: Row,
}

impl Snapshot {
    pub fn begin(capture: &mut Capture, has_slot: bool, request: Option<Request>) -> Result<Self> {
        let settings = capture.settings.clone();
        let mut view = View::open(&settings, has_slot)?;
        let tables = view.server.captured(&settings)?;
        let captured = Vec::from_iter(tables.iter().map(Listed::name));
        let entry = |table: Listed| (table.clone(), table.name(), table.estimated_rows, !table.key.is_empty());
        let plan = settings.snapshot.plan(&settings.rules, request.as_ref(), tables.into_iter().map(entry));
        if settings.locks_all_tables {
            plan.tables.iter().try_for_each(|planned| view.lock(&planned.table))?;
        }
        runtime::log(Level::Info, format!("taking a snapshot of {} tables at {}", plan.tables.len(), view.at.resume));
        let step = match capture.offset.filter(|_| has_slot) {
            Some(earlier) => Step::CatchingUp(Stream::open(capture, earlier, Some(view.at.resume))?.into()),
            None => Step::Starting,
        };
        Ok(Self {
            writer: SnapshotWriter::new(&plan),
            view,
            step,
            captured,
            plan,
            is_blocking: request.is_some(),
            scan: None,
            row: Row::default(),
        })
    }

    pub fn stream(&mut self) -> Option<&mut Stream> {
        if let Step::CatchingUp(stream) = &mut self.step { Some(stream) } else { None }
    }

    pub fn durable(&mut self, offset: Offset) {
        if matches!(self.step, Step::Storing(awaited) if awaited == offset) {
            self.step = Step::Sending;
        }
    }

    /// It is at its goal when it is complete.
    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<Pause> {
        self.writer.report();
        match &mut self.step {
            Step::CatchingUp(stream) => {
                if stream.poll(capture, out, IDLE)? == Pause::AtGoal {
                    self.step = Step::Starting;
                }
            }
            Step::Starting if self.is_blocking => self.step = Step::Sending,
            Step::Starting => {
                self.step = Step::Storing(*capture.offset.insert(Offset { is_in_snapshot: true, ..self.view.at }))
            }
            Step::Storing(_) => runtime::wait(IDLE),
            Step::Sending => return self.send(capture, out),
        }
        Ok(Pause::Yield)
    }

    fn send(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<Pause> {
        capture.events.read_clock();
        while !out.is_full() {
            if let Some(scan) = &mut self.scan {
                let wait = if out.is_empty() { IDLE } else { Duration::ZERO };
                match scan.next(&mut self.view.server.client, capture, &mut self.row, Some(wait))? {
                    Scanned::Row => self.writer.add(&mut capture.events, out, &scan.decoder.table, &mut self.row)?,
                    Scanned::End => self.scan = None,
                    Scanned::Nothing => break,
                }
            } else if let Some(planned) = self.plan.tables.pop_front() {
                self.view.lock(&planned.table)?;
                let decoder = Decoder::new(capture, self.view.server.define(&capture.settings, &planned.table)?)?;
                let (Offset { resume, xid, micros, .. }, client) = (self.view.at, &mut self.view.server.client);
                let origin = |marker| Origin { micros, marker: Some(marker), xid, lsn: resume, ..Origin::default() };
                self.writer.begin_table(&planned, |marker| capture.source(Some(&planned.table), origin(marker)));
                self.scan = Some(match (&planned.query, decoder.select()) {
                    (Some(own), _) => Scan::begin(client, decoder, own, true)?,
                    (None, all) => Scan::begin(client, decoder, &all, false).map_err(retry_if_altered)?,
                });
                // Many empty tables must not make one long call.
                if self.plan.tables.len().is_multiple_of(TABLES_PER_POLL) {
                    break;
                }
            } else {
                self.writer.finish(&mut capture.events, out)?;
                if self.is_blocking {
                    capture.events.queue.end_blocking();
                } else {
                    capture.events.queue.register(std::mem::take(&mut self.captured), |_| true);
                    capture.events.queue.require(std::mem::take(&mut self.plan.chunked));
                    capture.offset = Some(self.view.at);
                }
                runtime::log(Level::Info, "the snapshot is complete");
                return Ok(Pause::AtGoal);
            }
        }
        Ok(Pause::Yield)
    }
}
