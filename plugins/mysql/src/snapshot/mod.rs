//! Reads the tables as they are at one position in the binlog.
//!
//! That position is stored before any row is sent. If the snapshot is interrupted, the next one first streams from there
//! to its own position, so a row that was sent and then deleted is deleted downstream too.

pub mod chunks;
mod plan;
pub mod reader;
mod scan;
mod view;

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_capture_driver::{SnapshotRequest, SnapshotStep};
use ferrule_lib_capture_relational::parallel::ReaderPool;
use ferrule_lib_capture_relational::{
    Events, Marker, PlannedTable, Row, Scanned, SnapshotRows, SnapshotWriter, TableScanner,
};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::plan::{DefinedTable, plan_snapshot};
use self::scan::{Scan, ScanQuery};
use self::view::View;
use crate::capture::Capture;
use crate::capture::schema_change::SchemaChange;
use crate::capture::source_block::SourceInfo;
use crate::offset::Offset;
use crate::server::Server;
use crate::stream::{MAX_WAIT, Stream, StreamStatus};

enum Stage {
    /// The changes since an earlier offset are being sent.
    CatchingUp(Box<Stream>),
    Starting,
    /// No row is sent until the worker has stored this offset.
    Storing(Json),
    Sending,
}

pub struct Snapshot {
    /// A signal has asked for it, so it leaves the offset and the history as they are.
    is_blocking: bool,
    view: View,
    stage: Stage,
    /// These are sent before any row.
    schema_changes: VecDeque<SchemaChange>,
    /// The tables that an incremental snapshot is to read afterwards.
    chunked: Vec<String>,
    rows: SnapshotRows<DefinedTable, Scan>,
}

impl Snapshot {
    /// `request` is the signal's, if one has asked for the snapshot.
    pub fn begin(capture: &mut Capture, server: Server, request: Option<SnapshotRequest>) -> Result<Self> {
        let settings = capture.settings.clone();
        let is_blocking = request.is_some();
        let has_rows = settings.snapshot.mode.sends_rows || is_blocking;
        let mut pool = if has_rows { ReaderPool::connect(&settings.threads, &capture.events)? } else { None };
        let mut view = View::open(server, &settings, pool.as_mut())?;
        let mut plan = plan_snapshot(capture, &mut view.catalogue, request.as_ref())?;
        runtime::log(
            Level::Info,
            format!("taking a snapshot of {} tables at {}", plan.tables.len(), view.offset.coordinates),
        );
        let mut schema_changes = VecDeque::new();
        if settings.sends_schema_changes && settings.snapshot.mode.sends_definitions && !is_blocking {
            schema_changes = SchemaChange::for_snapshot(&settings, &view.server, &view.catalogue).into();
        }
        let stage = match capture.offset.clone() {
            Some(earlier) => Stage::CatchingUp(Stream::open(capture, &earlier, Some(view.offset.clone()))?.into()),
            None => Stage::Starting,
        };
        let rows = SnapshotRows::new(&mut plan, pool);
        Ok(Self { is_blocking, view, stage, schema_changes, chunked: plan.chunked, rows })
    }

    pub fn durable(&mut self, offset: &Json) {
        if matches!(&self.stage, Stage::Storing(awaited) if Offset::parse(awaited) == Offset::parse(offset)) {
            self.stage = Stage::Sending;
        }
    }

    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<SnapshotStep> {
        self.rows.report();
        match &mut self.stage {
            Stage::CatchingUp(stream) => match stream.poll(capture, out, MAX_WAIT)? {
                StreamStatus::Continue => {}
                StreamStatus::ReachedGoal => self.stage = Stage::Starting,
                StreamStatus::Reopen => return Ok(SnapshotStep::Replan),
            },
            Stage::Starting if self.is_blocking => self.stage = Stage::Sending,
            Stage::Starting => {
                capture.history.clear();
                capture.recovered.clear();
                self.view.catalogue.add_missing_to(&mut capture.history);
                capture.has_history = true;
                capture.events.forget_transaction();
                let offset = Offset { is_in_snapshot: true, ..self.view.offset.clone() };
                self.stage = Stage::Storing(offset.to_json());
                capture.offset = Some(offset);
            }
            Stage::Storing(_) => runtime::wait(MAX_WAIT),
            Stage::Sending => return self.send_rows(capture, out),
        }
        Ok(SnapshotStep::Continue)
    }

    fn send_rows(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<SnapshotStep> {
        capture.events.read_clock();
        while !out.is_full()
            && let Some(change) = self.schema_changes.pop_front()
        {
            change.send(capture, out, &SourceInfo::of_snapshot(&self.view.offset, Marker::Within))?;
        }
        if !self.rows.send(&mut ViewScanner { capture, view: &mut self.view }, out)? {
            return Ok(SnapshotStep::Continue);
        }
        self.finish(capture);
        Ok(SnapshotStep::Complete)
    }

    fn finish(&mut self, capture: &mut Capture) {
        if self.is_blocking {
            capture.events.queue.end_blocking();
        } else {
            let tables = self.view.catalogue.tables.keys().filter(|id| capture.settings.captures(id));
            capture.events.queue.register_collections(tables.map(ToString::to_string).collect(), |_| true);
            capture.events.queue.require(std::mem::take(&mut self.chunked));
            capture.offset = Some(self.view.offset.clone());
        }
        runtime::log(Level::Info, "the snapshot is complete");
    }
}

struct ViewScanner<'a> {
    capture: &'a mut Capture,
    view: &'a mut View,
}

impl TableScanner for ViewScanner<'_> {
    type Table = DefinedTable;
    type Scan = Scan;

    const MAX_WAIT: Duration = MAX_WAIT;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn begin(&mut self, planned: &PlannedTable<DefinedTable>, writer: &mut SnapshotWriter) -> Result<Scan> {
        let Self { capture, view } = self;
        let (id, definition) = &planned.table;
        let table = Rc::new(capture.table(id, definition)?);
        writer.begin_table(planned, |marker| {
            SourceInfo::of_snapshot(&view.offset, marker).encode(&capture.events, &id.database, Some(&id.table))
        });
        let query = planned.query.as_deref().map_or(ScanQuery::All, ScanQuery::Override);
        Scan::begin(capture, &mut view.server, query, id, definition.clone(), table)
    }

    #[inline]
    fn next<'a>(&mut self, scan: &'a mut Scan, row: &mut Row, wait: Duration) -> Result<Scanned<'a>> {
        scan.next(&mut self.view.server, &self.capture.settings.type_mapping, row, Some(wait))
    }
}
