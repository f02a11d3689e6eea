//! Makes a source plugin of a capture connector.

use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::RowReader;
use ferrule_sdk::{Leftover, Reader};

use super::database::Database;
use super::phases::Driver;
use crate::notifications::Notifier;
use crate::settings::keys::TOPIC_PREFIX;
use crate::settings::version_1;

/// One connector class. Several classes may share a [`Database`].
pub trait Connector: Plugin + 'static {
    type Database: Database;

    /// Reads the settings, the stored offset and its state. Connecting is left to [`Database::plan`].
    fn start(config: &Config) -> Result<Self::Database>;

    /// Refuses an offset that an operator wants to set, if the connector could not read it.
    fn check_offset(offset: &Json) -> Result<()>;

    /// Whether the connector reads an offset that is stored under this partition. `own` is the one that it writes.
    fn is_own_partition(partition: &Json, own: &Json) -> bool {
        partition == own
    }

    /// Starts one of the readers of a parallel snapshot.
    fn start_reader(_config: &Config) -> Result<Box<dyn Reader>> {
        Err(Error::fatal("this source has no readers"))
    }

    /// See [`Source::start_row_reader`]. The connector must take signals too.
    fn start_row_reader(_config: &Config) -> Result<Option<Box<dyn RowReader>>> {
        Ok(None)
    }
}

/// The type to export: `export!(source CaptureSource<MyConnector>)`.
pub struct CaptureSource<C: Connector>(Driver<C::Database>);

impl<C: Connector> Plugin for CaptureSource<C> {
    const CLASS: &str = C::CLASS;
    const VERSION: &str = C::VERSION;

    fn keys() -> Vec<Key> {
        C::keys()
    }

    fn prepare_settings(settings: &mut Settings) -> Result<()> {
        version_1::honour(settings)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        match Notifier::new(config) {
            Ok(_) => C::validate(config),
            Err(problem) => vec![problem],
        }
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        let mut warnings = version_1::notes(config);
        warnings.extend(Notifier::warning(config));
        warnings.extend(C::warnings(config));
        warnings
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        let mut differences = C::differences(config, version)?;
        differences.extend(version_1::differences(config, version));
        Ok(differences)
    }

    fn hand_back(config: &Config) -> Result<HandBackPlan> {
        C::hand_back(config)
    }

    fn leftovers(config: &Config) -> Result<Vec<Leftover>> {
        C::leftovers(config)
    }

    fn remove_leftovers(config: &Config, leftovers: &[Leftover]) -> Result<()> {
        C::remove_leftovers(config, leftovers)
    }
}

impl<C: Connector> Source for CaptureSource<C> {
    fn start(config: &Config) -> Result<Self> {
        Driver::new(config, C::start(config)?).map(Self)
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.0.poll(out)
    }

    fn durable(&mut self, _partition: &Json, offset: &Json) -> Result<()> {
        self.0.durable(offset)
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.0.keep_alive();
        Ok(())
    }

    fn signal(&mut self, signal: &Json) -> Result<()> {
        self.0.signal(signal)
    }

    fn stop(self) {
        self.0.stop();
    }

    fn start_reader(config: &Config) -> Result<Box<dyn Reader>> {
        C::start_reader(config)
    }

    fn start_row_reader(config: &Config) -> Result<Option<Box<dyn RowReader>>> {
        C::start_row_reader(config)
    }

    fn transaction_support(_config: &Config) -> TransactionSupport {
        TransactionSupport::EXACTLY_ONCE
    }

    fn alter_offsets(config: &Config, changes: &[OffsetChange]) -> Result<bool> {
        let own = C::Database::partition(config.text(TOPIC_PREFIX).unwrap_or_default());
        for change in changes {
            let Some(offset) = &change.offset else { continue };
            if !change.partition.as_ref().is_some_and(|partition| C::is_own_partition(partition, &own)) {
                return Err(Error::bad_config(format!("the partition must be {own}")));
            }
            C::check_offset(offset)?;
        }
        Ok(true)
    }
}
