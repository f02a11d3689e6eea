//! The result of a check, and the time limits on one.

use std::time::Duration;

use ferrule_sandbox::Fault;

const CHECK_TIMEOUT: Duration = Duration::from_secs(300);
/// A worker kills a task after 5 s, in which the task must also wait for acknowledgements and commit.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Verdict {
    /// The text says what was tried.
    Passed(String),
    Failed(String),
    /// The text says what the check needs.
    NotRun(String),
}

/// A check that passes says what it tried.
pub type Outcome = Result<String, Verdict>;

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.to_string())
    }
}

pub async fn with_check_timeout<T>(check: impl Future<Output = Result<T, Verdict>>) -> Result<T, Verdict> {
    let timed_out = |_| Verdict::Failed(format!("a call had not returned after {} s", CHECK_TIMEOUT.as_secs()));
    tokio::time::timeout(CHECK_TIMEOUT, check).await.map_err(timed_out)?
}

pub async fn with_stop_timeout<T>(what: &str, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Verdict> {
    match tokio::time::timeout(STOP_TIMEOUT, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Verdict::Failed(format!("{what} took longer than {} s", STOP_TIMEOUT.as_secs()))),
    }
}
