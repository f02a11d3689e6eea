//! The connector class, and the validation of its config.

use ferrule_lib_capture_driver::Connector;
use ferrule_lib_capture_relational::parallel;
use ferrule_lib_capture_sql::{SqlRowReader, connection_problem, keyless_warning};
use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::RowReader;
use ferrule_sdk::{Leftover, Reader};

use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::catalogue::publication_plan::PublicationPlan;
use crate::catalogue::routing::Routing;
use crate::catalogue::{captured_tables, define_table};
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::{AutocreateMode, PLUGIN, Settings};
use crate::snapshot::reader::SnapshotReader;
use crate::task::Task;
use crate::verification::Tables;
use crate::{handover, leftovers};

pub struct PostgresConnector;

impl Plugin for PostgresConnector {
    const CLASS: &str = "io.debezium.connector.postgresql.PostgresConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        Settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        match Settings::new(config) {
            Ok(settings) => validate_on_server(settings).unwrap_or_else(|error| vec![connection_problem(&error)]),
            Err(problem) => vec![problem],
        }
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        let mut warnings = Settings::new(config).ok().and_then(|settings| warnings(settings).ok()).unwrap_or_default();
        if !config.is(PLUGIN, "pgoutput") {
            let message = "Changes are read with pgoutput, whatever plugin.name says. That needs a publication, and a \
                           slot that was not made for another plugin";
            warnings.push(Problem::new(PLUGIN, message));
        }
        warnings
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        handover::differences(&Settings::new(config)?, config, version)
    }

    fn hand_back(config: &Config) -> Result<HandBackPlan> {
        handover::hand_back(&Settings::new(config)?)
    }

    fn leftovers(config: &Config) -> Result<Vec<Leftover>> {
        leftovers::list(&Settings::new(config)?)
    }

    fn remove_leftovers(config: &Config, leftovers: &[Leftover]) -> Result<()> {
        leftovers::remove(&Settings::new(config)?, leftovers)
    }
}

impl Connector for PostgresConnector {
    type Database = Task;

    fn start(config: &Config) -> Result<Task> {
        Task::start(Settings::new(config)?)
    }

    fn check_offset(offset: &Json) -> Result<()> {
        Offset::parse(offset).map(drop)
    }

    fn start_reader(config: &Config) -> Result<Box<dyn Reader>> {
        SnapshotReader::connect(Settings::new(config)?).map(parallel::reader)
    }

    fn start_row_reader(config: &Config) -> Result<Option<Box<dyn RowReader>>> {
        Ok(Some(SqlRowReader::boxed(Tables::open(Settings::new(config)?)?)))
    }
}

fn warnings(settings: Settings) -> Result<Vec<Problem>> {
    let mut server = Server::connect(&settings)?;
    let capture = Capture::new(settings);
    let mut keyless = Vec::new();
    for table in captured_tables(&mut server, &capture.settings)?.iter().filter(|table| table.key.is_empty()) {
        if Decoder::new(&capture, define_table(&mut server, table)?)?.key_columns().next().is_none() {
            keyless.push(table.name());
        }
    }
    Ok(Vec::from_iter(keyless_warning(&keyless)))
}

fn validate_on_server(settings: Settings) -> Result<Vec<Problem>> {
    let mut server = Server::connect(&settings)?;
    let problems = server.check_settings(&settings)?;
    if !problems.is_empty() {
        return Ok(problems);
    }
    // An operator who asks for an empty publication adds the tables once the task has created it.
    if settings.snapshot.mode.streams && settings.autocreate_mode != AutocreateMode::NoTables {
        let plan = PublicationPlan::new(&Routing::read(&mut server, &settings)?, &settings);
        if let Some(error) = plan.error_at_first_start(&settings) {
            return Ok(vec![Problem::new("publication.name", error)]);
        }
    }
    if settings.rules.hides_columns() {
        // Building a decoder refuses a mask or a column filter that cannot be applied.
        let capture = Capture::new(settings);
        for table in captured_tables(&mut server, &capture.settings)? {
            if let Err(error) = Decoder::new(&capture, define_table(&mut server, &table)?) {
                return Ok(vec![Problem::new("column.exclude.list", error.message)]);
            }
        }
    }
    Ok(Vec::new())
}
