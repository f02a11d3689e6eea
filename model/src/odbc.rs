//! The types of the ODBC import. `wit/host.wit` documents each.

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Db2,
    Hana,
    Postgresql,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct Target {
    pub dialect: Dialect,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: String,
    pub tls: TlsMode,
    /// The trusted certificates, in PEM.
    pub roots: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Outage,
    Data,
    Missing,
    Denied,
    Setup,
    Other,
}

#[derive(Clone, Debug)]
pub struct OdbcError {
    pub fault: Fault,
    pub state: String,
    pub message: String,
}

impl OdbcError {
    pub fn new(fault: Fault, message: impl ToString) -> Self {
        Self { fault, state: String::new(), message: message.to_string() }
    }
}

impl From<OdbcError> for Error {
    fn from(OdbcError { fault, message, .. }: OdbcError) -> Self {
        match fault {
            Fault::Outage => Self::retriable(message),
            Fault::Denied | Fault::Setup => Self::bad_config(message),
            Fault::Data | Fault::Missing | Fault::Other => Self::fatal(message),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Integer,
    Float,
    Text,
    Bytes,
}

/// A parameter, or a column's value.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Datum {
    #[default]
    Null,
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Datum {
    /// Returns roughly how many bytes of memory the datum takes.
    pub fn weight(&self) -> usize {
        32 + self.text().len() + self.bytes().len()
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    /// Returns an empty text if the datum is not text.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// Returns no bytes if the datum is of another type.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}
