//! The sink task, which is the same for all three connector classes.

use std::marker::PhantomData;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_sql::Endpoint;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::subscription;
use ferrule_sdk::verification::RowChecker;

use crate::checker::Checker;
use crate::dialect::Dialect;
use crate::dialects;
use crate::settings::{self, POSITIONS_TABLE};
use crate::tables::Table;
use crate::writer::{Mapping, Positions, Writer};

/// A connector class.
pub trait Class: 'static {
    const NAME: &str;
    const USER_KEY: &str;

    /// The class's own keys, without those of the connection.
    fn keys() -> Vec<Key>;

    /// This must not touch the database, since validation calls it too.
    fn mapping(config: &Config, dialect: &'static dyn Dialect, group: &str) -> Result<Box<dyn Mapping>, Problem>;

    fn is_exactly_once(config: &Config) -> bool;

    /// Describes each default that is not the Java class's, with the key that restores it.
    fn differences(_config: &Config) -> Vec<String> {
        Vec::new()
    }
}

pub struct SqlSink<C> {
    writer: Writer,
    class: PhantomData<C>,
}

fn writer<C: Class>(config: &Config, endpoint: Endpoint, group: &str) -> Result<Writer> {
    let dialect = dialects::of(&endpoint);
    let mapping = C::mapping(config, dialect, group)?;
    let table = Table::new(dialect, &config.get::<String>(POSITIONS_TABLE)?);
    let positions = Positions::new(table, group, C::is_exactly_once(config));
    Ok(Writer::new(endpoint, dialect, mapping, positions, config.is_strict()))
}

impl<C: Class> Plugin for SqlSink<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        settings::keys(C::USER_KEY, C::keys())
    }

    fn validate(config: &Config) -> Vec<Problem> {
        let endpoint = settings::endpoint(config, C::USER_KEY);
        Vec::from_iter(endpoint.and_then(|endpoint| C::mapping(config, dialects::of(&endpoint), "")).err())
    }

    /// A database that is down does not keep a sink from being created, so a refused login is only a warning.
    fn warnings(config: &Config) -> Vec<Problem> {
        let error = settings::endpoint(config, C::USER_KEY).ok().and_then(|mut endpoint| endpoint.connect().err());
        Vec::from_iter(error.and_then(|error| settings::refused_login(&error, C::USER_KEY)))
    }

    fn differences(config: &Config, _: Option<&str>) -> Result<Vec<String>> {
        Ok(C::differences(config))
    }
}

impl<C: Class> Sink for SqlSink<C> {
    fn start(config: &Config, group: &str) -> Result<Self> {
        let endpoint = settings::endpoint(config, C::USER_KEY)?;
        for name in &endpoint.ignored {
            runtime::log(Level::Warn, format!("the URL's parameter {name} has no effect"));
        }
        let mut writer = writer::<C>(config, endpoint, group)?;
        writer.start()?;
        Ok(Self { writer, class: PhantomData })
    }

    fn keeps_positions(&self) -> bool {
        self.writer.mapping.keeps_positions()
    }

    fn open(&mut self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.writer.open(partitions)
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.writer.put(batch)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        self.writer.flush(&current)?;
        Ok(current)
    }

    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.writer.close(partitions);
        Ok(())
    }

    fn start_row_checker(config: &Config) -> Result<Option<Box<dyn RowChecker>>> {
        let endpoint = settings::endpoint(config, C::USER_KEY)?;
        let dialect = dialects::of(&endpoint);
        let mut mapping = C::mapping(config, dialect, "")?;
        if !mapping.make_read_only() {
            return Ok(None);
        }
        Ok(Some(Box::new(Checker::new(endpoint, dialect, mapping, config.is_strict()))))
    }

    fn alter_offsets(config: &Config, changes: &OffsetChanges) -> Result<bool> {
        let group = subscription::group().ok_or_else(|| Error::fatal("the worker names no consumer group"))?;
        writer::<C>(config, settings::endpoint(config, C::USER_KEY)?, &group)?.alter_offsets(changes)?;
        Ok(true)
    }
}
