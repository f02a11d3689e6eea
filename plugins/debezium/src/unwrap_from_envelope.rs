//! The name that `ExtractNewRecordState` had in Debezium's first releases.

use ferrule_sdk::prelude::*;

use crate::unwrap::ExtractNewRecordState;

pub struct UnwrapFromEnvelope(ExtractNewRecordState);

impl Plugin for UnwrapFromEnvelope {
    const CLASS: &str = "io.debezium.transforms.UnwrapFromEnvelope";
    const VERSION: &str = ExtractNewRecordState::VERSION;

    fn keys() -> Vec<Key> {
        ExtractNewRecordState::keys()
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        // Every release with this class dropped a delete by default.
        settings.entry("delete.handling.mode".into()).or_insert_with(|| "drop".into());
        ExtractNewRecordState::prepare_settings(settings)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        ExtractNewRecordState::validate(config)
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        let message = format!(
            "{} is an old name. It runs as {}, which has replaced it",
            Self::CLASS,
            ExtractNewRecordState::CLASS
        );
        let mut warnings = vec![Problem::new("type", message)];
        warnings.extend(ExtractNewRecordState::warnings(config));
        warnings
    }

    fn differences(config: &Config, _version: Option<&str>) -> Result<Vec<String>> {
        ExtractNewRecordState::differences(config, Some("1.1.0"))
    }
}

impl Transform for UnwrapFromEnvelope {
    fn start(config: &Config) -> Result<Self> {
        ExtractNewRecordState::start(config).map(Self)
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        self.0.apply(record, out)
    }
}
