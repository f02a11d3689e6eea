//! Notices a partition that is dropped or detached, which removes its rows from the table and fires no trigger.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_capture_odbc::for_each_row;
use ferrule_sdk::odbc::Form::{Integer, Text};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::capture::Capture;
use crate::catalogue::Inventory;
use crate::settings::{ON_UNLOGGED, TriggerSettings};
use crate::state::TableState;

/// A partitioned table's id, and those of its partitions.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitions {
    table: i64,
    partitions: BTreeSet<i64>,
}

impl Partitions {
    /// Reads those of every partitioned table, by the table's name.
    pub fn read(settings: &TriggerSettings, session: &mut Session) -> Result<BTreeMap<String, Self>> {
        let mut tables = BTreeMap::<String, Self>::new();
        let Some(query) = settings.dialect.sql().partitions_query else { return Ok(tables) };
        for_each_row(session, query, &[], &[Text, Text, Integer, Integer], |row| {
            let found = tables.entry(format!("{}.{}", row[0].text(), row[1].text())).or_default();
            found.table = row[2].integer().unwrap_or(0);
            found.partitions.extend(row[3].integer());
            Ok(())
        })?;
        Ok(tables)
    }

    /// A table that was created again has other ids throughout, and is sent again anyway.
    fn lacks_any_of(&self, earlier: &Self) -> bool {
        self.table == earlier.table && !earlier.partitions.is_subset(&self.partitions)
    }
}

/// Fails if a table whose rows were sent has lost a partition, and otherwise remembers the current ones.
pub fn check_partitions(capture: &mut Capture, found: &Inventory) -> Result<()> {
    let wants_deletes = capture.triggers.stops_at_unlogged && !capture.events.skips("d");
    for (name, current) in &found.partitions {
        let has_sent_rows = capture.state.get(name).is_some_and(|state| state != TableState::LostRows);
        let has_lost_one = capture.state.partitions(name).is_some_and(|earlier| current.lacks_any_of(earlier));
        if wants_deletes && has_sent_rows && has_lost_one {
            return Err(Error::fatal(format!(
                "a partition of {name} was dropped or detached, and no trigger fires for its rows. Delete them \
                 downstream, or keep them there, and set {ON_UNLOGGED}=skip"
            )));
        }
    }
    capture.state.set_partitions(&found.partitions);
    Ok(())
}
