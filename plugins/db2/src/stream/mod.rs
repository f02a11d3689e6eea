//! Polls the register, and sends the commits that it shows, one range of them at a time.

mod change_reader;
mod range;

use ferrule_lib_capture_driver::StreamStep;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use self::range::CommitRange;
use crate::capture::Capture;
use crate::catalogue::{Pruning, Register};
use crate::error::{StepError, StepResult};
use crate::offset::{LogPosition, Lsn, Offset};

#[derive(Default)]
pub struct Stream {
    /// The range that is partly sent.
    range: Option<CommitRange>,
    /// Where the last complete range ended.
    read_to: Lsn,
}

impl Stream {
    /// Reads the catalogue again when that is due, but only between two ranges.
    pub fn check_catalogue(&self, capture: &mut Capture, session: &mut Session) -> StepResult<()> {
        if self.range.is_some() || runtime::monotonic() < capture.check_at {
            return Ok(());
        }
        capture.read_catalogue(session)?;
        let has_new_table = capture.followed.keys().any(|name| !capture.state.last_changes.knows(name));
        if has_new_table { Err(StepError::CatalogueChanged) } else { Ok(()) }
    }

    pub fn poll(
        &mut self,
        capture: &mut Capture,
        session: &mut Session,
        out: &mut SourceBatch,
    ) -> StepResult<StreamStep> {
        let idle = StreamStep::Idle { pause: capture.settings.poll_interval };
        if self.range.is_none() {
            self.range = self.next_range(capture, session)?;
        }
        let Some(range) = &mut self.range else { return Ok(idle) };
        if range.needs_rows() {
            range.fetch_rows(capture, session)?;
        }
        // This comes after the rows are read, so that it also covers what was pruned meanwhile.
        let register = check_nothing_is_lost(capture, session)?;
        let time = capture.planned_offset().time;
        let lag_ms = time.map_or(0, |time| register.now.duration_since(time).as_millis().max(0) as u64);
        let sent = range.send(capture, session, out);
        // Even after an error, the next checkpoint must store the last changes that belong to its offset.
        range.note_last_changes(&mut capture.state.last_changes);
        let is_complete = sent?;
        if is_complete {
            self.read_to = range.end;
            self.range = None;
        }
        Ok(if is_complete && out.is_empty() { idle } else { StreamStep::Continue { lag_ms } })
    }

    /// `None` if Capture has not come further.
    fn next_range(&self, capture: &Capture, session: &mut Session) -> StepResult<Option<CommitRange>> {
        let register = Register::read(&capture.replication, session)?;
        // Otherwise the offset would pass the first changes of a table that has just been registered.
        if !register.active().eq(&capture.active) {
            return Err(StepError::CatalogueChanged);
        }
        if register.end <= self.read_to || register.end < capture.planned_offset().position.commit {
            return Ok(None);
        }
        CommitRange::open(capture, session, &register).map(Some)
    }
}

/// Returns the register that it has read.
fn check_nothing_is_lost(capture: &Capture, session: &mut Session) -> StepResult<Register> {
    let offset = capture.planned_offset();
    let register = Register::read(&capture.replication, session)?;
    let pruning = Pruning::read(&capture.replication, session)?;
    for (name, table) in &capture.followed {
        let registration = register.tables.get(name).ok_or(StepError::CatalogueChanged)?;
        let table_offset = Offset { position: offset.position.max(LogPosition::after(table.start)), ..offset };
        if registration.start > table_offset.position.commit && !capture.replication.ignores_start {
            let cause = format!("Capture has begun anew with it at {}", registration.start);
            return Err(StepError::changes_lost(name, &offset, &cause));
        }
        if let Some(cause) = pruning.loss(session, &register, name, &table_offset)? {
            return Err(StepError::changes_lost(name, &offset, &cause));
        }
    }
    Ok(register)
}
