//! Where a database is and how to log in, from a `jdbc:` URL. Errors never quote it, since it may hold a password.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::{Duration, Grant};
use percent_encoding::percent_decode_str;

use crate::tls::Tls;

const SCHEMES: [(&str, Protocol, u16); 3] = [
    ("jdbc:postgresql", Protocol::Postgres, 5432),
    ("jdbc:mysql", Protocol::MySql, 3306),
    ("jdbc:mariadb", Protocol::MySql, 3306),
];
/// A statement has no limit while the server says that it is working on it.
const DEFAULT_TIMEOUTS: Timeouts = Timeouts { login: Duration::from_secs(20), query: Timeouts::UNLIMITED };
const UTC: &[&str] = &["utc", "gmt", "z", "etc/utc", "+00:00", " 00:00"];
const ZONE_REMEDY: &str = "Sessions are in UTC. Set the connector's use.time.zone or db.timezone";
const ADDRESS_REMEDY: &str = "Name the host, the port and the database before the question mark";
const URL_FORM: &str = "write it as jdbc:postgresql://HOST:PORT/DATABASE, or likewise with mysql or mariadb";
/// The parameters of PostgreSQL's Java driver that become settings of the session.
const POSTGRES_SETTINGS: [(&str, &str); 3] =
    [("currentschema", "search_path"), ("applicationname", "application_name"), ("options", "options")];
/// Parameters that would change what is written, where or by whom, and are refused. Each entry has their names, the
/// values that are harmless because they ask for what is done anyway, and the remedy.
const RESTRICTED: [(&[&str], &[&str], &str); 7] = [
    (&["servertimezone", "connectiontimezone", "timezone"], UTC, ZONE_REMEDY),
    (&["host", "port", "dbname", "database", "pghost", "pgport", "pgdbname", "service"], &[], ADDRESS_REMEDY),
    (&["localsocket", "pipe"], &[], ADDRESS_REMEDY),
    (&["targetservertype"], &["any", "primary", "master", "preferprimary"], "Rows go to the host that takes writes"),
    (&["sendfractionalseconds", "sendfractionalsecondsfortime", "jdbccomplianttruncation"], &["true"], "Remove it"),
    (&["readonly", "usespnego", "jaaslogin"], &["false"], "Remove it"),
    (
        &[
            "initsql",
            "queryinterceptors",
            "connectionlifecycleinterceptors",
            "propertiestransform",
            "useconfigs",
            "replication",
            "credentialtype",
            "kerberosservername",
            "jaasapplicationname",
            "password1",
            "password2",
            "password3",
        ],
        &[],
        "Remove it",
    ),
];

/// The wire protocols that this crate has a client for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Postgres,
    /// MariaDB speaks it too.
    MySql,
}

/// A host's name and port.
pub type Host = (String, u16);

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub login: Duration,
    /// How long the server may be silent after a statement, even if it says that it is working on it.
    pub query: Duration,
}

impl Timeouts {
    pub const UNLIMITED: Duration = Duration::from_secs(u32::MAX as u64);

    /// Applies the Java driver's timeouts. `parameter` looks one up by its name in the driver's spelling.
    pub fn with_driver_parameters(
        mut self,
        protocol: Protocol,
        mut parameter: impl FnMut(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let (unit_millis, unit_name) = match protocol {
            Protocol::Postgres => (1000, "seconds"),
            Protocol::MySql => (1, "milliseconds"),
        };
        for name in ["connectTimeout", "loginTimeout", "socketTimeout"] {
            let Some(text) = parameter(name) else { continue };
            let count: u32 = text.trim().parse().map_err(|_| format!("{name} must be a number of {unit_name}"))?;
            let limit = Duration::from_millis(u64::from(count) * unit_millis);
            // Zero asks for no limit. A login keeps its own, or a silent server would never be reported.
            match (name, count) {
                ("socketTimeout", 0) => self.query = Self::UNLIMITED,
                ("socketTimeout", _) => self.query = limit,
                (_, 0) => {}
                _ => self.login = limit,
            }
        }
        Ok(self)
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub protocol: Protocol,
    pub hosts: Vec<Host>,
    pub database: String,
    pub user: String,
    pub password: String,
    pub tls: Tls,
    pub timeouts: Timeouts,
    /// Without TLS, whether MySQL may be asked for the key to encrypt the password with.
    pub may_fetch_key: bool,
    /// PostgreSQL's settings at the start of a session.
    pub session: Vec<(&'static str, String)>,
    /// The URL's parameters that only tune a Java driver, and have no effect here.
    pub ignored: Vec<String>,
}

/// Grants a plugin the hosts that a `jdbc:` URL names.
pub fn url_grant() -> Grant {
    Grant::Url(SCHEMES.map(|(scheme, _, port)| (scheme.into(), port)).into())
}

/// Whether a Java driver's parameter affects security or what a statement does. Such a one must not be ignored.
pub fn is_security_or_session_parameter(parameter: &str) -> bool {
    const WORDS: [&str; 11] =
        ["ssl", "tls", "certificate", "store", "auth", "gss", "binding", "factory", "session", "serverrsa", "proxy"];
    WORDS.iter().any(|word| parameter.to_ascii_lowercase().contains(word))
}

fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

fn parse_host(text: &str, default_port: u16) -> Option<Host> {
    // An IPv6 address has colons of its own, inside brackets.
    match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => Some((host.into(), port.parse().ok()?)),
        None => Some((text.into(), default_port)),
    }
}

/// Returns the parameters by their names in lower case.
fn parse_query(query: &str) -> BTreeMap<String, String> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (name.to_ascii_lowercase(), decode(value))).collect()
}

/// Returns the names of the parameters that can be ignored, or fails at one that cannot.
fn check_unused(mut parameters: BTreeMap<String, String>) -> Result<Vec<String>, String> {
    for (names, harmless, remedy) in RESTRICTED {
        for name in names {
            if parameters.remove(*name).is_some_and(|value| !harmless.contains(&value.to_ascii_lowercase().as_str())) {
                return Err(format!("its parameter {name} cannot be honoured. {remedy}"));
            }
        }
    }
    if let Some(name) = parameters.keys().find(|name| is_security_or_session_parameter(name)) {
        return Err(format!(
            "its parameter {name} is not supported. For TLS use sslmode, sslrootcert, sslcert and sslkey"
        ));
    }
    Ok(parameters.into_keys().collect())
}

impl Endpoint {
    /// Makes an endpoint of one host, whose login and database the caller fills in.
    pub fn of_host(protocol: Protocol, host: Host, tls: Tls, timeouts: Timeouts) -> Self {
        Self {
            protocol,
            hosts: vec![host],
            database: String::new(),
            user: String::new(),
            password: String::new(),
            tls,
            timeouts,
            may_fetch_key: false,
            session: Vec::new(),
            ignored: Vec::new(),
        }
    }

    /// A user and a password in the URL win over the given ones, as they do with the Java drivers.
    pub fn from_url(url: &str, user: Option<&str>, password: Option<&str>) -> Result<Self, String> {
        const BAD_TLS: &str =
            "its sslmode must be disable, prefer, require, verify-ca or verify-full, and its TLS flags true or false";
        let (written_scheme, rest) = url.split_once("://").ok_or(URL_FORM)?;
        let (scheme, protocol, default_port) =
            SCHEMES.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(written_scheme)).ok_or(URL_FORM)?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) =
            address.split_once('/').filter(|(hosts, name)| !hosts.contains('@') && !name.is_empty()).ok_or(URL_FORM)?;
        let hosts: Option<_> = hosts.split(',').map(|host| parse_host(host, default_port)).collect();
        let settings = if protocol == Protocol::Postgres { &POSTGRES_SETTINGS[..] } else { &[] };
        let mut parameters = parse_query(query);
        let mut take = |name: &str| parameters.remove(name);
        Ok(Self {
            protocol,
            hosts: hosts.ok_or(URL_FORM)?,
            database: decode(database),
            user: take("user").or(user.map(Into::into)).ok_or("it names no user, and nor does the config")?,
            password: take("password").or(password.map(Into::into)).unwrap_or_default(),
            tls: Tls::from_parameters(scheme, &mut take).ok_or(BAD_TLS)?,
            timeouts: DEFAULT_TIMEOUTS.with_driver_parameters(protocol, |name| take(&name.to_ascii_lowercase()))?,
            may_fetch_key: take("allowpublickeyretrieval").is_some_and(|value| value.eq_ignore_ascii_case("true")),
            session: settings.iter().filter_map(|(name, setting)| Some((*setting, take(name)?))).collect(),
            ignored: check_unused(parameters)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint, String> {
        Endpoint::from_url(url, Some("config"), None)
    }

    #[test]
    fn a_url_gives_its_hosts_and_login() {
        let endpoint =
            parse("jdbc:postgresql://a,[::1],b:6/my%20db?user=me&password=p%26+q&reWriteBatchedInserts=true").unwrap();
        assert_eq!(endpoint.hosts, [("a".into(), 5432), ("[::1]".into(), 5432), ("b".into(), 6)]);
        assert_eq!([endpoint.database, endpoint.user, endpoint.password], ["my db", "me", "p& q"]);
        assert_eq!(endpoint.ignored, ["rewritebatchedinserts"]);
        for url in
            ["jdbc:oracle://a/b", "jdbc:mysql://me:secret@a/b", "jdbc:mysql://a", "jdbc:mysql://a/b?sslpassword=secret"]
        {
            assert!(parse(url).is_err_and(|reason| !reason.contains("secret")), "{url}");
        }
    }

    #[test]
    fn time_limits_are_in_each_drivers_unit() {
        let limits = |url| {
            parse(url).map(|endpoint| [endpoint.timeouts.login, endpoint.timeouts.query].map(|limit| limit.as_millis()))
        };
        assert_eq!(limits("jdbc:postgresql://a/b?connectTimeout=2&socketTimeout=5"), Ok([2000, 5000]));
        assert_eq!(limits("jdbc:mysql://a/b?connectTimeout=0&socketTimeout=500"), Ok([20_000, 500]));
        assert_eq!(
            limits("jdbc:mysql://a/b?socketTimeout=5s"),
            Err("socketTimeout must be a number of milliseconds".into())
        );
    }

    #[test]
    fn a_parameter_that_would_change_the_data_is_refused() {
        assert!(parse("jdbc:mysql://a/b?serverTimezone=UTC&sendFractionalSeconds=true").unwrap().ignored.is_empty());
        for query in ["serverTimezone=Asia/Tokyo", "initSql=x", "dbname=other", "readOnly=true", "useSSL=ture"] {
            assert!(parse(&format!("jdbc:mysql://a/b?{query}")).is_err(), "{query}");
        }
    }

    #[test]
    fn each_drivers_spelling_of_tls_is_understood() {
        use ferrule_sdk::tcp::Verification::{Chain, Full, Nothing};
        let cases = [
            ("postgresql", "", (true, false, Nothing)),
            ("postgresql", "ssl", (true, true, Full)),
            ("postgresql", "ssl=true&sslmode=require", (true, true, Nothing)),
            ("mysql", "useSSL=false", (false, false, Nothing)),
            ("mysql", "useSSL=true&verifyServerCertificate=true", (true, true, Chain)),
            ("mysql", "useSSL=yes&requireSSL=yes", (true, true, Nothing)),
            ("mysql", "sslMode=VERIFY_IDENTITY", (true, true, Full)),
            ("mariadb", "", (false, false, Nothing)),
            ("mariadb", "useSsl=true", (true, true, Full)),
        ];
        for (scheme, query, expected) in cases {
            let Tls { is_wanted, is_required, verification, .. } =
                parse(&format!("jdbc:{scheme}://a/b?{query}")).unwrap().tls;
            assert_eq!((is_wanted, is_required, verification), expected, "{scheme} {query}");
        }
    }
}
