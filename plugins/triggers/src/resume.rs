//! Checks that the offset and its state still fit the queue and the triggers.

use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::Inventory;
use crate::offset::Offset;
use crate::state::TableState;
use crate::stream::Queue;

/// Returns the offset to go on from. If changes may be lost, that is a new start or an error, as the snapshot mode says.
pub fn usable_offset(capture: &mut Capture, queue: &Queue) -> Result<Offset> {
    let start = Offset { installation: queue.installation, page: queue.purged_page, ..Offset::default() };
    let Some(offset) = capture.offset else { return Ok(start) };
    let Some(cause) = gap(&offset, queue) else { return Ok(offset) };
    if !capture.settings.snapshot.mode.replaces_lost_log {
        return Err(Error::fatal(format!(
            "changes may be lost: {cause}. To lose nothing, {NEW_SNAPSHOT}, or set snapshot.mode=when_needed"
        )));
    }
    runtime::count("log_gaps", 1);
    runtime::log(
        Level::Warn,
        format!("taking a new snapshot, in which rows that were deleted meanwhile do not show: {cause}"),
    );
    capture.rereads_all = true;
    capture.durable = None;
    Ok(start)
}

/// Why the queue does not go on from the offset.
fn gap(offset: &Offset, queue: &Queue) -> Option<String> {
    if offset.installation != queue.installation {
        Some("the triggers have been removed and installed again".into())
    } else if offset.page < queue.purged_page {
        Some(format!("the offset is at page {}, and pages up to {} are purged", offset.page, queue.purged_page))
    } else if offset.last_page() > queue.last_page {
        let page = offset.last_page();
        Some(format!("the offset is at page {page}, and the queue only at {}, as after a restore", queue.last_page))
    } else {
        None
    }
}

/// Brings the tables' states into line with the triggers. An offset that an operator has set stands for complete
/// snapshots of all tables, unless it is itself in a snapshot.
pub fn update_state(capture: &mut Capture, offset: &Offset, found: &Inventory) {
    let state = &mut capture.state;
    let is_from_operator = !state.is_known;
    let rereads_all = capture.rereads_all || (is_from_operator && offset.snapshot.is_some());
    for (name, generation) in &found.working {
        let may_have_sent_rows = capture.offset.is_some() || state.get(name).is_some();
        if rereads_all && may_have_sent_rows {
            state.set(name, TableState::Incomplete);
        } else if is_from_operator {
            state.set(name, TableState::Complete(*generation));
        }
    }
    state.retain(|name| found.working.contains_key(name));
    state.is_known = true;
    capture.rereads_all = false;
}
