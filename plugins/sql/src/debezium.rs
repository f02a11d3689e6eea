//! The keys of Debezium's JDBC sink.

use ferrule_plugin_lib::capture::Placeholder;
use ferrule_plugin_lib::settings::{Read, choice, flag, time_zone};
use ferrule_plugin_lib::sql::Dialect;
use ferrule_sdk::prelude::*;

use crate::classes::{Class, exactly_once_key};
use crate::delivery::Mapping;
use crate::rows::{FieldFilter, Flavour, KeyMode, RowRules, Rows};
use crate::statements::Verb;

pub struct Debezium;

/// Keys that name a Java class, with the end of the one whose behaviour is built in.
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
            choice(
                "insert.mode",
                &["insert", "upsert", "update"],
                "How a row is written. Only upsert and update are safe to repeat.",
            ),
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
            flag("delete.enabled", false, "Whether deletes and tombstones delete the row. Needs record_key."),
            flag("truncate.enabled", false, "Whether a truncate event empties the table."),
            choice("schema.evolution", &["none", "basic"], "With basic, missing tables and columns are created."),
            Key::new(
                "collection.name.format",
                KeyType::String,
                "The table, with ${topic} and ${source.FIELD} filled in. By default ${topic}.",
            ),
            flag("quote.identifiers", false, "Whether names keep their letter case."),
            Key::new("field.include.list", KeyType::List, "The only fields to write, each as FIELD or TOPIC:FIELD."),
            Key::new("field.exclude.list", KeyType::List, "Fields not to write, each as FIELD or TOPIC:FIELD."),
            Key::new(
                "use.time.zone",
                KeyType::String,
                "The zone in which an instant is written to a column that has none. By default UTC.",
            ),
            Key::new("dialect.postgres.postgis.schema", KeyType::String, "Where PostGIS is installed.")
                .default("public"),
            flag(
                "use.reduction.buffer",
                false,
                "Whether, of several changes to a key in one statement, only the last is written.",
            ),
            exactly_once_key(),
        ]
    }

    fn mapping(config: &Config, dialect: Dialect, _: &str) -> Result<Box<dyn Mapping>, Problem> {
        if let Some((key, _)) =
            STRATEGIES.iter().find(|(key, built_in)| config.text(key).is_some_and(|class| !class.ends_with(built_in)))
        {
            return Err(Problem::new(
                *key,
                format!("{key}: Ferrule cannot run Java classes. Use collection.name.format or a transform"),
            ));
        }
        let either = |key, old| config.text(key).or(config.text(old));
        let creates = config.is("schema.evolution", "basic");
        let rules = RowRules {
            flavour: Flavour::Debezium,
            verb: Verb::named(config.text("insert.mode")),
            key_mode: KeyMode::named(config.text("primary.key.mode")),
            key_fields: config.list("primary.key.fields"),
            deletes: config.is_on("delete.enabled"),
            truncates: config.is_on("truncate.enabled"),
            creates_tables: creates,
            adds_columns: creates,
            table_format: either("collection.name.format", "table.name.format").unwrap_or("${topic}").into(),
            keeps_case: config.is_on("quote.identifiers"),
            filter: FieldFilter {
                include: config.list("field.include.list"),
                exclude: config.list("field.exclude.list"),
            },
            zone: time_zone("use.time.zone", either("use.time.zone", "database.time_zone"))?,
            postgis_schema: config.text("dialect.postgres.postgis.schema").unwrap_or_default().into(),
            placeholder: Placeholder::new(config)?,
            fills_defaults: false,
            reduces: config.is_on("use.reduction.buffer"),
        };
        Ok(Box::new(Rows::new(rules, dialect)?))
    }
}
