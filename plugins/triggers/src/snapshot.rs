//! Reads tables in a transaction that sees one state of the database.
//!
//! The changes that this view sees are sent first, and no others. Its rows follow.

use std::collections::BTreeMap;

use ferrule_lib_capture_driver::SnapshotStep;
use ferrule_lib_capture_odbc::{CapturedTable, Scan};
use ferrule_sdk::model::msgpack::NIL;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::Inventory;
use crate::state::TableState;
use crate::stream::{Queue, QueueReader};

/// Chooses the tables that need a snapshot: those with no complete one under their working generation.
pub fn plan_scan(capture: &Capture, tables: &[CapturedTable], found: &Inventory, micros: i64) -> Result<Scan> {
    let settings = &capture.settings;
    let mut due = Vec::new();
    for table in tables {
        let name = table.decoder.name();
        match capture.state.get(name) {
            Some(TableState::Complete(generation)) if generation == found.working[name] => continue,
            Some(TableState::Complete(_)) => {
                runtime::count("tables_reinstalled", 1);
                let sends_rows = settings.snapshot.mode.sends_rows;
                let outcome =
                    if sends_rows { "it is read again" } else { "with this snapshot.mode it is not read again" };
                runtime::log(Level::Warn, format!("the columns or triggers of {name} have changed, so {outcome}"));
            }
            _ => {}
        }
        due.push(table);
    }
    // A snapshot's rows have no `txId` and no `lsn`.
    let mut scan = Scan::new(settings, &due, micros, vec![NIL, NIL]);
    if settings.rules.skips("t") {
        return Ok(scan);
    }
    for name in capture.state.tables_with_lost_rows() {
        if !scan.reads_all_rows_of(name) {
            return Err(Error::fatal(format!(
                "{name} may have lost rows that no trigger saw, since a partition was truncated or its triggers were off, and \
                 the snapshot settings do not let it be read whole. Set snapshot.mode=initial, with no override or list that \
                 leaves rows of it out. To go on with those rows downstream, set skipped.operations=t"
            )));
        }
        scan.truncate_first(name);
        runtime::log(Level::Warn, format!("{name} may have lost rows, so it is sent again after a truncate"));
    }
    Ok(scan)
}

/// Makes a new session into a view of the tables that the scan will read.
pub fn open_view(capture: &Capture, mut session: Session, scan: &Scan, queue: &Queue) -> Result<Session> {
    let tables = Vec::from_iter(scan.tables().map(|decoder| &decoder.definition));
    session.begin()?;
    for sql in capture.triggers.dialect.begin_view(&tables) {
        session.execute(&sql, &[])?;
    }
    if Queue::read(&capture.triggers, &mut session)?.last_page != queue.last_page {
        return Err(Error::retriable("another task is reading this queue"));
    }
    Ok(session)
}

/// Notes in the state which tables the scan has finished. `generations` has each table's working one.
pub fn note_finished(capture: &mut Capture, scan: &mut Scan, generations: &BTreeMap<String, i64>) {
    for name in scan.finished.drain(..) {
        capture.state.set(&name, TableState::Complete(generations[&name]));
    }
}

pub struct Snapshot {
    view: Session,
    scan: Scan,
    reader: QueueReader,
    generations: BTreeMap<String, i64>,
    /// Of the changes that the view sees, the id of the last that has been given a page. It is `None` once all have.
    paged_to: Option<i64>,
}

impl Snapshot {
    pub fn new(view: Session, scan: Scan, reader: QueueReader, generations: BTreeMap<String, i64>) -> Self {
        Self { view, scan, reader, generations, paged_to: Some(0) }
    }

    pub fn poll(
        &mut self,
        capture: &mut Capture,
        session: &mut Session,
        out: &mut SourceBatch,
    ) -> Result<SnapshotStep> {
        self.reader.purge(capture, session)?;
        let offset = *capture.planned_offset();
        if offset.page < self.reader.queue.last_page {
            self.reader.send_page(capture, session, out)?;
            if self.reader.needs_snapshot {
                return Ok(SnapshotStep::Replan);
            }
        } else if let Some(after) = self.paged_to {
            let ids = Queue::ids_without_page(&capture.triggers.names, &mut self.view, after)?;
            self.paged_to = ids.last().copied();
            self.reader.queue.add_page(&capture.triggers.names, session, &ids)?;
        } else if capture.durable.is_none_or(|durable| durable.snapshot != offset.snapshot) {
            // Until this attempt is stored, a later one would not know that rows were sent, and would omit their deletes.
            runtime::wait(capture.settings.poll_interval);
        } else {
            let polled = self.scan.poll(&mut capture.events, &mut self.view, out);
            note_finished(capture, &mut self.scan, &self.generations);
            let is_complete = polled?;
            if is_complete {
                capture.planned_offset().snapshot = None;
                return Ok(SnapshotStep::Complete);
            }
        }
        Ok(SnapshotStep::Continue)
    }
}
