//! Checks that the offset belongs to this database, and to the history that its change tables hold.

use std::collections::BTreeMap;

use ferrule_lib_capture_odbc::{Decoder, Dialect, first_rows, quoted};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::capture::{Capture, FollowedTable};
use crate::catalogue::{Register, Registration};
use crate::dialect::{self, CHANGE_HEADER, Db2};
use crate::error::{StepError, StepResult};
use crate::offset::{LogPosition, Lsn, Offset};
use crate::state::ChangeFingerprint;

pub fn check_register(offset: &Offset, register: &Register) -> StepResult<()> {
    if offset.position.commit > register.end {
        let cause = format!("Capture has come only to {}, as after a restore of the database", register.end);
        return Err(StepError::changes_lost("any table", offset, &cause));
    }
    Ok(())
}

pub fn check_history(
    capture: &mut Capture,
    session: &mut Session,
    registrations: &BTreeMap<String, Registration>,
) -> StepResult<()> {
    let offset = capture.planned_offset();
    let last_changes = &mut capture.state.last_changes;
    let current = &capture.settings.database;
    let known = last_changes.database(current);
    if !known.eq_ignore_ascii_case(current) {
        let cause = format!(
            "the offset is of the database {known}, and not of {current}. If they are one, PATCH the offset as it is"
        );
        return Err(StepError::changes_lost("any table", &offset, &cause));
    }
    for (name, FollowedTable { decoder, start }) in &capture.followed {
        let registration = &registrations[name];
        // Pruning moves the start forward, and nothing moves it back.
        if registration.start < *start && !registration.start.is_none() {
            let cause = format!("Capture began with it at {start}, but the register has {}", registration.start);
            return Err(StepError::changes_lost(name, &offset, &cause));
        }
        let newest = newest_change(session, decoder, registration, offset.position)?;
        if !last_changes.confirm(name, newest, registration.last_commit) {
            let cause =
                "its change table has other changes up to the offset than those that were sent, as after a restore";
            return Err(StepError::changes_lost(name, &offset, cause));
        }
    }
    Ok(())
}

fn newest_change(
    session: &mut Session,
    decoder: &Decoder,
    registration: &Registration,
    up_to: LogPosition,
) -> Result<Option<ChangeFingerprint>> {
    let key = decoder.columns().filter(|(column, _)| column.is_in_key());
    let (columns, forms): (Vec<_>, Vec<_>) =
        key.map(|(column, kind)| Db2.select(column, &quoted(&column.name), kind)).unzip();
    let sql = dialect::newest_change(&dialect::select_changes(&registration.change_table.sql_name(), &columns));
    let bounds = [up_to.commit, up_to.commit, up_to.intent].map(Into::into);
    let (mut rows, _) = first_rows(session, &sql, &bounds, &[&CHANGE_HEADER, &forms[..]].concat(), 1)?;
    let Some(row) = rows.pop() else { return Ok(None) };
    let position = LogPosition { commit: Lsn::read(&row[0])?, intent: Lsn::read(&row[1])? };
    Ok(Some(ChangeFingerprint::new(decoder, position, row[2].text(), row[CHANGE_HEADER.len()..].iter())))
}
