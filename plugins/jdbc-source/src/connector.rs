//! The connector class, and what it checks on the server.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::extra_micros::HEADER as MICROS_HEADER;
use ferrule_sdk::prelude::*;

use crate::columns::{Granularity, Kind};
use crate::settings::{self, GRANULARITY, SourceSettings, URL, WAITS};
use crate::task::JdbcSource;
use crate::{database, tables};

/// Checking more tables would keep a request waiting.
const MAX_CHECKED_TABLES: usize = 200;

/// Returns the warnings.
fn check_server(settings: &SourceSettings) -> Result<Vec<Problem>> {
    let database = &mut *database::connect(&settings.endpoint)?;
    let mut warnings = Vec::new();
    if settings.waits && !settings.is_bulk() {
        let lost = |reason| {
            Problem::new("mode", format!("The rows of a transaction that commits late may be lost, because {reason}"))
        };
        warnings.extend(database.blind_spots(settings.time_columns.is_empty())?.into_iter().map(lost));
    }
    let tables = tables::list(settings, database)?;
    if tables.is_empty() {
        warnings.push(Problem::new(
            "table.whitelist",
            "No table is read yet. Check the table lists, table.types and the letter case",
        ));
    }
    let mut has_timestamps = false;
    for table in tables.iter().take(MAX_CHECKED_TABLES) {
        let columns = table.layout(settings, database)?.columns;
        has_timestamps |= columns.iter().any(|column| matches!(column.kind, Kind::LocalTimestamp | Kind::Instant));
    }
    if has_timestamps && settings.types.granularity == Granularity::Logical {
        warnings.push(Problem::new(
            GRANULARITY,
            format!("Connect's timestamps have only milliseconds. For microseconds in the value, set {GRANULARITY}=micros_long"),
        ));
    }
    Ok(warnings)
}

impl Plugin for JdbcSource {
    const CLASS: &str = "io.confluent.connect.jdbc.JdbcSourceConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let checked = SourceSettings::new(config)
            .and_then(|settings| check_server(&settings).map_err(|error| Problem::new(URL, error.message)));
        Vec::from_iter(checked.err())
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        SourceSettings::new(config).ok().and_then(|settings| check_server(&settings).ok()).unwrap_or_default()
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        let mut notes =
            vec!["a column of a type that Confluent leaves out, such as an array, is sent as text".to_owned()];
        if config.is_on(WAITS) && !config.is("mode", "bulk") {
            notes.push(format!("a poll waits for open transactions, so that it loses none of their rows. To read at once, set {WAITS}=false"));
        }
        if config.is_strict() {
            notes.push(format!("the microseconds that Connect's times have no room for are sent in headers named {MICROS_HEADER}COLUMN. To drop them, set errors.strict=false"));
        }
        Ok(notes)
    }
}
