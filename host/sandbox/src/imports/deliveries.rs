//! The `deliveries` import: where the records before a source's checkpoints went.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::view::View;
pub use crate::bindings::host::deliveries::Delivery;
use crate::bindings::host::deliveries::Host;

const MAX_DELIVERIES: usize = 100_000;

/// There is no queue until the plugin first asks. Clones share their content.
#[derive(Clone, Default)]
pub struct Deliveries(Arc<Mutex<Option<VecDeque<Delivery>>>>);

impl Deliveries {
    pub fn are_wanted(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn add(&self, deliveries: impl IntoIterator<Item = Delivery>) {
        if let Some(queue) = &mut *self.0.lock() {
            queue.extend(deliveries);
            queue.drain(..queue.len().saturating_sub(MAX_DELIVERIES));
        }
    }
}

impl Host for View<'_, Deliveries> {
    fn take(&mut self) -> Vec<Delivery> {
        self.state.0.lock().replace(VecDeque::new()).unwrap_or_default().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::view;

    #[test]
    fn the_newest_deliveries_are_kept_once_the_guest_has_asked() {
        let worker = Deliveries::default();
        let mut guest = view(worker.clone());
        let delivery = |topic_offset| Delivery { partition: String::new(), offset: String::new(), topic_offset };
        worker.add([delivery(0)]);
        assert!(!worker.are_wanted() && guest.take().is_empty() && worker.are_wanted());
        worker.add((0..=MAX_DELIVERIES as i64).map(delivery));
        let taken = guest.take();
        assert_eq!((taken.len(), taken[0].topic_offset), (MAX_DELIVERIES, 1));
        assert!(guest.take().is_empty());
    }
}
