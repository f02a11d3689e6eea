//! Change capture from Db2's SQL replication tables, with the keys and events of Debezium's connector.

mod dialect;
mod feed;
mod offset;
mod register;
mod stream;
mod task;

use ferrule_plugin_lib::capture::polled::{Settings, Vendor};
use ferrule_plugin_lib::capture::{Placeholder, check_offsets};
use ferrule_sdk::prelude::*;

use crate::dialect::Db2;
use crate::offset::Offset;
use crate::register::Control;
use crate::task::Task;

impl Plugin for Task {
    const CLASS: &str = Db2::CLASS;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        [Settings::keys::<Db2>(), Control::keys(), vec![Placeholder::key()]].concat()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        match Control::new(config) {
            Ok(control) => Settings::objections::<Db2>(config, |session| control.read(session).map(drop)),
            Err(problem) => vec![problem],
        }
    }

    fn differences(config: &Config, version: Option<&str>) -> Result<Vec<String>> {
        let own = [
            "this connector has not met a live Db2 server",
            "no schema changes are sent, and fields have no default values",
        ];
        Ok([Settings::new::<Db2>(config)?.rules.differences(version), own.map(String::from).into()].concat())
    }
}

impl Source for Task {
    fn start(config: &Config) -> Result<Self> {
        Self::new(config)
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.run(out)
    }

    fn durable(&mut self, _: &Json, offset: &Json) -> Result<()> {
        self.durable = Some(Offset::parse(offset)?);
        Ok(())
    }

    fn transaction_support(_: &Config) -> TransactionSupport {
        TransactionSupport::EXACTLY_ONCE
    }

    fn alter_offsets(config: &Config, changes: &[OffsetChange]) -> Result<bool> {
        check_offsets(config, changes, Offset::parse)
    }
}

export!(source Task);
