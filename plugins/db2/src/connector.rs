//! The connector class.

use ferrule_lib_capture_driver::Connector;
use ferrule_lib_capture_odbc::{PollingSettings, validate};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::prelude::*;

use crate::catalogue::Register;
use crate::dialect::Db2;
use crate::offset::Offset;
use crate::settings::ReplicationSettings;
use crate::task::Task;

pub struct Db2Connector;

impl Plugin for Db2Connector {
    const CLASS: &str = "io.debezium.connector.db2.Db2Connector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        [PollingSettings::keys(&Db2), ReplicationSettings::keys(), vec![Placeholder::key()]].concat()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let checked = ReplicationSettings::new(config).and_then(|replication| {
            validate(&Db2, config, &replication.own_schemas, &|session| Register::read(&replication, session).map(drop))
        });
        Vec::from_iter(checked.err())
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        let settings = PollingSettings::new(&Db2, config)?;
        let mut notes = settings.rules.differences(version);
        notes.push("this connector is untested against a real Db2 server".into());
        notes.push("no schema changes are sent, and fields have no default values".into());
        if settings.rules.is_strict {
            notes.push(
                "a table that Capture does not follow, or whose updates have no old row, is refused. A new table gets a \
                 snapshot, LOB values are read from the table, and a TIMESTAMP with more than nine digits is text. For \
                 Debezium's behaviour, set errors.strict=false"
                    .into(),
            );
        }
        Ok(notes)
    }
}

impl Connector for Db2Connector {
    type Database = Task;

    fn start(config: &Config) -> Result<Task> {
        Task::start(config)
    }

    fn check_offset(offset: &Json) -> Result<()> {
        Offset::parse(offset).map(drop)
    }
}
