//! What the three connector classes have in common.

use std::marker::PhantomData;

use ferrule_plugin_lib::capture::Placeholder;
use ferrule_plugin_lib::settings::Read;
use ferrule_plugin_lib::sql::{Dialect, Endpoint, url_grant};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::delivery::{Delivery, Mapping};
use crate::positions::Positions;

pub const EXACTLY_ONCE: &str = "exactly.once.enabled";
const POSITIONS_TABLE: &str = "positions.table";
const URL: &str = "connection.url";

pub trait Class: 'static {
    const NAME: &str;
    const USER_KEY: &str;

    /// Besides those of the connection.
    fn keys() -> Vec<Key>;

    /// Touches no database.
    fn mapping(config: &Config, dialect: Dialect, group: &str) -> Result<Box<dyn Mapping>, Problem>;
}

pub fn exactly_once_key() -> Key {
    Key::new(
        EXACTLY_ONCE,
        KeyType::Boolean,
        "Whether positions are stored with the rows, so that no record is written twice.",
    )
    .default(false)
}

pub struct SqlSink<C>(Delivery, PhantomData<C>);

fn endpoint<C: Class>(config: &Config) -> Result<Endpoint, Problem> {
    let endpoint = Endpoint::new(
        config.text(URL).unwrap_or_default(),
        config.text(C::USER_KEY),
        config.text("connection.password"),
    );
    endpoint.map_err(|reason| Problem::new(URL, format!("{URL}: {reason}")))
}

/// A class without the key always stores them.
fn stores_positions<C: Class>(config: &Config) -> bool {
    config.is_on(EXACTLY_ONCE) || C::keys().iter().all(|key| key.name != EXACTLY_ONCE)
}

impl<C: Class> Plugin for SqlSink<C> {
    const CLASS: &str = C::NAME;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let mut keys = vec![
            Key::new(URL, KeyType::String, "jdbc:postgresql://HOST:PORT/DATABASE, or likewise with mysql or mariadb.")
                .required()
                .grants(url_grant()),
            Key::new(C::USER_KEY, KeyType::String, "The database user.").importance(Importance::High),
            Key::new("connection.password", KeyType::Password, "The user's password.").importance(Importance::High),
        ];
        keys.extend(C::keys());
        keys.push(Placeholder::key());
        keys.push(
            Key::new(POSITIONS_TABLE, KeyType::String, "Where positions are stored. Created if missing.")
                .default("ferrule_positions")
                .non_empty(),
        );
        keys
    }

    fn validate(config: &Config) -> Vec<Problem> {
        endpoint::<C>(config).and_then(|endpoint| C::mapping(config, endpoint.dialect, "")).err().into_iter().collect()
    }
}

impl<C: Class> Sink for SqlSink<C> {
    fn start(config: &Config, group: &str) -> Result<Self> {
        let endpoint = endpoint::<C>(config)?;
        for name in &endpoint.ignored {
            runtime::log(Level::Warn, format!("the URL's parameter {name} has no effect"));
        }
        let mapping = C::mapping(config, endpoint.dialect, group)?;
        let table: String = config.get(POSITIONS_TABLE)?;
        let positions = stores_positions::<C>(config).then(|| Positions::new(endpoint.dialect, &table, group));
        Ok(Self(Delivery::start(endpoint, mapping, positions)?, PhantomData))
    }

    fn keeps_positions(&self) -> bool {
        self.0.mapping.keeps_positions()
    }

    fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        self.0.put(batch)
    }

    fn flush(&mut self, current: Offsets) -> Result<Offsets> {
        self.0.flush(&current).map(|()| current)
    }

    fn close(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.0.forget(partitions);
        Ok(())
    }

    fn alter_offsets(config: &Config, _: &OffsetChanges) -> Result<bool> {
        Ok(!stores_positions::<C>(config))
    }
}
