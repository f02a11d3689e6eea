//! The connector classes, one for each dialect.

use std::marker::PhantomData;

use ferrule_lib_capture_driver::Connector;
use ferrule_lib_capture_odbc::{PollingSettings, validate};
use ferrule_sdk::Leftover;
use ferrule_sdk::prelude::*;

use crate::catalogue::Inventory;
use crate::dialect::{Hana, Postgres, TriggerDialect};
use crate::leftovers;
use crate::offset::Offset;
use crate::settings::TriggerSettings;
use crate::task::Task;

pub trait Class: 'static {
    const NAME: &str;
    const DIALECT: &dyn TriggerDialect;
}

impl Class for Hana {
    const NAME: &str = "ferrule.HanaConnector";
    const DIALECT: &dyn TriggerDialect = &Hana;
}

impl Class for Postgres {
    const NAME: &str = "ferrule.PostgresTriggerConnector";
    const DIALECT: &dyn TriggerDialect = &Postgres;
}

pub struct TriggerConnector<C>(PhantomData<C>);

impl<C: Class> Plugin for TriggerConnector<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        [PollingSettings::keys(C::DIALECT), TriggerSettings::keys(C::DIALECT)].concat()
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let triggers = TriggerSettings::new(C::DIALECT, config);
        let own_schemas = std::slice::from_ref(&triggers.names.schema);
        let checked =
            validate(C::DIALECT, config, own_schemas, &|session| Inventory::read(&triggers, session).map(drop));
        Vec::from_iter(checked.err())
    }

    fn leftovers(config: &Config) -> Result<Vec<Leftover>> {
        leftovers::list(&TriggerSettings::new(C::DIALECT, config), config)
    }

    fn remove_leftovers(config: &Config, chosen: &[Leftover]) -> Result<()> {
        leftovers::remove(&TriggerSettings::new(C::DIALECT, config), config, chosen)
    }
}

impl<C: Class> Connector for TriggerConnector<C> {
    type Database = Task;

    fn start(config: &Config) -> Result<Task> {
        Task::start(C::DIALECT, config)
    }

    fn check_offset(offset: &Json) -> Result<()> {
        Offset::parse(offset).map(drop)
    }
}
