//! The keys of Debezium's JDBC sink.

use ferrule_lib_common::settings::{ConfigExt, choice, flag, text, time_zone};
use ferrule_lib_events::Placeholder;
use ferrule_lib_sql::is_security_or_session_parameter;
use ferrule_sdk::prelude::*;

use super::names::NameRegistry;
use super::rows::RowMapping;
use super::settings::{self, FieldFilter, JdbcSettings, KeyMode, Removal};
use crate::dialect::Dialect;
use crate::model::Flavour;
use crate::task::Class;
use crate::writer::Mapping;

pub struct Debezium;

/// The keys that name a Java class, each with the ending of the one class whose behaviour is built in.
const STRATEGIES: [(&str, &str); 3] = [
    ("collection.naming.strategy", ".DefaultCollectionNamingStrategy"),
    ("table.naming.strategy", ".DefaultTableNamingStrategy"),
    ("column.naming.strategy", ".DefaultColumnNamingStrategy"),
];

impl Class for Debezium {
    const NAME: &str = "io.debezium.connector.jdbc.JdbcSinkConnector";
    const USER_KEY: &str = "connection.username";

    fn keys() -> Vec<Key> {
        vec![
            settings::insert_mode_key(),
            choice(
                "primary.key.mode",
                &["none", "kafka", "record_key", "record_value", "record_header"],
                "Where the key's columns come from.",
            ),
            Key::new(
                "primary.key.fields",
                KeyType::List,
                "Narrows the key's columns, or names the one for a plain key.",
            ),
            Key::new(
                "delete.enabled",
                KeyType::Boolean,
                "Whether deletes and tombstones delete the row. Needs record_key. While it is unset, a delete is a bad record.",
            ),
            Key::new(
                "truncate.enabled",
                KeyType::Boolean,
                "Whether a truncate event empties the table. By default as delete.enabled, if the table is named after its topic and that has one partition.",
            ),
            choice(
                "schema.evolution",
                &["none", "basic"],
                "With basic, missing tables and columns are created, and narrow ones widened.",
            ),
            text(
                "collection.name.format",
                "The table, with ${topic} and ${source.FIELD} filled in. By default ${topic}.",
            ),
            flag("quote.identifiers", false, "Whether names keep their letter case."),
            Key::new("field.include.list", KeyType::List, "The only fields to write, each as FIELD or TOPIC:FIELD."),
            Key::new("field.exclude.list", KeyType::List, "Fields not to write, each as FIELD or TOPIC:FIELD."),
            text("use.time.zone", "The zone in which an instant is written to a column that has none. By default UTC."),
            text("dialect.postgres.postgis.schema", "Where PostGIS is installed.").default("public"),
            flag(
                "use.reduction.buffer",
                false,
                "Whether, of several changes to a key in one statement, only the last is written.",
            ),
            settings::exactly_once_key(),
            NameRegistry::key(),
        ]
    }

    fn mapping(config: &Config, dialect: &'static dyn Dialect, _: &str) -> Result<Box<dyn Mapping>, Problem> {
        if let Some((key, _)) =
            STRATEGIES.iter().find(|(key, built_in)| config.text(key).is_some_and(|class| !class.ends_with(built_in)))
        {
            return Err(Problem::new(
                *key,
                format!("{key}: Ferrule cannot run Java classes. Use collection.name.format or a transform"),
            ));
        }
        // Debezium hands these to the driver.
        let is_for_driver =
            |key: &&String| key.starts_with("hibernate.connection.") && is_security_or_session_parameter(key);
        if let Some(key) = config.settings().keys().find(is_for_driver) {
            return Err(settings::unsupported_key(key));
        }
        let new_or_old = |key, old| config.text(key).or(config.text(old));
        let creates = config.is("schema.evolution", "basic");
        let settings = JdbcSettings {
            flavour: Flavour::Debezium,
            is_strict: config.is_strict(),
            insert_mode: settings::insert_mode(config),
            key_mode: KeyMode::named(config.text("primary.key.mode")),
            key_fields: config.list("primary.key.fields"),
            has_one_topic: config.list("topics").len() == 1,
            deletes: Removal::read(config, "delete.enabled"),
            truncates: Removal::read(config, "truncate.enabled"),
            creates_tables: creates,
            alters_tables: creates,
            is_read_only: false,
            table_format: new_or_old("collection.name.format", "table.name.format").unwrap_or("${topic}").into(),
            quotes_names: config.is_on("quote.identifiers"),
            filter: FieldFilter {
                include: config.list("field.include.list"),
                exclude: config.list("field.exclude.list"),
            },
            zone: time_zone("use.time.zone", new_or_old("use.time.zone", "database.time_zone"))?,
            postgis_schema: config.text("dialect.postgres.postgis.schema").unwrap_or_default().into(),
            placeholder: Placeholder::new(config)?,
            fills_defaults: false,
            reduces: config.is_on("use.reduction.buffer"),
        };
        Ok(Box::new(RowMapping::new(settings, config, dialect)?))
    }

    fn is_exactly_once(config: &Config) -> bool {
        config.is_on(settings::EXACTLY_ONCE)
    }

    fn differences(config: &Config) -> Vec<String> {
        settings::strict_differences(config, &["delete.enabled", "truncate.enabled"])
    }
}
