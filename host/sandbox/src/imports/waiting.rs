//! Races an import's operation against its time limit and the worker's interrupts.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::io::{IoError, IoErrorKind, IoResult};
use crate::interrupt::Interrupt;

/// How the worker may interrupt the current call into the guest.
pub enum Interruptible {
    Never,
    /// A source is in `start`.
    ByStop(Arc<Interrupt>),
    /// A source is in `poll`.
    ByWakeOrStop(Arc<Interrupt>),
}

impl Interruptible {
    pub fn is_stopping(&self) -> bool {
        match self {
            Self::Never => false,
            Self::ByStop(interrupt) | Self::ByWakeOrStop(interrupt) => interrupt.is_stopping(),
        }
    }

    /// Runs an operation that cannot be resumed if it is cancelled, such as a write. Only a stop interrupts it.
    pub async fn run<T>(&self, subject: &str, timeout_ms: u32, work: impl Future<Output = IoResult<T>>) -> IoResult<T> {
        race(self.stopped(), subject, timeout_ms, work).await
    }

    /// Runs an operation that loses nothing if it is cancelled, such as a read. A wake-up interrupts it too.
    pub async fn wait<T>(
        &self,
        subject: &str,
        timeout_ms: u32,
        work: impl Future<Output = IoResult<T>>,
    ) -> IoResult<T> {
        let result = race(self.woken_or_stopped(), subject, timeout_ms, work).await;
        if let Self::ByWakeOrStop(interrupt) = self {
            interrupt.set_caught_up(result.as_ref().is_err_and(|error| error.kind == IoErrorKind::TimedOut));
        }
        result
    }

    async fn stopped(&self) {
        match self {
            Self::Never => pending().await,
            Self::ByStop(interrupt) | Self::ByWakeOrStop(interrupt) => interrupt.stopped().await,
        }
    }

    async fn woken_or_stopped(&self) {
        match self {
            Self::ByWakeOrStop(interrupt) => interrupt.woken_or_stopped().await,
            _ => self.stopped().await,
        }
    }
}

async fn race<T>(
    interrupted: impl Future<Output = ()>,
    subject: &str,
    timeout_ms: u32,
    work: impl Future<Output = IoResult<T>>,
) -> IoResult<T> {
    let timeout = async {
        // Even a sleep of no length lasts until the timer's next tick, which would delay each lone record.
        if timeout_ms > 0 {
            tokio::time::sleep(Duration::from_millis(timeout_ms.into())).await;
        }
    };
    tokio::select! {
        biased;
        () = interrupted => Err(IoError::new(IoErrorKind::Interrupted, "the worker interrupted the task")),
        result = work => result,
        () = timeout => Err(IoError::new(IoErrorKind::TimedOut, format!("{subject}: no answer in {timeout_ms} ms"))),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::IoErrorKind::{Interrupted, TimedOut};
    use super::*;

    #[tokio::test]
    async fn a_wake_up_ends_one_wait_of_a_poll_and_a_stop_ends_everything() {
        let interrupt = Arc::new(Interrupt::default());
        let in_start = Interruptible::ByStop(interrupt.clone());
        let in_poll = Interruptible::ByWakeOrStop(interrupt.clone());
        let kind = |result: IoResult<()>| result.unwrap_err().kind;

        interrupt.wake();
        assert_eq!(kind(in_start.wait("", 1, pending()).await), TimedOut);
        assert_eq!(kind(in_poll.run("", 1, pending()).await), TimedOut);
        assert_eq!(kind(in_poll.wait("", 1, pending()).await), Interrupted);
        assert_eq!(kind(in_poll.wait("", 1, pending()).await), TimedOut);

        interrupt.stop();
        assert_eq!(kind(in_start.wait("", 1, pending()).await), Interrupted);
        assert_eq!(kind(in_poll.run("", 1, pending()).await), Interrupted);
    }

    #[test]
    fn a_source_is_caught_up_if_its_last_wait_found_nothing() {
        let interrupt = Arc::new(Interrupt::default());
        let in_poll = Interruptible::ByWakeOrStop(interrupt.clone());
        let find_nothing = || assert!(in_poll.wait::<()>("", 0, pending()).now_or_never().unwrap().is_err());
        find_nothing();
        assert!(interrupt.take_caught_up() && !interrupt.take_caught_up());
        find_nothing();
        in_poll.wait("", 0, async { Ok(()) }).now_or_never().unwrap().unwrap();
        assert!(!interrupt.take_caught_up());
    }
}
