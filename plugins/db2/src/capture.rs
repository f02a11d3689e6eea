//! What a task keeps through all its phases, and how it learns which tables to follow.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_lib_capture_odbc::{CapturedTable, Decoder, PollingSettings, StoredPosition, describe_tables, list_tables};
use ferrule_lib_capture_relational::Events;
use ferrule_lib_events::{Placeholder, optional};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::catalogue::{Register, Registration, check_columns, missing_data, not_followed};
use crate::dialect::Db2;
use crate::error::{StepError, StepResult};
use crate::offset::{Lsn, Offset};
use crate::settings::ReplicationSettings;
use crate::state::State;

/// A captured table whose change table is read.
pub struct FollowedTable {
    pub decoder: Rc<Decoder>,
    /// Where Capture began with the table. No change from before then can count as lost.
    pub start: Lsn,
}

pub struct Capture {
    pub settings: Rc<PollingSettings>,
    pub replication: ReplicationSettings,
    pub placeholder: Placeholder,
    pub events: Events,
    /// How far records have been added. It is `None` before the first snapshot.
    pub offset: Option<Offset>,
    pub state: State,
    /// A snapshot is due although one has been completed before.
    pub repeats_snapshot: bool,
    /// The tables that the include lists name, whether or not they are registered.
    pub captured: BTreeMap<String, CapturedTable>,
    pub followed: BTreeMap<String, FollowedTable>,
    /// The followed tables that are new to the offset. They are stored only once their rows have been sent.
    pub unread: BTreeSet<String>,
    /// All the tables that Capture followed when the catalogue was last read.
    pub active: Vec<String>,
    /// When the catalogue is to be read again.
    pub check_at: Duration,
}

impl Capture {
    pub fn load(config: &Config) -> Result<Self> {
        let settings = PollingSettings::new(&Db2, config)?;
        let mut events =
            settings.events(vec![("change_lsn", optional(Type::String)), ("commit_lsn", optional(Type::String))]);
        let stored = StoredPosition::read(&mut events)?;
        Ok(Self {
            settings,
            events,
            offset: stored.offset.as_ref().map(Offset::parse).transpose()?,
            state: State::load(&stored)?,
            replication: ReplicationSettings::new(config)?,
            placeholder: Placeholder::new(config)?,
            repeats_snapshot: false,
            captured: BTreeMap::new(),
            followed: BTreeMap::new(),
            unread: BTreeSet::new(),
            active: Vec::new(),
            check_at: Duration::ZERO,
        })
    }

    /// The offset in a snapshot or the stream.
    pub fn planned_offset(&self) -> Offset {
        self.offset.expect("the plan has set the offset")
    }

    /// Forgets the offset, so that the next plan takes a new snapshot.
    pub fn start_over(&mut self) {
        self.offset = None;
        self.followed.clear();
        self.state.last_changes.clear();
    }

    /// Lets the next checkpoint store the followed tables whose rows have been sent.
    pub fn update_state(&mut self) {
        let read = self.followed.iter().filter(|(name, _)| !self.unread.contains(*name));
        self.state.set_starts(read.map(|(name, table)| (name.clone(), table.start)).collect(), &self.events);
    }

    /// Finds the tables to capture and to follow, and checks each against its registration. Returns those registrations.
    pub fn read_catalogue(&mut self, session: &mut Session) -> StepResult<BTreeMap<String, Registration>> {
        let mode = self.settings.snapshot.mode;
        let register = Register::read(&self.replication, session)?;
        self.active = register.active().cloned().collect();
        let captured = self.list_captured(session, &register)?;
        if self.is_snapshot_due() {
            self.settings.snapshot.check_overrides(&Vec::from_iter(captured.keys().cloned()))?;
        }
        let mut registrations = register.tables;
        registrations.retain(|name, _| mode.streams && captured.contains_key(name));
        let change_tables = registrations.values_mut().map(|registration| &mut registration.change_table);
        describe_tables(&Db2, session, change_tables.collect())?;
        let mut followed = BTreeMap::new();
        for (name, CapturedTable { decoder, .. }) in captured.iter().filter(|_| mode.streams) {
            if let Some(start) = self.check_table(decoder, registrations.get(name))? {
                followed.insert(name.clone(), FollowedTable { decoder: decoder.clone(), start });
            }
        }
        let reads_new_tables = self.settings.rules.is_strict && mode.sends_rows && self.offset.is_some();
        let is_unread = |name: &&String| reads_new_tables && self.stored_start(name).is_none();
        self.unread = followed.keys().filter(is_unread).cloned().collect();
        self.state.last_changes.retain(|name| followed.contains_key(name));
        self.captured = captured;
        self.followed = followed;
        self.update_state();
        self.check_at = runtime::monotonic() + self.settings.check_interval;
        Ok(registrations)
    }

    /// A table that is unchanged keeps its decoder.
    fn list_captured(&mut self, session: &mut Session, register: &Register) -> Result<BTreeMap<String, CapturedTable>> {
        let change_tables = BTreeSet::from_iter(register.tables.values().map(|table| table.change_table.name()));
        let is_wanted = |schema: &str, table: &str| {
            !self.replication.own_schemas.iter().any(|own| own.eq_ignore_ascii_case(schema))
                && !change_tables.contains(&format!("{schema}.{table}"))
                && self.settings.captures(schema, table)
        };
        let listed = list_tables(&Db2, session, &is_wanted)?;
        self.events.assign_topics(listed.iter().map(|table| (&*table.definition.schema, &*table.definition.table)))?;
        let mut captured = BTreeMap::new();
        for table in listed {
            let name = table.definition.name();
            let decoder = match self.captured.get(&name) {
                Some(known) if known.decoder.definition == table.definition => known.decoder.clone(),
                _ => Decoder::new(&self.settings, &self.events, table.definition)?,
            };
            captured.insert(name, CapturedTable { decoder, estimated_rows: table.estimated_rows });
        }
        Ok(captured)
    }

    /// Returns since when a captured table is followed, or `None` while it waits for Capture.
    fn check_table(&self, decoder: &Rc<Decoder>, registration: Option<&Registration>) -> StepResult<Option<Lsn>> {
        let name = decoder.name();
        let is_strict = self.settings.rules.is_strict;
        let stored_start = self.stored_start(name);
        let is_new = self.captured.get(name).is_none_or(|known| !Rc::ptr_eq(&known.decoder, decoder));
        let warn_once = |message: String| {
            if is_new {
                runtime::log(Level::Warn, message);
            }
        };
        match (registration, &self.offset) {
            (Some(registration), _) if registration.state == "S" => {
                let message =
                    format!("Capture has stopped following {name} after an error. See STATE_INFO in IBMSNAP_REGISTER");
                return Err(Error::fatal(message).into());
            }
            (None, Some(offset)) if stored_start.is_some() && self.state.knows_tables() => {
                return Err(StepError::changes_lost(name, offset, "it is no longer registered with Capture"));
            }
            _ => {}
        }
        if let Some(error) = not_followed(name, registration) {
            // Nothing has been sent of a table that has appeared since the snapshot. It is read once Capture follows it.
            let may_wait =
                stored_start.is_none() && !self.is_snapshot_due() && self.state.last_changes.knows_database();
            if is_strict && !may_wait {
                return Err(error.into());
            }
            warn_once(error.message);
            if is_strict {
                return Ok(None);
            }
        }
        let Some(registration) = registration else { return Ok(None) };
        check_columns(decoder, registration)?;
        match missing_data(decoder, registration) {
            Some(problem) if is_strict => return Err(Error::bad_config(problem).into()),
            Some(problem) => warn_once(problem),
            None => {}
        }
        Ok(Some(stored_start.unwrap_or(registration.start)))
    }

    fn is_snapshot_due(&self) -> bool {
        self.repeats_snapshot || self.offset.is_none_or(|offset| offset.is_in_snapshot)
    }

    /// `None` if the table is new to the offset, as every table is when there is no offset.
    fn stored_start(&self, table: &str) -> Option<Lsn> {
        self.offset.and(self.state.start_of(table))
    }
}
