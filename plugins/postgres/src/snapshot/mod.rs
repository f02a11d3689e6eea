//! Reads the tables as they are at one position in the WAL.
//!
//! That position is stored before any row is sent. If the snapshot is interrupted, the next one first streams from there
//! to its own position, so a row that was sent and then deleted is deleted downstream too.

pub mod chunks;
pub mod plan;
pub mod reader;
mod scan;
mod view;

use ferrule_lib_capture_driver::SnapshotStep;
use ferrule_lib_capture_relational::parallel::ReaderPool;
use ferrule_lib_capture_relational::{
    Change, Events, PlannedTable, Row, Scanned, SnapshotRows, SnapshotWriter, TableScanner,
};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::plan::{SnapshotKind, plan_snapshot};
use self::scan::Scan;
use self::view::View;
use crate::capture::Capture;
use crate::catalogue::TableInfo;
use crate::catalogue::routing::Routing;
use crate::offset::Offset;
use crate::server::slot::SlotKind;
use crate::stream::{MAX_WAIT, Stream, StreamStatus};

enum Stage {
    /// The changes since an earlier offset are being sent.
    CatchingUp(Box<Stream>),
    Starting,
    /// No row is sent until the worker has stored this offset.
    Storing(Offset),
    Sending,
}

pub struct Snapshot {
    kind: SnapshotKind,
    view: View,
    stage: Stage,
    captured: Vec<String>,
    /// The tables that an incremental snapshot is to read afterwards.
    chunked: Vec<String>,
    /// The tables that get a truncate before their rows.
    replaced: Vec<TableInfo>,
    rows: SnapshotRows<TableInfo, Scan>,
}

impl Snapshot {
    pub fn begin(capture: &mut Capture, kind: SnapshotKind, has_slot: bool) -> Result<Self> {
        let settings = capture.settings.clone();
        // Only a new slot gives a view at a known position, so a temporary one is made where ours exists.
        let mut view = View::open(&settings, if has_slot { SlotKind::Temporary } else { SlotKind::Permanent })?;
        let mut routing = Routing::read(&mut view.server, &settings)?;
        capture.followed_tables.restore_parents(&mut routing);
        capture.assign_topics(&routing)?;
        let captured = routing.names();
        if matches!(kind, SnapshotKind::Initial) {
            let parents = routing.captured_parents(&settings).map(|parent| parent.info.name());
            settings.snapshot.check_overrides(&Vec::from_iter(parents.chain(captured.iter().cloned())))?;
        }
        let mut plan = plan_snapshot(&mut view.server, &settings, &routing, &kind)?;
        let tables = || plan.tables.iter().map(|planned| &planned.table);
        let replaced = tables().filter(|table| kind.replaces(table)).cloned().collect();
        let locked = if settings.locks_all_tables { tables().cloned().collect() } else { Vec::new() };
        for table in &locked {
            view.lock(table)?;
        }
        let mut pool =
            if plan.tables.is_empty() { None } else { ReaderPool::connect(&settings.threads, &capture.events)? };
        if let Some(pool) = &mut pool {
            pool.enter(view.export(locked)?)?;
        }
        runtime::log(
            Level::Info,
            format!("taking a snapshot of {} tables at {}", plan.tables.len(), view.offset.resume),
        );
        let stage = match capture.offset {
            Some(earlier) if has_slot => {
                Stage::CatchingUp(Stream::open(capture, earlier, Some(view.offset.resume))?.into())
            }
            _ => Stage::Starting,
        };
        let rows = SnapshotRows::new(&mut plan, pool);
        Ok(Self { kind, view, stage, captured, chunked: plan.chunked, replaced, rows })
    }

    pub fn catch_up_stream(&mut self) -> Option<&mut Stream> {
        if let Stage::CatchingUp(stream) = &mut self.stage { Some(stream) } else { None }
    }

    pub fn durable(&mut self, offset: &Offset) {
        if matches!(&self.stage, Stage::Storing(awaited) if awaited == offset) {
            self.stage = Stage::Sending;
        }
    }

    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<SnapshotStep> {
        self.rows.report();
        match &mut self.stage {
            Stage::CatchingUp(stream) => {
                if stream.poll(capture, out, MAX_WAIT)? == StreamStatus::ReachedGoal {
                    self.stage = Stage::Starting;
                }
            }
            Stage::Starting if matches!(self.kind, SnapshotKind::Initial) => {
                let offset = Offset { is_in_snapshot: true, ..self.view.offset };
                capture.offset = Some(offset);
                self.stage = Stage::Storing(offset);
            }
            Stage::Starting => {
                self.send_truncates(capture, out)?;
                self.stage = Stage::Sending;
            }
            Stage::Storing(_) => runtime::wait(MAX_WAIT),
            Stage::Sending => return self.send_rows(capture, out),
        }
        Ok(SnapshotStep::Continue)
    }

    fn send_truncates(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<()> {
        capture.events.read_clock();
        for table in &self.replaced {
            let decoder = self.view.lock_and_define(capture, table)?;
            let source = self.view.source(capture, table, None);
            capture.events.send(out, &decoder.table, Change::Truncate, &[&source])?;
        }
        Ok(())
    }

    fn send_rows(&mut self, capture: &mut Capture, out: &mut SourceBatch) -> Result<SnapshotStep> {
        capture.events.read_clock();
        if !self.rows.send(&mut ViewScanner { capture, view: &mut self.view }, out)? {
            return Ok(SnapshotStep::Continue);
        }
        self.finish(capture);
        Ok(SnapshotStep::Complete)
    }

    fn finish(&mut self, capture: &mut Capture) {
        match &self.kind {
            SnapshotKind::Initial => {
                capture.events.queue.register_collections(std::mem::take(&mut self.captured), |_| true);
                capture.events.queue.require(std::mem::take(&mut self.chunked));
                capture.offset = Some(self.view.offset);
            }
            SnapshotKind::Signal(_) => capture.events.queue.end_blocking(),
            SnapshotKind::Backfill(backfills) => {
                for (oid, backfill) in backfills {
                    capture.followed_tables.end_backfill(*oid, *backfill);
                }
            }
        }
        runtime::log(Level::Info, "the snapshot is complete");
    }
}

struct ViewScanner<'a> {
    capture: &'a mut Capture,
    view: &'a mut View,
}

impl TableScanner for ViewScanner<'_> {
    type Table = TableInfo;
    type Scan = Scan;

    const MAX_WAIT: Duration = MAX_WAIT;

    fn events(&mut self) -> &mut Events {
        &mut self.capture.events
    }

    fn begin(&mut self, planned: &PlannedTable<TableInfo>, writer: &mut SnapshotWriter) -> Result<Scan> {
        let Self { capture, view } = self;
        let decoder = view.lock_and_define(capture, &planned.table)?;
        writer.begin_table(planned, |marker| view.source(capture, &planned.table, Some(marker)));
        view.scan(capture, decoder, planned.query.as_deref(), None)
    }

    #[inline]
    fn next<'a>(&mut self, scan: &'a mut Scan, row: &mut Row, wait: Duration) -> Result<Scanned<'a>> {
        scan.next(&mut self.view.server.client, self.capture, row, Some(wait))
    }
}
