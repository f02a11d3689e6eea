//! A server's errors, classified by whether a retry can help.

use ferrule_lib_bson::{Item, Raw};
use ferrule_sdk::IoError;
use ferrule_sdk::model::{DataError, Error, ErrorKind};

/// The codes of elections, shutdowns, unreachable members, lost cursors, conflicts and time limits.
const TEMPORARY: &[i64] = &[
    6, 7, 24, 43, 50, 63, 64, 89, 91, 112, 133, 134, 136, 150, 175, 189, 202, 211, 234, 237, 262, 9001, 10107, 11600,
    11601, 11602, 13388, 13435, 13436, 14031,
];
const TEMPORARY_LABELS: [&str; 2] = ["ResumableChangeStreamError", "RetryableWriteError"];

#[derive(Clone, Debug)]
pub struct MongoError {
    /// It is 0 unless the server sent the error.
    pub code: i64,
    pub error: Error,
}

pub type MongoResult<T> = Result<T, MongoError>;

impl MongoError {
    pub const UNAUTHORIZED: i64 = 13;
    pub const AUTHENTICATION_FAILED: i64 = 18;

    /// Reads the error of a command, of a write or of a write concern.
    pub fn from_server(reply: Raw<'_>) -> Self {
        let code = reply.integer("code").unwrap_or_default();
        let message = reply.text("errmsg").unwrap_or_default();
        let mut labels = reply.nested("errorLabels").values().filter_map(Item::text);
        let is_temporary = TEMPORARY.contains(&code)
            || labels.any(|label| TEMPORARY_LABELS.contains(&label))
            // The member has yet to hear of a time that another has reached.
            || message.contains("must not be greater than the current clusterTime");
        // A message quotes documents and keys in braces or quotes.
        let without_values = message.split(['{', '"', '\'']).next().unwrap_or_default().trim_end_matches([' ', ':']);
        let name = reply.text("codeName").map(|name| format!(", {name}")).unwrap_or_default();
        let remedy = match code {
            Self::UNAUTHORIZED => ". Grant the user a role that allows it",
            Self::AUTHENTICATION_FAILED => ". Check the user, the password and the authSource",
            _ => "",
        };
        let message = format!("MongoDB: {without_values:.400} (error {code}{name}){remedy}");
        Self { code, error: if is_temporary { Error::retriable(message) } else { Error::fatal(message) } }
    }

    pub fn protocol(what: impl std::fmt::Display) -> Self {
        Error::fatal(format!(
            "the server's answer cannot be used: {what}. Check that it is MongoDB, and whether it needs TLS"
        ))
        .into()
    }

    pub fn is_retriable(&self) -> bool {
        self.error.kind == ErrorKind::Retriable
    }
}

impl From<Error> for MongoError {
    fn from(error: Error) -> Self {
        Self { code: 0, error }
    }
}

impl From<IoError> for MongoError {
    fn from(error: IoError) -> Self {
        Error::from(error).into()
    }
}

impl From<DataError> for MongoError {
    fn from(error: DataError) -> Self {
        Self::protocol(error)
    }
}

impl From<MongoError> for Error {
    fn from(error: MongoError) -> Self {
        error.error
    }
}
