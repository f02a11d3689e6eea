//! The keys that say how a capture connector reaches its database.

use ferrule_lib_capture_driver::is_old_key;
use ferrule_lib_capture_driver::keys;
use ferrule_lib_common::settings::{ConfigExt, millis, text};
use ferrule_lib_sql::{Endpoint, Protocol, RefusedLogin, Timeouts, Tls, is_security_or_session_parameter};
use ferrule_sdk::prelude::*;

use crate::dialect::Dialect;

pub const HOST: &str = "database.hostname";
pub const PORT: &str = "database.port";
pub const USER: &str = "database.user";
pub const PASSWORD: &str = "database.password";
pub const DEFAULT_QUERY_TIMEOUT: Duration = Duration::from_secs(600);
const STATEMENTS: &str = "database.initial.statements";
const CONNECT_TIMEOUT: &str = "connect.timeout.ms";
const QUERY_TIMEOUT: &str = "database.query.timeout.ms";

pub struct Connection {
    pub endpoint: Endpoint,
    pub initial_statements: Vec<String>,
}

/// Reports an error of validation under the key that is most likely at fault.
pub fn connection_problem(error: &Error) -> Problem {
    let key = match RefusedLogin::of(&error.message) {
        Some(RefusedLogin::User) => USER,
        Some(RefusedLogin::Password) => PASSWORD,
        Some(RefusedLogin::Database) => "database.dbname",
        None => HOST,
    };
    Problem::new(key, format!("Unable to connect: {error}"))
}

/// The value of a parameter that Debezium would hand to its JDBC driver.
pub fn driver_parameter<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
    ["database", "driver"].into_iter().find_map(|prefix| config.given(&format!("{prefix}.{name}")))
}

/// The config's keys that Debezium would hand to its JDBC driver.
pub fn driver_keys(config: &Config) -> impl Iterator<Item = &String> {
    config
        .settings()
        .keys()
        .filter(|key| key.starts_with("driver.") || (key.starts_with("database.") && !is_old_key(key)))
}

/// The JDBC driver's own timeouts win over the keys. They count in the unit of the driver for `protocol`.
pub fn timeouts(config: &Config, protocol: Protocol) -> Result<Timeouts, Problem> {
    let limit = |key| Some(config.duration(key)).filter(|limit| !limit.is_zero()).unwrap_or(Timeouts::UNLIMITED);
    let from_keys = Timeouts { login: limit(CONNECT_TIMEOUT), query: limit(QUERY_TIMEOUT) };
    let mut last_read = HOST.to_owned();
    let timeouts = from_keys.with_driver_parameters(protocol, |name| {
        last_read = format!("database.{name}");
        driver_parameter(config, name).map(Into::into)
    });
    timeouts.map_err(|reason| Problem::new(last_read, reason))
}

pub fn initial_statements(config: &Config) -> Vec<String> {
    let escaped = config.given(STATEMENTS).unwrap_or_default().replace(";;", "\0");
    escaped.split(';').filter(|sql| !sql.trim().is_empty()).map(|sql| sql.replace('\0', ";")).collect()
}

impl Connection {
    pub fn keys(default_port: u16, privileges: &str) -> Vec<Key> {
        vec![
            text(HOST, "The server's name or address.").required().non_empty().grants(Grant::Host(PORT.into())),
            Key::new(PORT, KeyType::Int, "The server's port.").default(default_port).between(1, 65_535),
            text(USER, &format!("The user, who needs {privileges}.")).required(),
            Key::new(PASSWORD, KeyType::Password, "The user's password.").importance(Importance::High),
            text(
                STATEMENTS,
                "Statements to run on each new connection, separated by semicolons. Write ;; for a semicolon inside one.",
            ),
            millis(CONNECT_TIMEOUT, 30_000, "How long connecting and logging in may take."),
            millis(
                QUERY_TIMEOUT,
                DEFAULT_QUERY_TIMEOUT.as_millis() as u64,
                "How long the server may be silent after a query. 0 is no limit.",
            ),
            keys::max_retries(),
        ]
    }

    /// Refuses each JDBC parameter that affects security or the session, unless the connector says that it `is_honoured`.
    pub fn new(
        config: &Config,
        dialect: &dyn Dialect,
        tls: Tls,
        is_honoured: impl Fn(&str) -> bool,
    ) -> Result<Self, Problem> {
        if let Some(key) = driver_keys(config).find(|key| is_security_or_session_parameter(key) && !is_honoured(key)) {
            return Err(Problem::new(key, format!("{key} is not supported. For TLS use {}", dialect.tls_keys())));
        }
        let protocol = dialect.protocol();
        let host = (config.given(HOST).unwrap_or_default().into(), config.get(PORT).unwrap_or_default());
        let mut endpoint = Endpoint::of_host(protocol, host, tls, timeouts(config, protocol)?);
        endpoint.database = dialect.database(config).unwrap_or_default().into();
        endpoint.user = config.given(USER).unwrap_or_default().into();
        endpoint.password = config.text(PASSWORD).unwrap_or_default().into();
        endpoint.may_fetch_key =
            driver_parameter(config, "allowPublicKeyRetrieval").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if let Some(options) = driver_parameter(config, "options") {
            endpoint.session.push(("options", options.into()));
        }
        Ok(Self { endpoint, initial_statements: initial_statements(config) })
    }
}
