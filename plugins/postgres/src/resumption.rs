//! Whether the server still has all that follows the offset.

use ferrule_plugin_lib::capture::NEW_SNAPSHOT;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::offset::{Lsn, Offset};
use crate::publication;
use crate::settings::ON_MISMATCH;
use crate::slot::{Gap, Slot};

/// The slot's position, if there is a slot. Afterwards, a stream can go on from the offset, or there is no offset.
pub fn usable_slot(capture: &mut Capture) -> Result<Option<Lsn>> {
    let (settings, stored) = (capture.settings.clone(), capture.offset);
    let server = capture.server()?;
    let (slot, name) = (Slot::find(server, &settings)?, &settings.slot);
    let confirmed = slot.as_ref().map(Slot::confirmed).transpose()?;
    if let Some(offset) = stored {
        let gap = match &slot {
            None => Some(Gap::Other("does not exist".into())),
            Some(_) if publication::find(server, &settings)?.is_none() => Some(Gap::Other(format!(
                "stands at {}, but the publication {} does not exist",
                confirmed.unwrap_or_default(),
                settings.publication
            ))),
            Some(slot) => slot.gap(server, &offset)?,
        };
        let at = if offset.resume.is_none() { offset.lsn() } else { offset.resume };
        let tell = |state: &str| format!("the offset is at {at} (lsn {}), and the slot {name} {state}", at.0);
        let (lost, other_remedy) = match gap {
            None => {
                capture.offset = confirmed.map(|confirmed| Offset { resume: offset.resume.max(confirmed), ..offset });
                return Ok(confirmed);
            }
            Some(Gap::Passed(resume)) if settings.trusts_slot => {
                runtime::count("log_gaps", 1);
                runtime::log(
                    Level::Warn,
                    tell(&format!(
                        "has moved on to {resume}. Any changes between them are lost, as {ON_MISMATCH} allows"
                    )),
                );
                capture.offset = Some(Offset { resume, sent: None, ..offset });
                return Ok(confirmed);
            }
            Some(Gap::Passed(lsn)) => (
                tell(&format!("has moved past it to {lsn} (lsn {})", lsn.0)),
                format!(". To go on from the slot, set {ON_MISMATCH}=trust_slot"),
            ),
            Some(Gap::Other(state)) => (tell(&state), String::new()),
        };
        if !settings.snapshot.mode.replaces_lost_log {
            return Err(Error::fatal(format!(
                "{lost}, so changes may be missing. Set snapshot.mode=when_needed, or {NEW_SNAPSHOT}{other_remedy}"
            )));
        }
        runtime::count("log_gaps", 1);
        runtime::log(
            Level::Warn,
            format!("{lost}, so a new snapshot is taken. Rows that were deleted in between get no event"),
        );
        (capture.offset, capture.durable) = (None, Lsn(0));
    }
    if slot.is_some_and(|slot| slot.is_lost) {
        return Ok(Slot::remove(&settings).map(|()| None)?);
    }
    Ok(confirmed)
}
