//! The types and helpers that several host calls share.

use std::time::Duration;

use ferrule_model::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoErrorKind {
    /// The connector's config does not grant it.
    Denied,
    NotFound,
    TimedOut,
    /// The worker has interrupted the source, which should return from `poll`.
    Interrupted,
    /// The failure may be temporary, such as a refused connection or a full disk.
    Unavailable,
    Other,
}

/// `?` turns this into an [`Error`], which is retriable if the failure may be temporary.
#[derive(Clone, Debug)]
pub struct IoError {
    pub kind: IoErrorKind,
    pub message: String,
}

impl From<IoError> for Error {
    fn from(IoError { kind, message }: IoError) -> Self {
        match kind {
            IoErrorKind::Denied => Self::bad_config(message),
            IoErrorKind::TimedOut | IoErrorKind::Interrupted | IoErrorKind::Unavailable => Self::retriable(message),
            IoErrorKind::NotFound | IoErrorKind::Other => Self::fatal(message),
        }
    }
}

pub(super) type IoResult<T> = Result<T, IoError>;

/// Rounds up, so that a short wait does not become a spin.
pub(crate) fn millis(duration: Duration) -> u32 {
    duration.as_micros().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// Returns `None` for a read that timed out or was interrupted.
pub(super) fn none_on_timeout<T>(result: IoResult<T>) -> IoResult<Option<T>> {
    match result {
        Err(IoError { kind: IoErrorKind::TimedOut | IoErrorKind::Interrupted, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// A reader's answer to one order.
pub struct Answer {
    pub reader: u32,
    /// The number of records that came with the answer.
    pub records: u32,
    pub note: Vec<u8>,
}

pub(crate) fn parse_json(text: &str) -> Result<serde_json::Value, Error> {
    serde_json::from_str(text).map_err(Error::fatal)
}
