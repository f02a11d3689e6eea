//! What Capture may have pruned from the change tables. Pruning leaves no trace, and takes the oldest rows first.

use std::collections::BTreeMap;

use ferrule_lib_capture_odbc::all_rows;
use ferrule_sdk::odbc::Form::{Bytes, Integer, Text};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use jiff::SignedDuration;

use super::register::Register;
use crate::dialect;
use crate::offset::{Lsn, Offset};
use crate::settings::ReplicationSettings;

/// Capture's own default.
const DEFAULT_RETENTION_MINUTES: i64 = 10_080;

pub struct Pruning {
    retention: SignedDuration,
    /// For each table, how far the slowest of its registered consumers has come.
    consumed: BTreeMap<String, Lsn>,
}

impl Pruning {
    pub fn read(settings: &ReplicationSettings, session: &mut Session) -> Result<Self> {
        let schema = &settings.control_schema;
        let minutes = all_rows(session, &dialect::retention_minutes(schema), &[], &[Integer])?;
        let minutes = minutes.first().and_then(|row| row[0].integer()).unwrap_or(DEFAULT_RETENTION_MINUTES);
        let mut consumed = BTreeMap::<_, Lsn>::new();
        for row in all_rows(session, &dialect::consumers(schema), &[], &[Text, Text, Bytes])? {
            let slowest = consumed.entry(format!("{}.{}", row[0].text(), row[1].text())).or_insert(Lsn::LAST);
            *slowest = Lsn::read(&row[2])?.min(*slowest);
        }
        Ok(Self { retention: SignedDuration::from_mins(minutes.clamp(0, i32::MAX.into())), consumed })
    }

    /// Why changes to the table after the offset may have been pruned, or `None` if they are all there.
    pub fn loss(
        &self,
        session: &mut Session,
        register: &Register,
        table: &str,
        offset: &Offset,
    ) -> Result<Option<String>> {
        let registration = &register.tables[table];
        let commit = offset.position.commit;
        if registration.last_commit <= commit {
            return Ok(None);
        }
        let is_old = offset.time.is_some_and(|time| register.now.duration_since(time) > self.retention);
        let cause = match self.consumed.get(table) {
            Some(consumed) if *consumed > commit => format!("IBMSNAP_PRUNE_SET lets Capture prune it up to {consumed}"),
            _ if is_old => "the offset is older than Capture's RETENTION_LIMIT".into(),
            _ => return Ok(None),
        };
        // If a row from before the offset is left, so are all later ones.
        let oldest = all_rows(session, &dialect::oldest_commit(&registration.change_table.sql_name()), &[], &[Bytes])?;
        let oldest = oldest.first().map(|row| Lsn::read(&row[0])).transpose()?;
        Ok(oldest.is_none_or(|oldest| oldest > commit).then_some(cause))
    }
}
