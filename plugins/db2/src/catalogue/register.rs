//! Capture's register: which tables it captures, and how far it has come.

use std::collections::BTreeMap;

use ferrule_lib_capture_odbc::{TableDefinition, all_rows, date_time};
use ferrule_sdk::odbc::Form::{Bytes, Text};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use jiff::civil::DateTime;

use crate::dialect;
use crate::offset::Lsn;
use crate::settings::{CONTROL_SCHEMA, ReplicationSettings};

pub struct Registration {
    /// It has no columns until they are described.
    pub change_table: TableDefinition,
    /// Where Capture last began with the table.
    pub start: Lsn,
    /// The last commit that changed the table.
    pub last_commit: Lsn,
    /// Capture writes an update as a delete and an insert.
    pub splits_updates: bool,
    /// What starts the names of the columns that hold an update's old values.
    pub before_prefix: String,
    /// `A` is active, `I` is inactive, and `S` is stopped after an error.
    pub state: String,
}

#[derive(Default)]
pub struct Register {
    /// The registrations, by the name of their table.
    pub tables: BTreeMap<String, Registration>,
    /// Every commit up to this one is in the change tables.
    pub end: Lsn,
    /// The time of that commit.
    pub end_time: Option<DateTime>,
    /// The server's clock.
    pub now: DateTime,
}

impl Register {
    /// The rows are not read at one instant. Only a later reading is sure to show each table's changes up to `end`.
    pub fn read(settings: &ReplicationSettings, session: &mut Session) -> Result<Self> {
        let schema = &settings.control_schema;
        let forms = [Text, Text, Text, Text, Bytes, Bytes, Bytes, Text, Text, Text, Text, Text];
        let rows = all_rows(session, &dialect::register(schema), &[], &forms).map_err(|error| Error {
            message: format!("cannot read the register of {CONTROL_SCHEMA}={schema}: {error}"),
            ..error
        })?;
        let mut register = Self::default();
        for row in rows {
            let [schema, table, change_schema, change_table] = [0, 1, 2, 3].map(|at| row[at].text());
            let start = Lsn::read(&row[4])?;
            let last_commit = Lsn::read(&row[5])?;
            let synchpoint = Lsn::read(&row[6])?;
            register.end = register.end.max(last_commit).max(synchpoint);
            register.now = date_time(row[11].text()).unwrap_or_default();
            if !change_table.is_empty() {
                let registration = Registration {
                    change_table: TableDefinition::named(change_schema, change_table),
                    start,
                    last_commit,
                    splits_updates: row[8].text() == "Y",
                    before_prefix: row[9].text().into(),
                    state: row[10].text().into(),
                };
                register.tables.insert(format!("{schema}.{table}"), registration);
            } else if schema.is_empty() {
                // This is the global row, which is about Capture as a whole.
                register.end_time = register.end_time.or(date_time(row[7].text()));
            }
        }
        Ok(register)
    }

    /// The names of the tables that Capture follows.
    pub fn active(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().filter(|(_, registration)| registration.state == "A").map(|(name, _)| name)
    }
}
