//! Checks that the server has every change that was sent, and still has all that follow the offset.

use ferrule_lib_capture_driver::NEW_SNAPSHOT;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::publication::Publication;
use crate::offset::{LastEvent, Lsn, Offset};
use crate::server::Server;
use crate::server::slot::Slot;
use crate::server::timeline::{Ancestry, TimelineHistory};
use crate::settings::{ON_MISMATCH, Settings};

/// A gap is the reason why a stream cannot go on from an offset.
struct Gap {
    /// The text completes the sentence "the offset is at ..., and".
    cause: String,
    /// A stream could go on from the slot's own position.
    has_usable_slot: bool,
}

/// Returns the offset as a position on the server's current timeline, or the reason why it has none there.
fn on_current_timeline(
    history: &TimelineHistory,
    mut offset: Offset,
    may_predate_fork: bool,
) -> Result<Offset, String> {
    let current = history.current;
    let Some(stored) = offset.timeline.replace(current) else {
        if may_predate_fork && offset.resume > current.start {
            return Err(format!(
                "it names no timeline. The server's timeline {} forked at {}, and the slot has not been used since",
                current.id, current.start
            ));
        }
        return Ok(offset);
    };
    match history.ancestry(stored) {
        Ancestry::Same => Ok(offset),
        // The WAL between the last event and the offset had nothing to capture, so it may be lost.
        Ancestry::Forked(fork) if offset.has_sent_nothing_from(fork) => {
            Ok(Offset { resume: offset.resume.min(fork), ..offset })
        }
        Ancestry::Forked(fork) => Err(format!(
            "the server left its timeline {} at {fork}, so it lacks changes that were sent. It was promoted or \
             restored, and is now on timeline {}",
            stored.id, current.id
        )),
        Ancestry::OtherBranch => Err(format!(
            "its timeline {} is not in the history of the server, which is on a timeline {} that began at {}",
            stored.id, current.id, current.start
        )),
        Ancestry::OtherSystem => Err(format!(
            "it is from another server: its system identifier is {}, and this server's is {}",
            stored.system, current.system
        )),
    }
}

enum Resumption {
    From(Offset),
    Gap(Gap),
}

fn check_offset(
    capture: &mut Capture,
    history: &TimelineHistory,
    slot: Option<&Slot>,
    stored: Offset,
) -> Result<Resumption> {
    let settings = capture.settings.clone();
    let name = &settings.slot;
    let confirmed = capture.confirmed;
    let has_publication = Publication::find(capture.server()?, &settings)?.is_some();
    let has_usable_slot = has_publication && slot.is_some_and(|slot| !slot.is_lost);
    let gap = |cause: String| Ok(Resumption::Gap(Gap { cause, has_usable_slot }));
    // An offset that names no timeline is trusted if the slot has been confirmed on this one.
    let fork = history.current.start;
    let may_predate_fork =
        has_usable_slot && confirmed <= fork && settings.confirms_lsn && !capture.is_offset_from_operator;
    let offset = match on_current_timeline(history, stored, may_predate_fork) {
        Ok(offset) => offset,
        Err(cause) => return gap(cause),
    };
    let Some(slot) = slot else { return gap(format!("the slot {name} does not exist")) };
    let slot_state = format!("the slot {name} stands at {confirmed}");
    let server = capture.server()?;
    let end = server.end_of_log()?;
    if !has_publication {
        gap(format!("{slot_state}, but the publication {} does not exist", settings.publication))
    } else if slot.is_lost {
        gap(format!("{slot_state}, but the server has removed its WAL"))
    } else if slot.has_passed(&offset)? {
        gap(format!("the slot {name} has moved past it to {confirmed} (lsn {})", confirmed.0))
    } else if offset.resume > end && server.is_standby {
        Err(Error::retriable(format!("the server is a standby at {end}, and has yet to reach {}", offset.resume)))
    } else if offset.resume > end {
        gap(format!("{slot_state} on a server whose WAL ends at {end}"))
    } else if capture.diverged_from == Some(confirmed) {
        gap(format!(
            "{slot_state}, but the WAL from there is not what was read before, as after a restore from a backup"
        ))
    } else {
        let resume = offset.resume.max(confirmed);
        let last_event = offset.last_event.or(offset.sent.is_none().then_some(LastEvent::Start(resume)));
        Ok(Resumption::From(Offset { resume, last_event, ..offset }))
    }
}

/// Returns the offset to go on from, or `None` for a new snapshot. It fails if the config allows neither.
fn skip_gap(settings: &Settings, stored: Offset, gap: Gap, at_slot: Offset) -> Result<Option<Offset>> {
    let at = if stored.resume.is_none() { stored.lsn() } else { stored.resume };
    let problem = format!("the offset is at {at} (lsn {}), and {}", at.0, gap.cause);
    let (offset, outcome) = if gap.has_usable_slot && settings.trusts_slot {
        let offset = Offset { is_in_snapshot: stored.is_in_snapshot, ..at_slot };
        (Some(offset), format!("The stream goes on from the slot, as {ON_MISMATCH} allows"))
    } else if settings.snapshot.mode.replaces_lost_log {
        (None, "A new snapshot is taken, in which a row that no longer exists gets no event".into())
    } else {
        let mut message =
            format!("{problem}. Changes would be missed. Set snapshot.mode=when_needed, or {NEW_SNAPSHOT}");
        if gap.has_usable_slot {
            message += &format!(". To go on from the slot, set {ON_MISMATCH}=trust_slot");
        }
        return Err(Error::fatal(message));
    };
    runtime::count("log_gaps", 1);
    runtime::log(Level::Warn, format!("{problem}. {outcome}"));
    Ok(offset)
}

/// Leaves the task with an offset from which a stream can go on, or with none. Returns the offset at the slot's own
/// position, if there is a usable slot.
pub fn check_slot(capture: &mut Capture) -> Result<Option<Offset>> {
    let settings = capture.settings.clone();
    let mut replica = Server::connect_as_replica(&settings)?;
    let history = TimelineHistory::read(&mut replica)?;
    let slot = Slot::find(&mut replica, &settings)?;
    capture.confirmed = slot.as_ref().map(Slot::confirmed).transpose()?.unwrap_or_default();
    let at_slot = Offset::at(capture.confirmed, Some(history.current));
    if let Some(slot) = &slot {
        slot.check_available(&settings, &replica, capture.offset)?;
    }
    if let Some(stored) = capture.offset {
        capture.offset = match check_offset(capture, &history, slot.as_ref(), stored)? {
            Resumption::From(offset) => Some(offset),
            Resumption::Gap(gap) => skip_gap(&settings, stored, gap, at_slot)?,
        };
        capture.durable = capture.durable.min(capture.offset.map_or(Lsn(0), |offset| offset.resume));
        capture.diverged_from = None;
    }
    let Some(slot) = slot else { return Ok(None) };
    if slot.is_lost {
        Slot::remove(&settings)?;
        return Ok(None);
    }
    slot.enable_failover(&mut replica, &settings)?;
    Ok(Some(at_slot))
}
