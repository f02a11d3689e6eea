//! Counts events that may happen to every record, without flooding the log.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_sdk::runtime::{self, Level};

const LOG_EVERY: Duration = Duration::from_secs(60);

thread_local!(static NEXT_LOG_AT: RefCell<BTreeMap<&'static str, Duration>> = RefCell::default());

/// Adds to a counter, and logs the reason at most once a minute for each counter.
pub fn add(counter: &'static str, amount: u64, level: Level, reason: impl std::fmt::Display) {
    runtime::count(counter, amount);
    NEXT_LOG_AT.with_borrow_mut(|all| {
        let next = all.entry(counter).or_default();
        let now = runtime::monotonic();
        if now >= *next {
            *next = now + LOG_EVERY;
            runtime::log(level, format!("{reason}. This and the like count as {counter}"));
        }
    });
}
