//! The two connector classes, and the validation of their config.

use std::marker::PhantomData;

use ferrule_lib_capture_driver::Connector;
use ferrule_lib_capture_relational::parallel;
use ferrule_lib_capture_sql::{SqlRowReader, connection_problem, keyless_warning};
use ferrule_sdk::Reader;
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::RowReader;

use crate::capture::Capture;
use crate::catalogue::cascades::Cascades;
use crate::catalogue::{Catalogue, binlog_filters, tables_without_primary_key};
use crate::handover;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;
use crate::snapshot::reader::SnapshotReader;
use crate::task::Task;
use crate::verification::Tables;

/// What differs between the classes. Either works with either kind of server.
pub trait Flavour: 'static {
    const CLASS: &str;
    /// The value of `source.connector` in events.
    const CONNECTOR: &str;
    const DEFAULT_TLS: &str;
}

pub struct MySql;

impl Flavour for MySql {
    const CLASS: &str = "io.debezium.connector.mysql.MySqlConnector";
    const CONNECTOR: &str = "mysql";
    const DEFAULT_TLS: &str = "preferred";
}

pub struct MariaDb;

impl Flavour for MariaDb {
    const CLASS: &str = "io.debezium.connector.mariadb.MariaDbConnector";
    const CONNECTOR: &str = "mariadb";
    const DEFAULT_TLS: &str = "disable";
}

pub struct BinlogConnector<F>(PhantomData<F>);

impl<F: Flavour> Plugin for BinlogConnector<F> {
    const CLASS: &str = F::CLASS;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        Settings::keys(F::DEFAULT_TLS)
    }

    fn validate(config: &Config) -> Vec<Problem> {
        match Settings::new(F::CONNECTOR, config) {
            Ok(settings) => validate_on_server(settings).unwrap_or_else(|error| vec![connection_problem(&error)]),
            Err(problem) => vec![problem],
        }
    }

    fn warnings(config: &Config) -> Vec<Problem> {
        Settings::new(F::CONNECTOR, config).ok().and_then(|settings| warnings(settings).ok()).unwrap_or_default()
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        handover::differences(&Settings::new(F::CONNECTOR, config)?, version)
    }

    fn hand_back(config: &Config) -> Result<HandBackPlan> {
        handover::hand_back(&Settings::new(F::CONNECTOR, config)?, config)
    }
}

impl<F: Flavour> Connector for BinlogConnector<F> {
    type Database = Task;

    fn start(config: &Config) -> Result<Task> {
        Task::start(Settings::new(F::CONNECTOR, config)?)
    }

    fn check_offset(offset: &Json) -> Result<()> {
        Offset::parse(offset).map(drop)
    }

    fn start_reader(config: &Config) -> Result<Box<dyn Reader>> {
        SnapshotReader::connect(Settings::new(F::CONNECTOR, config)?).map(parallel::reader)
    }

    fn start_row_reader(config: &Config) -> Result<Option<Box<dyn RowReader>>> {
        Ok(Some(SqlRowReader::boxed(Tables::open(Settings::new(F::CONNECTOR, config)?)?)))
    }
}

fn warnings(settings: Settings) -> Result<Vec<Problem>> {
    let mut warnings = Vec::new();
    if settings.snapshot.mode.streams {
        warnings.extend(Cascades::read(&settings)?.warnings(&settings));
    }
    let mut server = Server::connect(&settings)?;
    let without_primary_key = tables_without_primary_key(&mut server)?;
    let is_candidate = |id: &_| settings.captures(id) && without_primary_key.contains(id);
    let catalogue = Catalogue::read(&mut server, is_candidate)?;
    let capture = Capture::new(settings);
    let mut keyless = Vec::new();
    for (id, definition) in catalogue.definitions() {
        if capture.table(id, definition)?.key_names().is_empty() {
            keyless.push(id.to_string());
        }
    }
    warnings.extend(keyless_warning(&keyless));
    Ok(warnings)
}

fn validate_on_server(settings: Settings) -> Result<Vec<Problem>> {
    let mut server = Server::connect(&settings)?;
    let problems = [server.check_settings(&settings), server.check_grants(&settings)?].concat();
    if !problems.is_empty() {
        return Ok(problems);
    }
    if let Some(problem) = binlog_filters::check(&mut server, &settings)? {
        return Ok(vec![problem]);
    }
    if settings.rules.hides_columns() {
        // Building a table refuses a mask or a column filter that cannot be applied.
        let catalogue = Catalogue::read(&mut server, |id| settings.captures(id))?;
        let capture = Capture::new(settings);
        for (id, definition) in catalogue.definitions().filter(|(id, _)| capture.settings.captures(id)) {
            if let Err(error) = capture.table(id, definition) {
                return Ok(vec![Problem::new("column.exclude.list", error.message)]);
            }
        }
    }
    Ok(Vec::new())
}
