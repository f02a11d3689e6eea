//! What a task keeps through all its phases, and how it puts triggers on the captured tables.

use std::rc::Rc;

use ferrule_lib_capture_odbc::{
    CapturedTable, Decoder, ListedTable, PollingSettings, StoredPosition, TableDefinition, list_tables,
};
use ferrule_lib_capture_relational::Events;
use ferrule_lib_events::optional;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::catalogue::Inventory;
use crate::dialect::TriggerDialect;
use crate::install::{Installer, run_scripts};
use crate::offset::Offset;
use crate::settings::TriggerSettings;
use crate::state::State;

pub struct Capture {
    pub settings: Rc<PollingSettings>,
    pub triggers: TriggerSettings,
    pub events: Events,
    /// How far records have been added. It is `None` before the first plan.
    pub offset: Option<Offset>,
    /// The last offset that the worker has stored.
    pub durable: Option<Offset>,
    pub state: State,
    /// The next plan must mark every table as needing a snapshot.
    pub rereads_all: bool,
}

impl Capture {
    pub fn load(dialect: &'static dyn TriggerDialect, config: &Config) -> Result<Self> {
        let settings = PollingSettings::new(dialect, config)?;
        let mut events = settings.events(vec![("txId", optional(Type::Int64)), ("lsn", optional(Type::Int64))]);
        let stored = StoredPosition::read(&mut events)?;
        let offset = stored.offset.as_ref().map(Offset::parse).transpose()?;
        Ok(Self {
            rereads_all: settings.snapshot.mode.is_repeated,
            settings,
            triggers: TriggerSettings::new(dialect, config),
            events,
            offset,
            durable: offset,
            state: State::load(&stored),
        })
    }

    /// The offset in a snapshot or the stream.
    pub fn planned_offset(&mut self) -> &mut Offset {
        self.offset.as_mut().expect("the plan has set the offset")
    }

    pub fn list_tables(&self, session: &mut Session) -> Result<Vec<ListedTable>> {
        let is_wanted =
            |schema: &str, table: &str| schema != self.triggers.names.schema && self.settings.captures(schema, table);
        list_tables(self.settings.dialect, session, &is_wanted)
    }

    /// Returns the captured tables once they all have working triggers, and what is installed then.
    pub fn install(&mut self, session: &mut Session) -> Result<(Vec<CapturedTable>, Inventory)> {
        let listed = self.list_tables(session)?;
        let mut found = Inventory::read(&self.triggers, session)?;
        self.events.assign_topics(listed.iter().map(|table| (&*table.definition.schema, &*table.definition.table)))?;
        if self.rereads_all || self.offset.is_none() {
            let names = Vec::from_iter(listed.iter().map(|table| table.definition.name()));
            self.settings.snapshot.check_overrides(&names)?;
        }
        let mut tables = Vec::new();
        let mut wanted = Vec::new();
        for ListedTable { definition, estimated_rows } in listed {
            let decoder = Decoder::new(&self.settings, &self.events, definition)?;
            let columns = decoder.columns().map(|(column, _)| column.clone()).collect();
            wanted.push(TableDefinition { columns, ..decoder.definition.clone() });
            tables.push(CapturedTable { decoder, estimated_rows });
        }

        let installer = Installer::new(&self.triggers, &found);
        let mut needed = installer.install(&wanted)?;
        needed.extend(installer.watch_partitions(session, &wanted)?);
        let cleanup = installer.drop_unused_generations(session)?;
        // A cleanup alone is not worth failing the task for an administrator.
        if !needed.is_empty() || (!cleanup.is_empty() && !self.triggers.prints_ddl) {
            run_scripts(&self.triggers, session, &[cleanup, needed].concat())?;
            found = Inventory::read(&self.triggers, session)?;
        }
        if let Some(name) = wanted.iter().map(TableDefinition::name).find(|name| !found.working.contains_key(name)) {
            return Err(Error::fatal(format!("the triggers on {name} do not fire although they were just installed")));
        }
        Ok((tables, found))
    }

    /// Drops the triggers and all the connector's tables.
    pub fn uninstall(&self, session: &mut Session) -> Result<()> {
        let found = Inventory::read(&self.triggers, session)?;
        let removals = Installer::new(&self.triggers, &found).removals();
        run_scripts(&self.triggers, session, &Vec::from_iter(removals.into_iter().map(|removal| removal.script)))
    }
}
