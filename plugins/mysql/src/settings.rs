//! The connector's config.

use std::rc::Rc;

use ferrule_lib_capture_driver::{FailureHandling, Filter};
use ferrule_lib_capture_relational::parallel::Parallelism;
use ferrule_lib_capture_relational::{Rules, SnapshotRules};
use ferrule_lib_capture_sql::{Connection, MySqlDialect, driver_parameter};
use ferrule_lib_common::settings::{ConfigExt, choice, flag, millis, text, time_zone};
use ferrule_lib_sql::{Tls, TlsFiles};
use ferrule_sdk::prelude::*;
use jiff::tz::TimeZone;

use crate::columns::definition::TableId;
use crate::columns::{BooleanConverter, TypeMapping, Unsigned};

pub const SERVER_ID: &str = "database.server.id";
const ON_BAD_EVENT: &str = "event.processing.failure.handling.mode";
const ON_BAD_SCHEMA: &str = "inconsistent.schema.handling.mode";
pub const ON_UNLOGGED: &str = "unlogged.changes.handling.mode";
pub const UNSIGNED: &str = "bigint.unsigned.handling.mode";
const TLS_MODE: &str = "database.ssl.mode";
pub const ONLY_CAPTURED_DDL: &str = "schema.history.internal.store.only.captured.tables.ddl";
const BUILT_IN: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    /// Writes wait until the position and the definitions are read.
    Minimal,
    /// Writes wait until the rows are read too.
    Extended,
    None,
}

pub struct Settings {
    pub rules: Rc<Rules>,
    pub snapshot: SnapshotRules,
    pub threads: Parallelism,
    pub type_mapping: TypeMapping,
    pub connection: Connection,
    pub server_id: u32,

    /// The time zone of sessions that do not set their own.
    pub server_zone: TimeZone,
    pub locking: Locking,
    pub lock_timeout: Duration,
    pub sends_schema_changes: bool,
    /// A snapshot does not read the definitions of other tables.
    reads_only_captured_definitions: bool,
    /// Other tables are left out of the schema-change topic.
    pub sends_only_captured_ddl: bool,
    pub includes_query: bool,

    /// The servers whose row changes are sent.
    pub gtid_sources: Filter,
    pub filters_by_gtid: bool,
    pub ignores_gtids: bool,
    pub on_bad_event: FailureHandling,
    pub on_bad_schema: FailureHandling,
    pub stops_at_unlogged: bool,
    /// It is false if `errors.strict=false` asks for Debezium's behaviour.
    pub is_strict: bool,

    databases: Filter,
    ignores_built_in: bool,
}

impl Settings {
    pub fn keys(default_tls: &str) -> Vec<Key> {
        let secret = |name, about| Key::new(name, KeyType::Password, about);
        let tls_modes = [
            "disabled",
            "preferred",
            "required",
            "verify_ca",
            "verify_identity",
            "disable",
            "trust",
            "verify-ca",
            "verify-full",
        ];
        let time_modes =
            ["adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds", "structured"];
        let locking = ["minimal", "extended", "none", "minimal_percona", "minimal_percona_no_table_locks"];
        let on_failure = ["fail", "warn", "skip", "ignore"];
        let own = vec![
            Key::new(SERVER_ID, KeyType::Long, "A number that no server and no other replica has.")
                .required()
                .between(1, u32::MAX.into()),
            choice(TLS_MODE, &tls_modes, "Whether the connection is encrypted, and what is verified.")
                .default(default_tls),
            text("database.ssl.truststore", "A JKS or PKCS#12 file with the certificates to trust.")
                .grants(Grant::ReadPath),
            secret("database.ssl.truststore.password", "The trust store's password."),
            text("database.ssl.keystore", "A JKS or PKCS#12 file with the client's key.").grants(Grant::ReadPath),
            secret("database.ssl.keystore.password", "The key store's password."),
            text("database.include.list", "Regular expressions for the databases to capture.")
                .importance(Importance::High),
            text("database.exclude.list", "Regular expressions for the databases not to capture."),
            flag("table.ignore.builtin", true, "Whether the server's own databases are left out."),
            flag("include.schema.changes", true, "Whether DDL is sent to the topic that has the prefix as its name."),
            Key::new(
                ONLY_CAPTURED_DDL,
                KeyType::Boolean,
                "With false, the DDL of tables that are not captured is sent too. With true, their definitions are not even read.",
            ),
            flag("include.query", false, "Whether events have the statement, where the server logs it."),
            choice("time.precision.mode", &time_modes, "How dates and times are sent."),
            text(UNSIGNED, "With precise, a decimal. With long, values from 2^63 wrap to negative. Unset, they stop the task.")
                .one_of_ignoring_case(&["long", "precise"]),
            flag("enable.time.adjuster", false, "Whether the years 0 to 99 stand for 1970 to 2069."),
            Key::new("converters", KeyType::List, "Names, each with a NAME.type that is TinyIntOneToBooleanConverter."),
            choice("snapshot.locking.mode", &locking, "How long writes wait for a snapshot."),
            millis("snapshot.lock.timeout.ms", 10_000, "How long a snapshot waits for its lock."),
            text(
                "gtid.source.includes",
                "Regular expressions for the UUIDs of the servers whose row changes are sent.",
            ),
            text("gtid.source.excludes", "Regular expressions for the UUIDs of the servers whose row changes are not sent."),
            flag("gtid.source.filter.dml.events", true, "Whether gtid.source.includes and gtid.source.excludes apply to row changes."),
            flag(
                "gtid.ignore.on.recovery",
                false,
                "Whether to resume by file and position although the offset has GTIDs.",
            ),
            choice(
                ON_BAD_EVENT,
                &on_failure,
                "Whether a change that cannot be captured stops the task, or is counted and lost.",
            ),
            choice(ON_BAD_SCHEMA, &on_failure, "Whether a row whose table's definition is not certain stops the task, or is counted and lost."),
            text(
                ON_UNLOGGED,
                "Whether a cascading foreign key or a dropped partition, whose rows the binlog lacks, stops the task. By default it does.",
            )
            .one_of_ignoring_case(&["fail", "skip"]),
        ];
        [
            Connection::keys(3306, "SELECT, RELOAD, REPLICATION SLAVE and REPLICATION CLIENT"),
            own,
            Rules::keys(),
            SnapshotRules::keys(),
            Parallelism::keys(),
        ]
        .concat()
    }

    pub fn new(connector: &'static str, config: &Config) -> Result<Self, Problem> {
        let zone = ["connectionTimeZone", "serverTimezone", "timezone"]
            .into_iter()
            .find_map(|name| driver_parameter(config, name));
        let zone = zone.filter(|zone| !["server", "local", "auto"].contains(&zone.to_ascii_lowercase().as_str()));
        let gtid_sources = Filter::read(config, "gtid.source.includes", "gtid.source.excludes")?;
        let rules = Rules::new(connector, config)?;
        let is_strict = config.is_strict();
        let includes_query = config.is_on("include.query");
        if includes_query && is_strict && rules.hides_columns() {
            return Err(Problem::new(
                "include.query",
                "A statement's text has the values of masked and excluded columns. Remove include.query, or the masks and column lists",
            ));
        }
        let is_set_or_strict = |key: &str, value: &str| config.given(key).map_or(is_strict, |_| config.is(key, value));
        Ok(Self {
            rules: rules.into(),
            snapshot: SnapshotRules::new(config)?,
            threads: Parallelism::new(config)?,
            type_mapping: TypeMapping {
                unsigned: match config.chosen(UNSIGNED).as_str() {
                    "precise" => Unsigned::Precise,
                    "" if is_strict => Unsigned::Checked,
                    _ => Unsigned::Wrapped,
                },
                is_strict,
                adjusts_years: config.is_on("enable.time.adjuster"),
                booleans: config
                    .list("converters")
                    .iter()
                    .map(|name| BooleanConverter::new(config, name))
                    .collect::<Result<_, _>>()?,
            },
            connection: connection(config)?,
            server_id: config.get(SERVER_ID).unwrap_or_default(),

            server_zone: time_zone("database.connectionTimeZone", zone)?,
            locking: match config.chosen("snapshot.locking.mode").as_str() {
                "extended" => Locking::Extended,
                "none" => Locking::None,
                _ => Locking::Minimal,
            },
            lock_timeout: config.duration("snapshot.lock.timeout.ms"),
            sends_schema_changes: config.is_on("include.schema.changes"),
            reads_only_captured_definitions: config.is_on(ONLY_CAPTURED_DDL),
            sends_only_captured_ddl: is_set_or_strict(ONLY_CAPTURED_DDL, "true"),
            includes_query,

            filters_by_gtid: config.is_on("gtid.source.filter.dml.events") && !gtid_sources.is_empty(),
            gtid_sources,
            ignores_gtids: config.is_on("gtid.ignore.on.recovery"),
            on_bad_event: FailureHandling::read(config, ON_BAD_EVENT, "events_lost"),
            on_bad_schema: FailureHandling::read(config, ON_BAD_SCHEMA, "events_undecodable"),
            stops_at_unlogged: is_set_or_strict(ON_UNLOGGED, "fail"),
            is_strict,

            databases: Filter::read(config, "database.include.list", "database.exclude.list")?,
            ignores_built_in: config.is_on("table.ignore.builtin"),
        })
    }

    pub fn captures_database(&self, database: &str) -> bool {
        !(self.ignores_built_in && BUILT_IN.contains(&database)) && self.databases.keeps(database)
    }

    pub fn captures(&self, id: &TableId) -> bool {
        self.captures_name(&id.database, &id.to_string())
    }

    /// `name` includes the database.
    pub fn captures_name(&self, database: &str, name: &str) -> bool {
        (self.captures_database(database) && self.rules.tables.keeps(name)) || self.rules.signals.is_table(name)
    }

    pub fn sends_ddl_of(&self, id: &TableId) -> bool {
        if self.sends_only_captured_ddl { self.captures(id) } else { self.reads_definition_of(id) }
    }

    /// Whether a snapshot reads the table's definition.
    pub fn reads_definition_of(&self, id: &TableId) -> bool {
        self.captures(id) || (!self.reads_only_captured_definitions && self.captures_database(&id.database))
    }
}

fn connection(config: &Config) -> Result<Connection, Problem> {
    let known = Settings::keys("");
    let mode = config.chosen(TLS_MODE);
    // `useSSL=false` changes nothing under the modes that do not require TLS.
    let is_redundant = |key: &str| {
        key.ends_with(".useSSL") && config.is(key, "false") && !["required", "trust"].contains(&mode.as_str())
    };
    let store = |kind: &str| {
        let path = config.given(&format!("database.ssl.{kind}"))?.into();
        Some(TlsFiles::JavaStore {
            path,
            password: config.given(&format!("database.ssl.{kind}.password")).map(Into::into),
        })
    };
    let tls = Tls::new(&mode, store("truststore"), store("keystore")).expect("the key's rule has checked it");
    Connection::new(config, &MySqlDialect, tls, |key| is_redundant(key) || known.iter().any(|known| known.name == key))
}
