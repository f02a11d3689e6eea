//! Errors, classified by what the caller should do about them.

use ferrule_sdk::IoError;
use ferrule_sdk::model::{DataError, Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server is down, busy, full or read-only, or the transaction lost a race. A retry may succeed.
    Outage,
    /// The data breaks a type or a constraint.
    BadRow,
    /// A table or a column is missing, or has another type.
    Schema,
    /// The user lacks a privilege.
    Denied,
    Other,
}

#[derive(Clone, Debug)]
pub struct SqlError {
    pub fault: Fault,
    pub message: String,
}

pub type SqlResult<T> = Result<T, SqlError>;

impl SqlError {
    pub fn new(fault: Fault, message: impl ToString) -> Self {
        Self { fault, message: message.to_string() }
    }

    /// The error for a record that cannot become a row.
    pub fn bad_row(reason: impl ToString) -> Self {
        Self::new(Fault::BadRow, reason)
    }

    /// The error for a problem that is not one row's fault, and that no retry will cure.
    pub fn fatal(message: impl ToString) -> Self {
        Self::new(Fault::Other, message)
    }

    /// The error for an answer that breaks the protocol.
    pub fn protocol(what: impl std::fmt::Display) -> Self {
        Self::fatal(format!("the server's answer cannot be used: {what}. Check the kind of database and its port"))
    }

    /// Whether the server itself sent the error, which shows that it can be reached.
    pub(crate) fn is_from_server(&self) -> bool {
        self.message.starts_with("PostgreSQL") || self.message.starts_with("MySQL")
    }
}

impl From<IoError> for SqlError {
    fn from(error: IoError) -> Self {
        let Error { kind, message } = error.into();
        Self { fault: if kind == ErrorKind::Retriable { Fault::Outage } else { Fault::Other }, message }
    }
}

/// The protocol crates report a message that they cannot parse as an I/O error.
impl From<std::io::Error> for SqlError {
    fn from(error: std::io::Error) -> Self {
        Self::protocol(error)
    }
}

impl From<DataError> for SqlError {
    fn from(error: DataError) -> Self {
        Self::bad_row(error)
    }
}

impl From<SqlError> for Error {
    fn from(SqlError { fault, message }: SqlError) -> Self {
        if fault == Fault::Outage { Self::retriable(message) } else { Self::fatal(message) }
    }
}

/// The part of a login that a server has refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusedLogin {
    User,
    /// A server does not say whether it was the password or the user, and the password is the likelier mistake.
    Password,
    Database,
}

impl RefusedLogin {
    /// Reads the code at the end of an error's message.
    pub fn of(message: &str) -> Option<Self> {
        let has_code = |codes: &[&str]| codes.iter().any(|code| message.contains(&format!("({code})")));
        if has_code(&["SQLSTATE 28P01", "error 1045"]) {
            Some(Self::Password)
        } else if has_code(&["SQLSTATE 28000", "error 1130", "error 1698", "error 3118", "error 4151"]) {
            Some(Self::User)
        } else if has_code(&["SQLSTATE 3D000", "error 1044", "error 1049"]) {
            Some(Self::Database)
        } else {
            None
        }
    }
}
