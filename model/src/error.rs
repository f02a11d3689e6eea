/// What the worker does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Retriable,
    BadRecord,
    BadConfig,
    Fatal,
}

/// An error that passes between a plugin and the worker.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    /// The worker repeats the call, with back-off.
    pub fn retriable(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Retriable, message: message.to_string() }
    }

    pub fn bad_record(message: impl ToString) -> Self {
        Self { kind: ErrorKind::BadRecord, message: message.to_string() }
    }

    pub fn bad_config(message: impl ToString) -> Self {
        Self { kind: ErrorKind::BadConfig, message: message.to_string() }
    }

    pub fn fatal(message: impl ToString) -> Self {
        Self { kind: ErrorKind::Fatal, message: message.to_string() }
    }
}

/// A value, schema or batch is not well formed. The message never quotes a record's content.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DataError(Box<str>);

impl DataError {
    #[cold]
    pub fn new(message: impl Into<Box<str>>) -> Self {
        Self(message.into())
    }

    #[cold]
    pub fn in_field(self, name: &str) -> Self {
        Self::new(format!("field '{name}': {self}"))
    }
}

impl From<DataError> for Error {
    fn from(error: DataError) -> Self {
        Self::bad_record(error)
    }
}
