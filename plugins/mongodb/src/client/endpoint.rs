//! Where a deployment is and how to log in, from a connection string. Errors never quote it, since it may hold a password.

use ferrule_lib_bson::{Bson, Document};
use ferrule_sdk::prelude::*;
use ferrule_sdk::tcp::{TlsOptions, Verification};
use percent_encoding::percent_decode_str;

const DEFAULT_PORT: u16 = 27017;
const FORM: &str = "write it as mongodb://HOST:PORT,HOST:PORT/?OPTION=VALUE, or as mongodb+srv://HOST";
const READ_MODES: [&str; 5] = ["primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"];
/// These only tune a driver's pool and retries. Reads always see only what a majority has.
const IGNORED: &[&str] = &[
    "appname",
    "compressors",
    "heartbeatfrequencyms",
    "localthresholdms",
    "maxconnecting",
    "maxidletimems",
    "maxlifetimems",
    "maxpoolsize",
    "minpoolsize",
    "readconcernlevel",
    "retryreads",
    "retrywrites",
    "servermonitoringmode",
    "serverselectiontimeoutms",
    "srvmaxhosts",
    "timeoutms",
    "uuidrepresentation",
    "waitqueuemultiple",
    "waitqueuetimeoutms",
    "zlibcompressionlevel",
];

pub type Host = (String, u16);

#[derive(Clone)]
pub struct Endpoint {
    pub seeds: Vec<Host>,
    /// With this, the only seed is a name whose SRV records list the hosts.
    pub srv_service: Option<String>,
    pub replica_set: Option<String>,
    pub is_direct: bool,
    pub read_mode: &'static str,
    /// A secondary must have all the tags of one of these sets, if there are any.
    pub read_tags: Vec<Document>,
    pub user: Option<String>,
    pub password: String,
    pub auth_source: Option<String>,
    /// The database in the connection string's path, which is the last choice for `auth_source` but `admin`.
    pub database: Option<String>,
    pub mechanism: Option<String>,
    pub uses_tls: bool,
    pub tls: TlsOptions,
    pub connect_timeout: Duration,
    /// How long a server may be silent after a command, even if it answers other connections.
    pub socket_timeout: Option<Duration>,
    pub write_concern: Document,
}

pub fn url_grant() -> Grant {
    Grant::Url(["mongodb", "mongodb+srv"].map(|scheme| (scheme.into(), DEFAULT_PORT)).into())
}

fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

pub fn parse_host(text: &str) -> Option<Host> {
    // An IPv6 address has colons of its own, inside brackets.
    match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => Some((host.to_ascii_lowercase(), port.parse().ok()?)),
        None => (!text.is_empty()).then(|| (text.to_ascii_lowercase(), DEFAULT_PORT)),
    }
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").ok_or(FORM)?;
        let is_srv = scheme.eq_ignore_ascii_case("mongodb+srv");
        let (address, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = address.split_once('/').unwrap_or((address, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let seeds: Vec<_> = hosts.split(',').map(parse_host).collect::<Option<_>>().ok_or(FORM)?;
        if !(scheme.eq_ignore_ascii_case("mongodb") || is_srv && seeds.len() == 1) {
            return Err(FORM.into());
        }
        let given = |text: &str| Some(decode(text)).filter(|text| !text.is_empty());
        let mut endpoint = Self {
            seeds,
            srv_service: is_srv.then(|| "mongodb".into()),
            replica_set: None,
            is_direct: false,
            read_mode: READ_MODES[0],
            read_tags: Vec::new(),
            user: given(user),
            password: decode(password),
            auth_source: None,
            database: given(database),
            mechanism: None,
            uses_tls: is_srv,
            tls: TlsOptions::default(),
            connect_timeout: Duration::from_secs(10),
            socket_timeout: None,
            // Without a time limit, a write would wait in silence for as long as no majority is up.
            write_concern: Document::of("w", "majority").with("wtimeout", 30_000),
        };
        for option in options.split(['&', ';']).filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').ok_or(FORM)?;
            endpoint
                .set(name, &decode(value))
                .map_err(|remedy| format!("its option {name:.40} cannot be honoured. {remedy}"))?;
        }
        Ok(endpoint)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let flag = || value.to_ascii_lowercase().parse::<bool>().map_err(|_| "Use true or false");
        let number = || value.parse::<i32>().ok().filter(|number| *number >= 0).ok_or("Use a whole number");
        let timeout = || number().map(|millis| (millis > 0).then(|| Duration::from_millis(millis as u64)));
        let mut write_concern = |name: &str, value: Bson| drop(self.write_concern.insert(name.into(), value));
        match name.to_ascii_lowercase().as_str() {
            "w" if value == "0" => return Err("An offset may only pass a write that the server has confirmed"),
            "w" => write_concern("w", number().map_or(value.into(), Into::into)),
            "journal" => write_concern("j", flag()?.into()),
            "wtimeoutms" => write_concern("wtimeout", number()?.into()),
            "replicaset" => self.replica_set = Some(value.into()),
            "directconnection" => self.is_direct = flag()?,
            "srvservicename" if self.srv_service.is_some() => self.srv_service = Some(value.into()),
            "readpreference" => {
                let mode = READ_MODES.into_iter().find(|mode| mode.eq_ignore_ascii_case(value));
                self.read_mode =
                    mode.ok_or("Use primary, primaryPreferred, secondary, secondaryPreferred or nearest")?;
            }
            "readpreferencetags" => {
                let tags = value.split(',').filter(|tag| !tag.is_empty()).map(|tag| tag.split_once(':'));
                let tags = tags.map(|tag| tag.map(|(name, value)| (name.into(), value.into())));
                self.read_tags.push(tags.collect::<Option<_>>().ok_or("Write it as NAME:VALUE,NAME:VALUE")?);
            }
            "authsource" => self.auth_source = Some(value.into()),
            "authmechanism" if matches!(value, "SCRAM-SHA-1" | "SCRAM-SHA-256") => self.mechanism = Some(value.into()),
            "authmechanism" if value == "DEFAULT" => {}
            "authmechanism" => return Err("Use SCRAM-SHA-256 or SCRAM-SHA-1"),
            "tls" | "ssl" => self.uses_tls = flag()?,
            // To the Java driver, all of these mean only that the host's name is not checked.
            "tlsinsecure" | "tlsallowinvalidhostnames" | "sslinvalidhostnameallowed" => {
                self.tls.verification = if flag()? { Verification::Chain } else { Verification::Full };
            }
            "connecttimeoutms" => self.connect_timeout = timeout()?.unwrap_or(self.connect_timeout),
            "sockettimeoutms" => self.socket_timeout = timeout()?,
            "loadbalanced" if !flag()? => {}
            other if other.starts_with("tls") => {
                return Err("Name a trust store and a key store in the connector's config");
            }
            other if IGNORED.contains(&other) => {}
            _ => return Err("Remove it"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_is_read_and_no_error_quotes_its_password() {
        let endpoint = Endpoint::parse("mongodb://a%40b:p%3Aw@One,[::1]:7/shop?replicaSet=rs&TLS=true&w=2").unwrap();
        assert_eq!(endpoint.seeds, [("one".into(), DEFAULT_PORT), ("[::1]".into(), 7)]);
        assert_eq!((endpoint.user.unwrap(), endpoint.password), ("a@b".into(), "p:w".into()));
        assert!(endpoint.uses_tls && endpoint.write_concern["w"] == 2.into());
        assert!(Endpoint::parse("mongodb+srv://h").unwrap().uses_tls);
        for wrong in
            ["h/?w=0", "h/?tls=yes", "h/?authMechanism=GSSAPI", "h/?loadBalanced=true", "h:x", "h/?proxyHost=p"]
        {
            let error = Endpoint::parse(&format!("mongodb://u:secret@{wrong}")).err().unwrap();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
