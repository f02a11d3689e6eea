//! The notifications of incremental snapshots. Each has the id of the signal that asked for its snapshot.

use super::{Details, list_of};
use crate::snapshots::{Job, JobState};

/// Stands for a key that a mask or a column filter hides.
const HIDDEN_KEY: &str = "<hidden>";

/// The jobs that are left, in their order.
pub trait Jobs<'a>: Iterator<Item = &'a Job> + Clone {}

impl<'a, T: Iterator<Item = &'a Job> + Clone> Jobs<'a> for T {}

fn announce<'a>(kind: &'static str, job: &Job, jobs: impl Jobs<'a>, details: impl FnOnce() -> Details) {
    // The repair of a verification is no snapshot.
    if job.only_keys.is_empty() {
        super::announce("Incremental Snapshot", kind, job.signal_id.as_deref(), || {
            let mut details = details();
            let collections = list_of(jobs.map(|job| &job.collection));
            details.extend(Some(collections).filter(|(_, names)| !names.is_empty()));
            details
        });
    }
}

/// `kind` is such as `STARTED` or `PAUSED`. With no jobs, nothing is announced.
pub fn changed<'a>(kind: &'static str, jobs: impl Jobs<'a>) {
    if let Some(first) = jobs.clone().next() {
        announce(kind, first, jobs, Details::new);
    }
}

pub fn chunk_sent<'a>(job: &Job, jobs: impl Jobs<'a>) {
    let shown = |key: &[String]| if job.has_hidden_key { HIDDEN_KEY.into() } else { key.join(",") };
    announce("IN_PROGRESS", job, jobs, || {
        vec![
            ("current_collection_in_progress", job.collection.clone()),
            ("maximum_key", shown(&job.last_key)),
            ("last_processed_key", shown(&job.sent_key)),
        ]
    });
}

/// `jobs` still has the job that has ended.
pub fn scan_ended<'a>(job: &Job, state: JobState, jobs: impl Jobs<'a>) {
    let status = match state {
        JobState::Complete if job.last_key.is_empty() => "EMPTY",
        JobState::Complete => "SUCCEEDED",
        JobState::Failed => "SQL_EXCEPTION",
        _ => "SKIPPED",
    };
    announce("TABLE_SCAN_COMPLETED", job, jobs, || {
        vec![
            ("scanned_collection", job.collection.clone()),
            ("total_rows_scanned", job.rows_sent().to_string()),
            ("status", status.into()),
        ]
    });
}

pub fn completed(last: &Job) {
    announce("COMPLETED", last, std::iter::empty(), Details::new);
}
