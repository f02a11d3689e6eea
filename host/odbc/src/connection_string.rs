//! Builds connection strings. A plugin gives only values, and no value can add a keyword.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use ferrule_model::config::{Key, KeyType, Settings, trim};
use ferrule_model::odbc::{Dialect, Fault, OdbcError, Target, TlsMode};
use tempfile::NamedTempFile;

/// These are in the order of `Dialect`.
const DRIVER_KEYS: [&str; 3] = ["odbc.driver.db2", "odbc.driver.hana", "odbc.driver.postgresql"];
const MAX_VALUE_BYTES: usize = 4096;
const MAX_ROOTS_BYTES: usize = 16 << 20;
/// These make libpq return from a dead connection, so that its session no longer counts against the limit.
const KEEPALIVE: &str = "keepalives_idle=10 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=25000";

/// The driver that the operator has named for each dialect.
#[derive(Clone, Debug, Default)]
pub struct Drivers([Option<String>; 3]);

pub struct ConnectionStrings {
    /// There is one string for each address of the host.
    pub strings: Vec<String>,
    /// Drivers read the trusted certificates from a file, which lasts as long as this value.
    _roots_file: Option<NamedTempFile>,
}

impl Drivers {
    pub fn keys() -> [Key; 3] {
        let documentation = "The ODBC driver's name in odbcinst.ini, or its library's path.";
        DRIVER_KEYS.map(|name| Key::new(name, KeyType::String, documentation))
    }

    pub fn new(settings: &Settings) -> Result<Self, String> {
        let names = DRIVER_KEYS.map(|key| settings.get(key).map(|name| trim(name).trim_matches(['{', '}']).to_owned()));
        for (key, name) in DRIVER_KEYS.iter().zip(&names) {
            if name.as_ref().is_some_and(|name| name.is_empty() || name.contains([';', '{', '}'])) {
                return Err(format!("{key} must be a driver's name or path, and nothing more"));
            }
        }
        Ok(Self(names))
    }

    pub(crate) fn connection_strings(
        &self,
        target: &Target,
        addresses: &[SocketAddr],
    ) -> Result<ConnectionStrings, OdbcError> {
        let Some(driver) = &self.0[target.dialect as usize] else {
            let key = DRIVER_KEYS[target.dialect as usize];
            let message = format!("the worker has no {key}. Set it to the name of an installed ODBC driver");
            return Err(OdbcError::new(Fault::Setup, message));
        };
        check_values(target).map_err(|reason| OdbcError::new(Fault::Setup, reason))?;
        let roots_file = (target.roots.as_deref().map(save_roots).transpose())
            .map_err(|error| OdbcError::new(Fault::Outage, format!("cannot save the certificates: {error}")))?;
        let roots_path = roots_file.as_ref().map(|file| file.path().to_string_lossy());
        let strings = addresses
            .iter()
            .map(|address| format!("DRIVER={{{driver}}};{}", attributes(target, address.ip(), roots_path.as_deref())))
            .collect();
        Ok(ConnectionStrings { strings, _roots_file: roots_file })
    }
}

fn save_roots(pem: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_suffix(".pem")?;
    file.write_all(pem.as_bytes())?;
    Ok(file)
}

/// Not every driver understands braces as quotes, so each value must be safe without them.
fn check_values(
    Target { dialect, host, database, user, password, tls, roots, .. }: &Target,
) -> Result<(), &'static str> {
    let is_short_line = |text: &str| text.len() <= MAX_VALUE_BYTES && !text.contains(char::is_control);
    let is_plain = |text: &str| is_short_line(text) && !text.contains([';', '=', '{', '}']);
    if !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte)) {
        Err("the host's name may have only letters, digits and .-_:[]")
    } else if !is_plain(database) || !is_plain(user) || user.is_empty() {
        Err("through ODBC a user is needed, and neither it nor the database can have any of ;={} in its name")
    } else if password.is_empty() {
        // Without a password the driver would look for the worker's own credentials.
        Err("through ODBC a password is needed")
    } else if !is_short_line(password) || password.split_once(';').is_some_and(|(_, rest)| rest.contains('=')) {
        Err("through ODBC a password cannot have a control character, or a = after a ;")
    } else if *dialect == Dialect::Db2 && password.contains(';') {
        Err("Db2's driver takes no password with a ; in it")
    } else if *tls == TlsMode::Prefer && *dialect != Dialect::Postgresql {
        Err("this database cannot be asked whether it has TLS. Choose disable, require, verify-ca or verify-full")
    } else if roots.as_ref().is_some_and(|roots| roots.len() > MAX_ROOTS_BYTES) {
        Err("the certificates to trust have more than 16 MiB")
    } else {
        Ok(())
    }
}

/// Returns all of the connection string but its `DRIVER`.
fn attributes(target: &Target, ip: IpAddr, roots_path: Option<&str>) -> String {
    let Target { dialect, host, user, password, tls, .. } = target;
    // The driver gets the address that was checked, unless it needs the name to verify the server's certificate.
    let host = if *tls == TlsMode::VerifyFull { host.trim_matches(['[', ']']).into() } else { ip.to_string() };
    let server = match dialect {
        Dialect::Db2 => db2_attributes(target, &host, roots_path),
        Dialect::Hana => hana_attributes(target, &host, roots_path),
        Dialect::Postgresql => postgresql_attributes(target, &host, ip, roots_path),
    };
    if *dialect == Dialect::Postgresql || password.contains([';', '{', '}']) || password.trim() != password {
        format!("{server}UID={user};PWD={{{}}}", password.replace('}', "}}"))
    } else {
        format!("{server}UID={user};PWD={password}")
    }
}

fn db2_attributes(Target { port, database, tls, .. }: &Target, host: &str, roots_path: Option<&str>) -> String {
    // Without XMLDeclaration=0, XML values get a byte-order mark and a declaration that were never stored.
    let mut text = format!("HOSTNAME={host};PORT={port};PROTOCOL=TCPIP;DATABASE={database};XMLDeclaration=0;");
    if *tls >= TlsMode::Require {
        text += "SECURITY=SSL;";
        if let Some(path) = roots_path {
            text += &format!("SSLServerCertificate={path};");
        }
        // From version 12.1 the driver checks the name unless it is told not to.
        let validation = if *tls == TlsMode::VerifyFull { "Basic" } else { "OFF" };
        text += &format!("SSLClientHostnameValidation={validation};");
    }
    text
}

fn hana_attributes(Target { port, database, tls, .. }: &Target, host: &str, roots_path: Option<&str>) -> String {
    let node = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let mut text = format!("SERVERNODE={node};DISTRIBUTION=OFF;RECONNECT=FALSE;");
    if !database.is_empty() {
        text += &format!("DATABASENAME={database};");
    }
    match tls {
        TlsMode::Disable | TlsMode::Prefer => text += "ENCRYPT=FALSE;",
        TlsMode::Require => text += "ENCRYPT=TRUE;sslValidateCertificate=FALSE;",
        TlsMode::VerifyCa | TlsMode::VerifyFull => {
            text += "ENCRYPT=TRUE;sslValidateCertificate=TRUE;";
            if let Some(path) = roots_path {
                text += &format!("sslCryptoProvider=openssl;sslTrustStore={path};");
            }
            if *tls == TlsMode::VerifyCa {
                text += "sslHostNameInCertificate=*;";
            }
        }
    }
    text
}

fn postgresql_attributes(target: &Target, host: &str, ip: IpAddr, roots_path: Option<&str>) -> String {
    let Target { port, database, tls, .. } = target;
    let ssl_mode = match tls {
        TlsMode::Disable => "disable",
        TlsMode::Prefer => "prefer",
        TlsMode::Require => "require",
        TlsMode::VerifyCa => "verify-ca",
        TlsMode::VerifyFull => "verify-full",
    };
    let roots = roots_path.map(|path| format!(" sslrootcert='{path}'")).unwrap_or_default();
    // No file can be under /dev/null, so libpq never presents a client certificate that belongs to the worker.
    format!(
        "Servername={host};Port={port};Database={database};SSLmode={ssl_mode};\
         pqopt={{hostaddr={ip} gssencmode=disable sslcert=/dev/null/none application_name=Ferrule {KEEPALIVE}{roots}}};\
         UseDeclareFetch=1;Fetch=256;Protocol=7.4-1;ByteaAsLongVarBinary=1;LFConversion=0;CommLog=0;Debug=0;"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(dialect: Dialect, tls: TlsMode) -> Target {
        let [host, database, user, password] = ["db.example", "SHOP", "me", "ab}"].map(String::from);
        Target { dialect, host, port: 7, database, user, password, tls, roots: None }
    }

    #[test]
    fn each_driver_gets_its_own_keywords_and_the_address_that_was_checked() {
        let string = |dialect, tls| attributes(&target(dialect, tls), "192.0.2.1".parse().unwrap(), Some("/ca.pem"));
        assert_eq!(
            string(Dialect::Db2, TlsMode::Disable),
            "HOSTNAME=192.0.2.1;PORT=7;PROTOCOL=TCPIP;DATABASE=SHOP;XMLDeclaration=0;UID=me;PWD={ab}}}"
        );
        assert!(string(Dialect::Db2, TlsMode::VerifyFull).starts_with(
            "HOSTNAME=db.example;PORT=7;PROTOCOL=TCPIP;DATABASE=SHOP;XMLDeclaration=0;SECURITY=SSL;SSLServerCertificate=/ca.pem;SSLClientHostnameValidation=Basic;UID"
        ));
        assert!(string(Dialect::Db2, TlsMode::VerifyCa).contains("SSLClientHostnameValidation=OFF;"));
        assert!(string(Dialect::Hana, TlsMode::VerifyFull).starts_with(
            "SERVERNODE=db.example:7;DISTRIBUTION=OFF;RECONNECT=FALSE;DATABASENAME=SHOP;ENCRYPT=TRUE;sslValidateCertificate=TRUE;sslCryptoProvider=openssl;sslTrustStore=/ca.pem;UID"
        ));
    }

    #[test]
    fn no_value_can_add_a_keyword() {
        let valid = target(Dialect::Db2, TlsMode::Disable);
        let drivers = Drivers::new(&[(DRIVER_KEYS[0].into(), "{Db2}".into())].into()).unwrap();
        assert!(
            drivers.connection_strings(&valid, &["192.0.2.1:7".parse().unwrap()]).unwrap().strings[0]
                .starts_with("DRIVER={Db2};HOSTNAME")
        );
        let cases = [
            (Target { host: "a,b".into(), ..valid.clone() }, "the host's name"),
            (Target { database: "a;Driver=x".into(), ..valid.clone() }, "any of ;={}"),
            (Target { user: "{a".into(), ..valid.clone() }, "any of ;={}"),
            (Target { password: "a};Driver=x".into(), ..valid.clone() }, "a = after a ;"),
            (Target { password: "a;b".into(), ..valid.clone() }, "no password with a ;"),
            (Target { password: "a\0".into(), ..valid.clone() }, "control character"),
            (Target { password: String::new(), ..valid.clone() }, "a password is needed"),
            (Target { tls: TlsMode::Prefer, ..valid.clone() }, "whether it has TLS"),
            (Target { dialect: Dialect::Hana, ..valid.clone() }, "no odbc.driver.hana"),
        ];
        for (target, words) in cases {
            assert!(
                drivers.connection_strings(&target, &[]).is_err_and(|error| error.message.contains(words)),
                "{words}"
            );
        }
    }
}
