//! The error that every request to a worker can end in. Each variant has its own HTTP status.

use ferrule_model::ErrorKind;
use ferrule_model::config::Problem;
use ferrule_sandbox::Fault;
use ferrule_store::StoreError;
use ferrule_topics::TopicsError;

/// Workers send these to each other, so the variants' names must not change.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum WorkerError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Forbidden(String),
    /// The worker is starting or stopping, or a server that it needs does not answer.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
    /// The request must be forwarded to the named member of the cluster.
    #[error("Another worker has to answer this, as may happen during a rebalance. Ask again")]
    Elsewhere(String),
}

pub type Result<T, E = WorkerError> = std::result::Result<T, E>;

impl WorkerError {
    /// Keeps the variant and replaces the message, usually to hide secrets in it.
    pub fn map_message(mut self, map: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Invalid(message)
            | Self::NotFound(message)
            | Self::Conflict(message)
            | Self::Forbidden(message)
            | Self::Unavailable(message)
            | Self::Internal(message) => *message = map(message),
            Self::Elsewhere(_) => {}
        }
        self
    }
}

impl From<Problem> for WorkerError {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem.message)
    }
}

impl From<StoreError> for WorkerError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(message) => Self::Invalid(message),
            other => Self::Internal(other.to_string()),
        }
    }
}

impl From<TopicsError> for WorkerError {
    fn from(error: TopicsError) -> Self {
        match error {
            TopicsError::NotFound(message) => Self::NotFound(message),
            TopicsError::Invalid(message) => Self::Invalid(message),
            TopicsError::Failed(message) => Self::Internal(message),
        }
    }
}

impl From<Fault> for WorkerError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Plugin(error) if matches!(error.kind, ErrorKind::BadConfig | ErrorKind::BadRecord) => {
                Self::Invalid(error.message)
            }
            other => Self::Internal(other.to_string()),
        }
    }
}
