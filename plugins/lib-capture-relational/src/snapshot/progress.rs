//! Reports how far a snapshot has come. An estimate that proves too low is raised to the rows that are done.

use ferrule_lib_capture_driver::report_collection;
use ferrule_sdk::runtime::{self, Part, Progress};

pub fn report_snapshot(done: u64, estimated_rows: u64) {
    let total = Some(estimated_rows.max(done));
    runtime::report(Progress { phase: "snapshot".into(), done: Some(done), total, lag_ms: None });
}

pub fn report_table(name: &str, state: &str, done: u64, estimated_rows: u64) {
    report_collection(Part { name: name.into(), state: state.into(), done, total: Some(estimated_rows.max(done)) });
}
