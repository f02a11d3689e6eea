//! The triggers and tables that outlast a connector.

use ferrule_lib_capture_odbc::{Connection, PollingSettings};
use ferrule_sdk::Leftover;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::catalogue::Inventory;
use crate::install::{Installer, Script, run_scripts};
use crate::settings::TriggerSettings;

/// Returns a session, and each leftover with the script that drops it, in the order of dropping.
fn find(triggers: &TriggerSettings, config: &Config) -> Result<(Session, Vec<(Leftover, Script)>)> {
    let settings = PollingSettings::new(triggers.dialect, config)?;
    let server = format!("{}:{}/{}", settings.host, settings.port, settings.database);
    let mut session = Connection::new(settings).open_session().map_err(|error| {
        let tables = format!("{}.{}", triggers.names.schema, triggers.names.bare("*"));
        Error { message: format!("{server} may have its triggers, and its tables {tables}: {error}"), ..error }
    })?;
    let inventory = Inventory::read(triggers, &mut session)?;
    let found = Installer::new(triggers, &inventory).removals().into_iter().map(|removal| {
        (Leftover { kind: removal.kind.into(), name: removal.name, server: server.clone() }, removal.script)
    });
    Ok((session, found.collect()))
}

pub fn list(triggers: &TriggerSettings, config: &Config) -> Result<Vec<Leftover>> {
    let (_, found) = find(triggers, config)?;
    Ok(found.into_iter().map(|(leftover, _)| leftover).collect())
}

pub fn remove(triggers: &TriggerSettings, config: &Config, chosen: &[Leftover]) -> Result<()> {
    let (mut session, found) = find(triggers, config)?;
    let scripts = found.into_iter().filter(|(leftover, _)| chosen.contains(leftover)).map(|(_, script)| script);
    run_scripts(triggers, &mut session, &Vec::from_iter(scripts))
}
