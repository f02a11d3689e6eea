//! The keys that describe the set-up of SQL replication. The other keys are those of every polling connector.

use ferrule_lib_capture_odbc::quoted;
use ferrule_lib_common::settings::{ConfigExt, choice, flag, text};
use ferrule_sdk::prelude::*;

pub const CONTROL_SCHEMA: &str = "cdc.control.schema";
const CHANGE_SCHEMA: &str = "cdc.change.tables.schema";
const IGNORE_START: &str = "z.stop.lsn.ignore";
const PRUNE: &str = "update.capture.table.prune.ind";

pub struct ReplicationSettings {
    /// The schema of Capture's control tables, as it is written in SQL.
    pub control_schema: String,
    /// The tables in these schemas are never captured.
    pub own_schemas: [String; 2],
    /// If Capture has begun with a table after the offset, that is not taken as a loss of changes.
    pub ignores_start: bool,
}

impl ReplicationSettings {
    pub fn keys() -> Vec<Key> {
        vec![
            text(CONTROL_SCHEMA, "The schema of Capture's control tables.").default("ASNCDC").non_empty(),
            text(CHANGE_SCHEMA, "The schema of the change tables, which is never captured itself.").default("ASNCDC"),
            choice("db2.platform", &["LUW"], "Db2 for z/OS has another catalogue, and is not supported."),
            choice(
                "snapshot.isolation.mode",
                &["repeatable_read", "read_committed", "read_uncommitted"],
                "Has no effect. A snapshot reads committed rows and keeps no locks, and the stream then brings them up to date.",
            ),
            flag(IGNORE_START, false, "Whether to go on when a table's CD_OLD_SYNCHPOINT is past the offset."),
        ]
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        if config.is_on(PRUNE) {
            let message = format!("Remove {PRUNE}: this connector does not write to IBMSNAP_PRUNE_SET");
            return Err(Problem::new(PRUNE, message));
        }
        let own_schemas = [CONTROL_SCHEMA, CHANGE_SCHEMA]
            .map(|key| config.given(key).unwrap_or_default().trim_matches('"').to_owned());
        // Db2 folds a name without quotes to upper case, so an ordinary name is passed on as it was written.
        let written = config.given(CONTROL_SCHEMA).unwrap_or_default();
        let is_ordinary = written.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let control_schema = if is_ordinary { written.into() } else { quoted(&own_schemas[0]) };
        Ok(Self { control_schema, own_schemas, ignores_start: config.is_on(IGNORE_START) })
    }
}
