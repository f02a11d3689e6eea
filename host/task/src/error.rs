//! Why a task's run has ended, which decides whether another follows.

use ferrule_model::{Error, ErrorKind};
use ferrule_sandbox::Fault;
use ferrule_store::Cause;
use ferrule_topics::TopicsError;

/// Each variant holds the trace that the task's status shows.
#[derive(Clone, Debug)]
pub enum TaskError {
    /// The task is restarted, as often as it takes.
    Retriable(String),
    /// The plugin crashed. The task is restarted up to `sandbox.restart.limit` times.
    Trap(String),
    Fatal(String),
    /// The task has failed on a record, which an operator can skip.
    BadRecord(String, Box<Cause>),
}

impl TaskError {
    /// Stands for a panic in the worker's own code.
    pub fn internal() -> Self {
        Self::Fatal("an internal error in the worker, whose log has the details".into())
    }

    /// A write that Kafka has not refused for good may succeed after a restart from the stored offsets.
    pub fn from_write(error: TopicsError) -> Self {
        match error {
            TopicsError::Invalid(reason) => Self::Fatal(reason),
            outage => Self::Retriable(outage.to_string()),
        }
    }

    pub fn into_trace(self) -> String {
        let (Self::Retriable(trace) | Self::Trap(trace) | Self::Fatal(trace) | Self::BadRecord(trace, _)) = self;
        trace
    }

    pub(crate) fn prefixed(mut self, prefix: &str) -> Self {
        let (Self::Retriable(trace) | Self::Trap(trace) | Self::Fatal(trace) | Self::BadRecord(trace, _)) = &mut self;
        *trace = format!("{prefix}: {trace}");
        self
    }
}

impl From<Fault> for TaskError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Plugin(error) => error.into(),
            Fault::Trap(trace) => Self::Trap(trace),
            Fault::Breach(_) => Self::Fatal(fault.to_string()),
        }
    }
}

impl From<Error> for TaskError {
    fn from(Error { kind, message }: Error) -> Self {
        if kind == ErrorKind::Retriable { Self::Retriable(message) } else { Self::Fatal(message) }
    }
}

impl From<TopicsError> for TaskError {
    fn from(error: TopicsError) -> Self {
        Self::Fatal(error.to_string())
    }
}

/// Gives the message of an error after which the same instance of the plugin is called again. Any other ends the run.
pub fn retry_reason(fault: Fault) -> Result<String, TaskError> {
    match fault.into() {
        TaskError::Retriable(reason) => Ok(reason),
        other => Err(other),
    }
}

/// Why a whole batch was not converted. Neither error says anything about a record.
pub enum ConvertError {
    /// A registry, or whatever else a converter needs, is down. The same batch can be converted later.
    Outage(String),
    Task(TaskError),
}

impl From<TaskError> for ConvertError {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}
