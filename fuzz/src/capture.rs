//! Runs a capture connector's task against a stand-in for its server.

use std::cell::RefCell;
use std::rc::Rc;

use ferrule_sdk::Source;
use ferrule_sdk::prelude::{Json, json};
use ferrule_sdk::testing::{SourceTask, alter_offset, serve_tcp};

/// What the server sends when it is asked for its log, before it closes.
pub type Log = Rc<dyn Fn() -> Vec<u8>>;

/// The bits of `choice` pick the handling modes.
fn settings(choice: u8) -> Vec<(&'static str, &'static str)> {
    let times = ["adaptive_time_microseconds", "connect", "isostring", "structured", "nanoseconds", "microseconds"];
    let is_tolerant = choice & 2 == 0;
    vec![
        ("topic.prefix", "p"),
        ("database.hostname", "server"),
        ("database.user", "user"),
        ("skipped.operations", "none"),
        ("event.processing.failure.handling.mode", if is_tolerant { "warn" } else { "fail" }),
        ("decimal.handling.mode", if is_tolerant { "precise" } else { "string" }),
        ("provide.transaction.metadata", crate::converters::flag(choice, 2)),
        ("time.precision.mode", times[usize::from(choice >> 5) % times.len()]),
    ]
}

/// Polls until the task fails, as it does at the latest when the log ends. What it has stored by then must load again.
/// `logs` has one answer for each time that the task asks for the log.
pub fn run<S: Source, P: FnMut(&[u8]) -> Vec<u8> + 'static>(
    choice: u8,
    own_settings: &[(&'static str, &'static str)],
    offset: &Json,
    logs: Vec<Vec<u8>>,
    server: impl Fn(Log) -> P + 'static,
) {
    const MAX_POLLS: usize = 1000;
    let left = Rc::new(RefCell::new(logs.into_iter()));
    let logs = left.clone();
    let log: Log = Rc::new(move || logs.borrow_mut().next().unwrap_or_default());
    serve_tcp(move || server(log.clone()));
    alter_offset(&json!({ "server": "p" }), offset).unwrap();
    let mut task = SourceTask::<S>::start(&[&settings(choice), own_settings].concat()).unwrap();
    let error = (0..MAX_POLLS).find_map(|_| task.poll().err()).expect("the task should have reached the log's end");
    assert_eq!(left.borrow().len(), 0, "the stand-in does not get the task as far as its log: {error}");
    task.restart().unwrap();
}
