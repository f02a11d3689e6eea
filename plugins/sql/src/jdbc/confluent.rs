//! The keys of Confluent's JDBC sink.

use ferrule_lib_common::settings::{ConfigExt, choice, flag, text, time_zone};
use ferrule_lib_events::Placeholder;
use ferrule_sdk::prelude::*;

use super::names::NameRegistry;
use super::rows::RowMapping;
use super::settings::{self, FieldFilter, JdbcSettings, KeyMode, Removal};
use crate::dialect::Dialect;
use crate::model::Flavour;
use crate::task::Class;
use crate::writer::Mapping;

pub struct Confluent;

const FILLS_DEFAULTS: &str = "replace.null.with.default";
/// Keys that would change what is written, or who logs in.
const REFUSED: [&str; 3] = ["jdbc.credentials.provider.class", "timestamp.fields.list", "timestamp.precision.mode"];

impl Class for Confluent {
    const NAME: &str = "io.confluent.connect.jdbc.JdbcSinkConnector";
    const USER_KEY: &str = "connection.user";

    fn keys() -> Vec<Key> {
        vec![
            settings::insert_mode_key(),
            choice("pk.mode", &["none", "kafka", "record_key", "record_value"], "Where the key's columns come from."),
            Key::new(
                "pk.fields",
                KeyType::List,
                "Narrows the key's columns, or names those for a plain key or Kafka's coordinates.",
            ),
            Key::new(
                "delete.enabled",
                KeyType::Boolean,
                "Whether a tombstone deletes the row. Needs record_key. While it is unset, a delete is a bad record.",
            ),
            flag("auto.create", false, "Whether missing tables are created."),
            flag("auto.evolve", false, "Whether missing columns are added, and narrow ones widened."),
            text("table.name.format", "The table, with ${topic} filled in.").default("${topic}"),
            choice("quote.sql.identifiers", &["always", "never"], "Whether names keep their letter case."),
            Key::new("fields.whitelist", KeyType::List, "The only fields to write besides the key's."),
            text("db.timezone", "The zone in which a timestamp is written.").default("UTC"),
            flag(FILLS_DEFAULTS, false, "Whether a null is written as its field's default."),
            settings::exactly_once_key(),
            NameRegistry::key(),
        ]
    }

    fn mapping(config: &Config, dialect: &'static dyn Dialect, _: &str) -> Result<Box<dyn Mapping>, Problem> {
        // Confluent hands any other `connection.` key to the driver.
        let is_for_driver = |key: &str| {
            key.strip_prefix("connection.")
                .is_some_and(|name| !["url", "user", "password", "attempts", "backoff.ms"].contains(&name))
        };
        if let Some(key) = config.settings().keys().find(|key| REFUSED.contains(&key.as_str()) || is_for_driver(key)) {
            return Err(settings::unsupported_key(key));
        }
        if config.is("date.timezone", "DB_TIMEZONE") && !config.is("db.timezone", "UTC") {
            return Err(Problem::new(
                "date.timezone",
                "date.timezone must be UTC: a date is never moved to another day",
            ));
        }
        let settings = JdbcSettings {
            flavour: Flavour::Confluent,
            is_strict: config.is_strict(),
            insert_mode: settings::insert_mode(config),
            key_mode: KeyMode::named(config.text("pk.mode")),
            key_fields: config.list("pk.fields"),
            has_one_topic: config.list("topics").len() == 1,
            deletes: Removal::read(config, "delete.enabled"),
            truncates: Removal::Skipped,
            creates_tables: config.is_on("auto.create"),
            alters_tables: config.is_on("auto.evolve"),
            is_read_only: false,
            table_format: config.text("table.name.format").unwrap_or_default().into(),
            quotes_names: config.is("quote.sql.identifiers", "always"),
            filter: FieldFilter { include: config.list("fields.whitelist"), exclude: Vec::new() },
            zone: time_zone("db.timezone", config.text("db.timezone"))?,
            postgis_schema: String::new(),
            reduces: false,
            placeholder: Placeholder::new(config)?,
            fills_defaults: config.is_on(FILLS_DEFAULTS),
        };
        Ok(Box::new(RowMapping::new(settings, config, dialect)?))
    }

    fn is_exactly_once(config: &Config) -> bool {
        config.is_on(settings::EXACTLY_ONCE)
    }

    fn differences(config: &Config) -> Vec<String> {
        let nulls = format!("A null is written as null. Set {FILLS_DEFAULTS}=true to write the field's default");
        let mut differences = settings::strict_differences(config, &[]);
        if !config.is_on(FILLS_DEFAULTS) {
            differences.push(nulls);
        }
        differences
    }
}
