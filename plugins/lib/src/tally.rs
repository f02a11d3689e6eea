//! Counting what is not passed on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_sdk::runtime::{self, Level};

const LOG_EVERY: Duration = Duration::from_secs(60);

thread_local!(static NEXT_LINE: RefCell<BTreeMap<&'static str, Duration>> = RefCell::default());

/// For what may happen to every row, so each counter gets a line only now and then.
pub fn add(counter: &'static str, amount: u64, level: Level, reason: impl std::fmt::Display) {
    runtime::count(counter, amount);
    NEXT_LINE.with_borrow_mut(|all| {
        let (next, now) = (all.entry(counter).or_default(), runtime::monotonic());
        if now >= *next {
            *next = now + LOG_EVERY;
            runtime::log(level, format!("{reason}. This and the like count as {counter}"));
        }
    });
}
