//! What each `snapshot.mode` asks for.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::prelude::*;

use super::keys::SNAPSHOT_MODE;

#[derive(Clone, Copy, Default)]
pub struct SnapshotMode {
    pub sends_definitions: bool,
    pub sends_rows: bool,
    pub streams: bool,
    /// A snapshot is taken at each start of the task.
    pub is_repeated: bool,
    /// A snapshot is taken when the log no longer reaches back to the offset.
    pub replaces_lost_log: bool,
    /// Definitions that do not fit the log are read again.
    pub is_recovery: bool,
}

impl SnapshotMode {
    pub fn read(config: &Config) -> Self {
        let initial = Self { sends_definitions: true, sends_rows: true, streams: true, ..Self::default() };
        let configured = |name| config.is_on(&format!("{SNAPSHOT_MODE}.configuration.based.{name}"));
        match config.chosen(SNAPSHOT_MODE).as_str() {
            "always" => Self { is_repeated: true, replaces_lost_log: true, ..initial },
            "when_needed" => Self { replaces_lost_log: true, ..initial },
            "initial_only" => Self { streams: false, ..initial },
            "no_data" | "schema_only" => Self { sends_rows: false, ..initial },
            "recovery" | "schema_only_recovery" => Self { sends_rows: false, is_recovery: true, ..initial },
            "never" => Self { streams: true, ..Self::default() },
            "configuration_based" => Self {
                sends_definitions: configured("snapshot.schema") || configured("snapshot.data"),
                sends_rows: configured("snapshot.data"),
                streams: configured("start.stream"),
                is_repeated: configured("snapshot.data"),
                replaces_lost_log: configured("snapshot.on.data.error"),
                is_recovery: false,
            },
            _ => initial,
        }
    }
}
