//! What a task's snapshots and its stream share.

pub mod decoder;
pub mod masks;
pub mod schema_change;
pub mod source_block;

use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_lib_capture_relational::schema_changes::SchemaChanges;
use ferrule_lib_capture_relational::{Events, Table};
use ferrule_sdk::prelude::*;

use crate::catalogue::charsets::Charsets;
use crate::columns::definition::{Definition, TableId};
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;
use crate::state::SchemaHistory;

pub struct Capture {
    pub settings: Rc<Settings>,
    pub events: Events,
    pub schema_changes: SchemaChanges,
    /// The offset after the records that have been added to a batch. It is `None` before the first snapshot.
    pub offset: Option<Offset>,
    /// The definitions of the tables at that offset.
    pub history: SchemaHistory,
    /// It is false until a snapshot or a recovery has filled the history, unless one was stored with the offset.
    pub has_history: bool,
    /// The stream has stopped at this table, whose definition must be recovered.
    pub undefined_table: Option<TableId>,
    /// The tables for which a recovery has run since the last DDL, each with the reason if it found no definition.
    pub recovered: BTreeMap<TableId, String>,
    pub charsets: Charsets,
    /// The id of the server whose log was last checked against the offset.
    pub server: Rc<str>,
    pub is_mariadb: bool,
    /// Whether the server turns the names of databases and tables to lower case.
    pub folds_names: bool,
}

impl Capture {
    pub fn new(settings: Settings) -> Self {
        let events = Events::new(settings.rules.clone(), source_block::fields());
        Self {
            settings: settings.into(),
            schema_changes: SchemaChanges::new(&events),
            events,
            offset: None,
            history: SchemaHistory::default(),
            has_history: false,
            undefined_table: None,
            recovered: BTreeMap::new(),
            charsets: Charsets::default(),
            server: "".into(),
            is_mariadb: false,
            folds_names: false,
        }
    }

    /// Notes which server all further connections must reach, and how it spells names and text.
    pub fn identify(&mut self, server: &mut Server) -> Result<()> {
        self.server = server.id.clone();
        self.is_mariadb = server.is_mariadb;
        self.folds_names = server.folds_names();
        self.charsets.read_collations(server)?;
        Ok(())
    }

    pub fn captured_tables(&self) -> Vec<String> {
        self.history.ids().filter(|id| self.settings.captures(id)).map(ToString::to_string).collect()
    }

    /// Builds the topic and the schemas of a table's events.
    pub fn table(&self, id: &TableId, definition: &Definition) -> Result<Table> {
        if let Some(in_history) = self.history.get(id) {
            masks::check_renamed_columns(&self.settings, id, in_history)?;
        }
        let build = |is_in_key: &dyn Fn(usize) -> bool| {
            let columns = definition.columns.iter().enumerate();
            let columns = columns.map(|(at, column)| self.settings.type_mapping.column(id, column, is_in_key(at)));
            Table::new(&self.events, &id.database, &id.table, columns.collect(), &definition.key)
        };
        let is_in_own_key = |at: usize| definition.key.contains(&definition.columns[at].name);
        let table = build(&is_in_own_key)?;
        // A date has another schema in the key, and `message.key.columns` may have chosen another key.
        let has_wrong_schema = |at: usize| definition.columns[at].is_date() && table.is_in_key(at) != is_in_own_key(at);
        if (0..definition.columns.len()).any(has_wrong_schema) { build(&|at| table.is_in_key(at)) } else { Ok(table) }
    }

    /// Stops the task, or counts the loss, for a table whose definition is not certain.
    pub fn bad_schema(&self, id: &TableId, reason: &str) -> Result<()> {
        self.settings.on_bad_schema.handle(format!("the rows of {id} cannot be decoded for certain: {reason}"))
    }
}
