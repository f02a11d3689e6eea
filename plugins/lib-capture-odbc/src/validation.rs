//! Validates a config against its database.

use ferrule_lib_capture_sql::{HOST, connection_problem};
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;

use crate::database::{Dialect, list_tables};
use crate::settings::PollingSettings;
use crate::task::{Connection, Decoder};

/// Checks the settings, then runs the connector's own `probe` in a session, and then checks the masks against the
/// tables. Those in `own_schemas` are never captured.
pub fn validate(
    dialect: &'static dyn Dialect,
    config: &Config,
    own_schemas: &[String],
    probe: &dyn Fn(&mut Session) -> Result<()>,
) -> Result<(), Problem> {
    let settings = PollingSettings::new(dialect, config)?;
    let connected = Connection::new(settings.clone()).open_session();
    let mut session = connected.map_err(|error| connection_problem(&error))?;
    probe(&mut session).map_err(|error| Problem::new(HOST, error.message))?;
    if !settings.rules.hides_columns() {
        return Ok(());
    }
    let is_wanted = |schema: &str, table: &str| {
        !own_schemas.iter().any(|own| own.eq_ignore_ascii_case(schema)) && settings.captures(schema, table)
    };
    let events = settings.events(Vec::new());
    for table in list_tables(dialect, &mut session, &is_wanted).map_err(|error| Problem::new(HOST, error.message))? {
        Decoder::new(&settings, &events, table.definition)
            .map_err(|error| Problem::new("column.exclude.list", error.message))?;
    }
    Ok(())
}
