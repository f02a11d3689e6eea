//! The notifications of the first snapshot, and of blocking ones.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ferrule_sdk::runtime::{self, Part};

use super::{Details, is_enabled, list_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Waiting,
    Running,
    Complete,
}

thread_local! {
    /// The collections of the snapshot that has been announced as started.
    static SNAPSHOT: RefCell<Option<BTreeMap<String, Stage>>> = RefCell::default();
}

fn announce(kind: &'static str, details: impl FnOnce() -> Details) {
    super::announce("Initial Snapshot", kind, None, details);
}

fn with_started<T>(change: impl FnOnce(&mut BTreeMap<String, Stage>) -> T) -> T {
    SNAPSHOT.with_borrow_mut(|snapshot| {
        change(snapshot.get_or_insert_with(|| {
            announce("STARTED", Details::new);
            BTreeMap::new()
        }))
    })
}

/// Reports how far the snapshot of a collection has come. Its state is `waiting`, `running` or `complete`.
pub fn report_collection(part: Part) {
    if is_enabled() {
        with_started(|collections| announce_progress(&part, collections));
    }
    runtime::report_part(part);
}

fn announce_progress(Part { name, state, done, .. }: &Part, collections: &mut BTreeMap<String, Stage>) {
    let stage = match state.as_str() {
        "waiting" => Stage::Waiting,
        "running" => Stage::Running,
        _ => Stage::Complete,
    };
    let is_first = stage > Stage::Waiting && collections.values().all(|stage| *stage == Stage::Waiting);
    let earlier = collections.insert(name.clone(), stage).unwrap_or(Stage::Waiting);
    if is_first {
        announce("DATA_COLLECTIONS_RESOLVED", || vec![list_of(collections.keys())]);
    }
    if earlier == Stage::Waiting && stage > earlier {
        announce("IN_PROGRESS", || vec![list_of(collections.keys()), ("current_collection_in_progress", name.clone())]);
    }
    if stage == Stage::Complete && stage > earlier {
        announce("TABLE_SCAN_COMPLETED", || {
            vec![
                list_of(collections.keys()),
                ("scanned_collection", name.clone()),
                ("total_rows_scanned", done.to_string()),
                ("status", "SUCCEEDED".into()),
            ]
        });
    }
}

pub fn completed() {
    // A snapshot of no rows has reported no collection.
    with_started(|_| ());
    SNAPSHOT.take();
    announce("COMPLETED", Details::new);
}

/// Announces nothing unless a snapshot has started.
pub fn aborted() {
    if SNAPSHOT.take().is_some() {
        announce("ABORTED", Details::new);
    }
}

pub fn skipped() {
    announce("SKIPPED", Details::new);
}
