//! Recovers the table definitions that the schema history lacks.
//!
//! A table's current definition is valid at the offset too, if the binlog between the two has no DDL for it.

use std::collections::BTreeMap;

use ferrule_lib_capture_driver::{NEW_SNAPSHOT, SnapshotStep};
use ferrule_sdk::model::plugin::Progress;
use ferrule_sdk::prelude::*;

use crate::binlog::{BinlogReader, Event};
use crate::capture::Capture;
use crate::catalogue::Catalogue;
use crate::columns::definition::TableId;
use crate::ddl::{Action, Statement, Tokens};
use crate::offset::Offset;
use crate::server::Server;
use crate::stream::statements::decode_statement;
use crate::stream::{BYTES_PER_POLL, MAX_WAIT};

pub struct Recovery {
    reader: BinlogReader,
    catalogue: Catalogue,
    /// The one table to recover. With `None`, there is no history at all.
    only: Option<TableId>,
    /// The tables that DDL has named since the offset. Each has a description of the first such DDL, unless that
    /// created it.
    touched: BTreeMap<TableId, Option<String>>,
}

impl Recovery {
    pub fn begin(capture: &Capture, offset: &Offset, only: Option<TableId>) -> Result<Self> {
        runtime::report(Progress { phase: "checking the binlog for DDL".into(), ..Progress::default() });
        let mut server = Server::connect(&capture.settings)?;
        server.check_is(&capture.server)?;
        let is_wanted =
            |id: &TableId| only.as_ref().map_or_else(|| capture.settings.reads_definition_of(id), |only| only == id);
        let mut catalogue = Catalogue::read(&mut server, is_wanted)?;
        catalogue.tables.retain(|id, _| only.is_none() || is_wanted(id));
        // The end is read after the catalogue, so that DDL that ran meanwhile is seen too.
        let end = server.end_of_log()?;
        let end = server.with_gtids(end)?;
        // Only the stream can pass over what another server's log has given of a transaction.
        let mut from = offset.clone();
        from.identity.open_gtid = None;
        Ok(Self {
            reader: BinlogReader::open(&capture.settings, &capture.server, &from, Some(end))?,
            catalogue,
            only,
            touched: BTreeMap::new(),
        })
    }

    /// Once it has added to the history what it could, it asks for a new plan.
    pub fn poll(&mut self, capture: &mut Capture) -> Result<SnapshotStep> {
        self.reader.bytes_read = 0;
        while !self.reader.has_reached_goal() {
            let Some(event) = self.reader.next(MAX_WAIT)? else { return Ok(SnapshotStep::Continue) };
            if let Event::Statement(query) = event
                && !self.reader.is_repeat()
            {
                let (sql, session) = decode_statement(capture, &query)?;
                let tokens = Tokens::new(&sql, session.sql_mode);
                if let Statement::Changes(changes) = Statement::parse(&tokens, &session) {
                    for (action, _) in &changes {
                        self.discard_affected_definitions(action);
                    }
                }
            }
            self.reader.event_done();
            if self.reader.bytes_read > BYTES_PER_POLL {
                return Ok(SnapshotStep::Continue);
            }
        }
        self.finish(capture)?;
        Ok(SnapshotStep::Replan)
    }

    fn discard_affected_definitions(&mut self, action: &Action<'_>) {
        let reason = format!("DDL at {} has changed it since", self.reader.header.start);
        match action {
            // Either it did nothing, or it made the table as it is now.
            Action::CreateTable { if_missing: true, .. } | Action::CopyTable { if_missing: true, .. } => {}
            Action::Index { is_unique: false, .. } | Action::Truncate(_) | Action::Other => {}
            Action::CreateDatabase { name, .. } | Action::AlterDatabase { name, .. } => {
                self.catalogue.databases.remove(name);
            }
            Action::DropDatabase(name) => {
                self.catalogue.databases.remove(name);
                for (_, table) in self.catalogue.tables.iter_mut().filter(|(id, _)| id.database == *name) {
                    table.definition = Err(reason.clone());
                }
            }
            _ => {
                let is_creation = matches!(action, Action::CreateTable { .. } | Action::CopyTable { .. });
                let before = action.table_before().map(|id| (id, !is_creation));
                let after = action.table_after().map(|id| (id, false));
                for (id, existed) in before.into_iter().chain(after) {
                    if self.only.as_ref().is_some_and(|only| only != id) || self.touched.contains_key(id) {
                        continue;
                    }
                    self.touched.insert(id.clone(), existed.then(|| reason.clone()));
                    if let Some(table) = self.catalogue.tables.get_mut(id) {
                        table.definition = Err(reason.clone());
                    }
                }
            }
        }
    }

    fn finish(&mut self, capture: &mut Capture) -> Result<()> {
        let mut changed = self.touched.iter().filter_map(|(id, what)| Some((id, what.as_ref()?)));
        match &self.only {
            Some(id) => {
                let reason = self
                    .catalogue
                    .tables
                    .get(id)
                    .map_or(Some("the user sees no such table now".into()), |entry| entry.definition.clone().err());
                capture.recovered.insert(id.clone(), reason.unwrap_or_default());
            }
            None if capture.settings.on_bad_schema.fails
                && let Some((id, what)) = changed.find(|(id, _)| capture.settings.captures(id)) =>
            {
                return Err(Error::fatal(format!(
                    "the offset came without a schema history, and {id} cannot be known as it was then: {what}. \
                     Let the connector that wrote the offset run past that point, or {NEW_SNAPSHOT}"
                )));
            }
            None => {}
        }
        self.catalogue.add_missing_to(&mut capture.history);
        capture.has_history = true;
        Ok(())
    }
}
