//! The threads that write and sync frames, which partitions take in turn.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::partition::Partition;

/// This many are enough for a disk to merge their syncs.
const MAX_THREADS: usize = 32;

#[derive(Default)]
pub struct Writers(Mutex<State>);

#[derive(Default)]
struct State {
    /// A partition is here at most once.
    waiting: VecDeque<Arc<Partition>>,
    threads: usize,
}

impl Writers {
    pub fn enqueue(self: &Arc<Self>, partition: Arc<Partition>) {
        let mut state = self.0.lock();
        state.waiting.push_back(partition);
        if state.threads < MAX_THREADS {
            state.threads += 1;
            let writers = self.clone();
            tokio::task::spawn_blocking(move || writers.write_all());
        }
    }

    fn write_all(&self) {
        let mut unfinished = None;
        while let Some(partition) = self.next(unfinished) {
            unfinished = partition.write_frame().then_some(partition);
        }
    }

    /// `None` ends the thread.
    fn next(&self, unfinished: Option<Arc<Partition>>) -> Option<Arc<Partition>> {
        let mut state = self.0.lock();
        state.waiting.extend(unfinished);
        let next = state.waiting.pop_front();
        state.threads -= usize::from(next.is_none());
        next
    }
}
