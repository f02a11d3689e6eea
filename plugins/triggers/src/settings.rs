//! The keys that say how the triggers are installed. The other keys are those of every polling connector.

use ferrule_lib_common::settings::{ConfigExt, choice, text};
use ferrule_sdk::prelude::*;

use crate::dialect::{Names, TriggerDialect};

const SCHEMA: &str = "trigger.schema";
pub const MODE: &str = "trigger.mode";
pub const DDL: &str = "trigger.ddl";
pub const ON_UNLOGGED: &str = "unlogged.changes.handling.mode";

pub struct TriggerSettings {
    pub dialect: &'static dyn TriggerDialect,
    pub names: Names,
    /// The task only drops the connector's objects.
    pub removes: bool,
    /// The task runs no DDL, but fails with the statements for an administrator to run.
    pub prints_ddl: bool,
    /// A dropped or detached partition fails the task.
    pub stops_at_unlogged: bool,
    pub is_strict: bool,
    /// The user's name as the database's catalogue has it.
    pub user: String,
}

impl TriggerSettings {
    pub fn keys(dialect: &dyn TriggerDialect) -> Vec<Key> {
        let mut keys = vec![
            text(SCHEMA, "Where the connector keeps its own tables. It is never captured.")
                .default(dialect.sql().default_schema)
                .non_empty(),
            choice(
                MODE,
                &["install", "remove"],
                "With remove, the triggers and change tables are dropped, and nothing is sent.",
            ),
            choice(
                DDL,
                &["run", "print"],
                "With print, the task fails with the statements for an administrator to run.",
            ),
        ];
        if dialect.sql().partitions_query.is_some() {
            let description = "Whether a dropped or detached partition, whose rows stay in its table's topic, stops the task. By default it does.";
            keys.push(text(ON_UNLOGGED, description).one_of_ignoring_case(&["fail", "skip"]));
        }
        keys
    }

    pub fn new(dialect: &'static dyn TriggerDialect, config: &Config) -> Self {
        let given = |key| config.given(key).unwrap_or_default();
        Self {
            dialect,
            names: Names::new(given(SCHEMA), given("topic.prefix")),
            removes: config.is(MODE, "remove"),
            prints_ddl: config.is(DDL, "print"),
            stops_at_unlogged: config.given(ON_UNLOGGED).map_or(config.is_strict(), |_| config.is(ON_UNLOGGED, "fail")),
            is_strict: config.is_strict(),
            user: dialect.user_name(given("database.user")),
        }
    }
}
