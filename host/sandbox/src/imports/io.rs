//! The error of the imports that do I/O, and the way they make blocking calls.

use std::fmt::Display;
use std::io;

pub use crate::bindings::host::io::{IoError, IoErrorKind};

pub type IoResult<T> = Result<T, IoError>;

/// The outer error traps the guest, as for a handle that it does not hold. The inner one is returned to the guest.
pub type Trappable<T, E = IoError> = wasmtime::Result<Result<T, E>>;

impl IoError {
    pub fn new(kind: IoErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn denied(message: impl ToString) -> Self {
        Self::new(IoErrorKind::Denied, message)
    }

    pub fn other(message: impl ToString) -> Self {
        Self::new(IoErrorKind::Other, message)
    }

    pub fn too_many_handles() -> Self {
        Self::other("the plugin has too many files and connections open")
    }

    /// An error counts as `Unavailable`, which plugins retry, unless it is known to be permanent.
    pub fn from_os(subject: impl Display, error: &io::Error) -> Self {
        use io::ErrorKind as Os;
        let kind = match error.kind() {
            Os::NotFound => IoErrorKind::NotFound,
            Os::TimedOut => IoErrorKind::TimedOut,
            Os::PermissionDenied
            | Os::InvalidInput
            | Os::InvalidData
            | Os::InvalidFilename
            | Os::IsADirectory
            | Os::NotADirectory
            | Os::ReadOnlyFilesystem
            | Os::Unsupported => IoErrorKind::Other,
            _ => IoErrorKind::Unavailable,
        };
        Self::new(kind, format!("{subject}: {error}"))
    }
}

pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> IoResult<T> + Send + 'static) -> IoResult<T> {
    tokio::task::spawn_blocking(call).await.map_err(IoError::other)?
}
