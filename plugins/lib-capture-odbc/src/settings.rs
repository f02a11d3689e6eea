//! The keys that every polling connector takes.

use std::rc::Rc;

use ferrule_lib_capture_driver::Filter;
use ferrule_lib_capture_relational::{Events, Rules, SignalRules, SnapshotRules};
use ferrule_lib_capture_sql::connection::{self, Connection, HOST, PASSWORD, PORT, USER};
use ferrule_lib_common::settings::{ConfigExt, choice, text};
use ferrule_lib_sql::{Protocol, Timeouts, Tls, TlsFiles, is_security_or_session_parameter};
use ferrule_sdk::odbc::{Session, Target};
use ferrule_sdk::prelude::*;

use crate::database::{Dialect, TypeOptions};

const DATABASE: &str = "database.dbname";
const TLS_MODE: &str = "database.sslmode";
const TLS_MODES: [&str; 5] = ["disable", "prefer", "require", "verify-ca", "verify-full"];
const ROOTS: &str = "database.sslrootcert";
const DB2_ROOTS: &str = "database.sslCertLocation";
const TRUST_STORE: &str = "database.sslTrustStoreLocation";
const TRUST_STORE_PASSWORD: &str = "database.sslTrustStorePassword";
/// The flags that tell Db2's and HANA's JDBC drivers to use TLS.
const TLS_FLAGS: [&str; 2] = ["database.sslConnection", "database.encrypt"];
const TIME_MODE: &str = "time.precision.mode";
const POLL_INTERVAL: &str = "poll.interval.ms";
const CHECK_INTERVAL: &str = "table.check.interval.ms";
const NO_SIGNALS: &str = "this connector takes no signals, and makes no incremental snapshots";
/// Each of these keys is refused, for the reason beside it, unless it is unset or false.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("signal.data.collection", NO_SIGNALS),
    ("incremental.snapshot.initial", NO_SIGNALS),
    ("incremental.snapshot.new.tables", NO_SIGNALS),
    ("provide.transaction.metadata", "this connector does not report transactions"),
    ("include.schema.changes", "this connector has no topic for schema changes"),
    ("include.schema.comments", "this connector does not read comments"),
    ("converters", "Ferrule cannot run Java classes"),
];

pub struct PollingSettings {
    pub dialect: &'static dyn Dialect,
    pub rules: Rc<Rules>,
    pub snapshot: SnapshotRules,
    pub types: TypeOptions,
    pub poll_interval: Duration,
    /// How often the catalogue is read again.
    pub check_interval: Duration,
    schemas: Filter,
    pub host: String,
    pub port: u16,
    pub database: String,
    user: String,
    password: String,
    tls: Tls,
    pub(crate) timeouts: Timeouts,
    initial_statements: Vec<String>,
}

fn tls(dialect: &dyn Dialect, config: &Config) -> Result<Tls, Problem> {
    let pem = config.given(ROOTS).or(config.given(DB2_ROOTS)).map(|path| TlsFiles::PemFiles(vec![path.into()]));
    let password = config.text(TRUST_STORE_PASSWORD).map(Into::into);
    let store = config.given(TRUST_STORE).map(|path| TlsFiles::JavaStore { path: path.into(), password });
    let mode = match config.given(TLS_MODE) {
        Some(mode) => mode,
        None if TLS_FLAGS.iter().any(|key| config.is_on(key)) => dialect.info().flagged_tls_mode,
        None => dialect.default_tls_mode(config),
    };
    Tls::new(mode, pem.or(store), None)
        .ok_or_else(|| Problem::invalid(TLS_MODE, mode, format!("Choose from {}", TLS_MODES.join(", "))))
}

fn check_supported(dialect: &dyn Dialect, config: &Config) -> Result<(), Problem> {
    for (key, reason) in UNSUPPORTED {
        if config.given(key).is_some() && !config.is(key, "false") {
            return Err(Problem::new(key, format!("Remove {key}: {reason}")));
        }
    }
    let known = PollingSettings::keys(dialect);
    for key in connection::driver_keys(config) {
        let must_not_be_ignored = is_security_or_session_parameter(key)
            || ["encrypt", "security", "options"].iter().any(|word| key.to_ascii_lowercase().contains(word));
        if must_not_be_ignored && known.iter().all(|known| known.name != *key) {
            return Err(Problem::new(key, format!("{key} is not supported. For TLS use {TLS_MODE} and {ROOTS}")));
        }
    }
    Ok(())
}

impl PollingSettings {
    pub fn keys(dialect: &dyn Dialect) -> Vec<Key> {
        let info = dialect.info();
        let mut keys =
            [Connection::keys(info.default_port, info.privileges), Rules::keys(), SnapshotRules::keys()].concat();
        let signal_keys = SignalRules::keys();
        keys.retain(|key| {
            signal_keys.iter().all(|signal| signal.name != key.name)
                && UNSUPPORTED.iter().all(|(name, _)| *name != key.name)
        });
        let database = text(DATABASE, "The database, or for HANA the tenant.");
        let interval = |name, default, about| Key::new(name, KeyType::Int, about).default(default).at_least(1);
        let time_modes =
            ["adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"];
        keys.extend([
            if info.needs_database { database.required() } else { database },
            text(TLS_MODE, "Whether TLS is used, and what is checked.").one_of_ignoring_case(&TLS_MODES),
            text(ROOTS, "A PEM file with the certificates to trust.").grants(Grant::ReadPath),
            text(DB2_ROOTS, "The name that Db2's JDBC driver has for database.sslrootcert.").grants(Grant::ReadPath),
            text(TRUST_STORE, "A JKS or PKCS#12 file with the certificates to trust.").grants(Grant::ReadPath),
            Key::new(TRUST_STORE_PASSWORD, KeyType::Password, "The trust store's password."),
            text("schema.include.list", "Regular expressions for the schemas to capture."),
            text("schema.exclude.list", "Regular expressions for the schemas not to capture."),
            choice(TIME_MODE, &time_modes, "How dates and times are sent."),
            interval(POLL_INTERVAL, 500, "The wait after a poll that finds nothing."),
            interval(CHECK_INTERVAL, 10_000, "How often the catalogue is read for new and altered tables."),
        ]);
        keys.extend(TLS_FLAGS.map(|name| Key::new(name, KeyType::Boolean, "A JDBC driver's way to ask for TLS.")));
        keys
    }

    pub fn new(dialect: &'static dyn Dialect, config: &Config) -> Result<Rc<Self>, Problem> {
        check_supported(dialect, config)?;
        let given = |key| config.given(key).unwrap_or_default().to_owned();
        let adapts_times = config.chosen(TIME_MODE).starts_with("adaptive");
        Ok(Rc::new(Self {
            dialect,
            rules: Rules::new(dialect.info().connector, config)?.into(),
            snapshot: SnapshotRules::new(config)?,
            tls: tls(dialect, config)?,
            // For every dialect, parameters such as `database.loginTimeout` count seconds.
            timeouts: connection::timeouts(config, Protocol::Postgres)?,
            types: TypeOptions { adapts_times, is_strict: config.is_strict() },
            poll_interval: config.duration(POLL_INTERVAL),
            check_interval: config.duration(CHECK_INTERVAL),
            schemas: Filter::read(config, "schema.include.list", "schema.exclude.list")?,
            host: given(HOST),
            port: config.get(PORT).unwrap_or_default(),
            database: given(DATABASE),
            user: given(USER),
            password: config.text(PASSWORD).unwrap_or_default().into(),
            initial_statements: connection::initial_statements(config),
        }))
    }

    pub fn captures(&self, schema: &str, table: &str) -> bool {
        self.schemas.keeps(schema) && self.rules.tables.keeps(&format!("{schema}.{table}"))
    }

    /// `source_fields` follow `schema` and `table` in the `source` block.
    pub fn events(&self, source_fields: Vec<(&str, Schema)>) -> Events {
        let names = ["schema", "table"].map(|name| (name, Schema::new(Type::String)));
        Events::new(self.rules.clone(), names.into_iter().chain(source_fields).collect())
    }

    pub(crate) fn connect(&self, query_timeout: Duration) -> Result<Session> {
        let info = self.dialect.info();
        let (tls, roots) = self.tls.for_odbc()?;
        let target = Target {
            dialect: info.driver,
            host: self.host.clone(),
            port: self.port,
            database: self.database.clone(),
            user: self.user.clone(),
            password: self.password.clone(),
            tls,
            roots,
        };
        let mut session = Session::connect(target, self.timeouts.login, query_timeout)?;
        for sql in info.session_statements.iter().copied().chain(self.initial_statements.iter().map(String::as_str)) {
            session.execute(sql, &[])?;
        }
        Ok(session)
    }
}
