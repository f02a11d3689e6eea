//! The connector class.

use ferrule_plugin_lib::capture::{HOST, check_offsets, parallel};
use ferrule_sdk::model::plugin::HandBackPlan;
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::decoder::Decoder;
use crate::handover;
use crate::offset::Offset;
use crate::server::Server;
use crate::settings::Settings;
use crate::snapshot::reader::Reader;
use crate::task::Task;

pub struct Connector(Task);

fn objections(settings: Settings) -> Result<Vec<Problem>> {
    let mut server = Server::connect(&settings)?;
    let problems = server.wrong_settings(&settings)?;
    if problems.is_empty() && settings.rules.has_masks() {
        // Building a table logs what its masks leave open.
        let capture = Capture::new(settings);
        for listed in server.captured(&capture.settings)? {
            let definition = server.define(&capture.settings, &listed)?;
            Decoder::new(&capture, definition)?;
        }
    }
    Ok(problems)
}

impl Plugin for Connector {
    const CLASS: &str = "io.debezium.connector.postgresql.PostgresConnector";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        Settings::keys()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        match Settings::new(config) {
            Ok(settings) => objections(settings)
                .unwrap_or_else(|error| vec![Problem::new(HOST, format!("Unable to connect: {error}"))]),
            Err(problem) => vec![problem],
        }
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        handover::differences(&Settings::new(config)?, version)
    }

    fn hand_back(config: &Config) -> Result<HandBackPlan> {
        handover::hand_back(&Settings::new(config)?)
    }
}

impl Source for Connector {
    fn start(config: &Config) -> Result<Self> {
        Task::start(Settings::new(config)?).map(Self)
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.0.poll(out)
    }

    fn durable(&mut self, _: &Json, offset: &Json) -> Result<()> {
        self.0.durable(Offset::parse(offset)?);
        Ok(())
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

    fn start_reader(config: &Config) -> Result<Box<dyn ferrule_sdk::Reader>> {
        Reader::connect(Settings::new(config)?).map(parallel::reader)
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport::EXACTLY_ONCE
    }

    fn alter_offsets(config: &Config, changes: &[OffsetChange]) -> Result<bool> {
        check_offsets(config, changes, Offset::parse)
    }
}
