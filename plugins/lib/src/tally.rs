//! Counting what is not passed on.

use std::cell::RefCell;

use ferrule_sdk::runtime::{self, Level};

thread_local!(static EXPLAINED: RefCell<Vec<&'static str>> = RefCell::default());

/// Each counter's first reason is logged at `level`, and later ones at debug level.
pub fn add(counter: &'static str, amount: u64, level: Level, reason: impl std::fmt::Display) {
    runtime::count(counter, amount);
    let is_first =
        EXPLAINED.with_borrow_mut(|explained| !explained.contains(&counter) && (explained.push(counter), true).1);
    runtime::log(
        if is_first { level } else { Level::Debug },
        format!("{reason}. This and the like count as {counter}"),
    );
}
