//! Reads the tables with no locks. The stream then starts from before the first row was read, and brings them up to date.

use ferrule_lib_capture_driver::SnapshotStep;
use ferrule_lib_capture_odbc::Scan;
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::offset::Offset;

pub struct Snapshot(Scan);

impl Snapshot {
    /// Reads all captured tables if the offset says so, and otherwise the new ones. `None` if no snapshot is due.
    pub fn begin(capture: &Capture) -> Option<Self> {
        let offset = capture.planned_offset();
        let due = capture.captured.iter().filter(|(name, _)| offset.is_in_snapshot || capture.unread.contains(*name));
        let due = Vec::from_iter(due.map(|(_, table)| table));
        if !offset.is_in_snapshot && due.is_empty() {
            return None;
        }
        let mut source_end = Vec::new();
        put(&mut source_end, Item::Null);
        put(&mut source_end, Item::String(&offset.position.commit.to_string()));
        Some(Self(Scan::new(&capture.settings, &due, runtime::now_ms() * 1000, source_end)))
    }

    pub fn poll(
        &mut self,
        capture: &mut Capture,
        session: &mut Session,
        durable: Option<Offset>,
        out: &mut SourceBatch,
    ) -> Result<SnapshotStep> {
        // No row is sent until the snapshot's start is stored. If that were lost, so would be the deletes of those rows.
        if durable != capture.offset {
            runtime::wait(capture.settings.poll_interval);
            return Ok(SnapshotStep::Continue);
        }
        if !self.0.poll(&mut capture.events, session, out)? {
            return Ok(SnapshotStep::Continue);
        }
        capture.offset = Some(Offset { is_in_snapshot: false, ..capture.planned_offset() });
        capture.unread.clear();
        capture.update_state();
        Ok(SnapshotStep::Complete)
    }
}
