//! The `subscription` import: a sink's consumer group, and the identities and partition counts of its topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::view::View;
use crate::bindings::host::subscription::Host;

/// The worker sets a topic's identity before any call that concerns the topic. Clones share their content.
#[derive(Clone, Default)]
pub struct Subscription(Arc<Mutex<Content>>);

#[derive(Default)]
struct Content {
    group: Option<String>,
    topic_identities: BTreeMap<String, String>,
    partition_counts: BTreeMap<String, u32>,
}

impl Subscription {
    pub fn set_group(&self, group: &str) {
        self.0.lock().group = Some(group.into());
    }

    /// `None` forgets the topic.
    pub fn set_identity(&self, topic: &str, identity: Option<String>) {
        let identities = &mut self.0.lock().topic_identities;
        match identity {
            Some(identity) => identities.insert(topic.into(), identity),
            None => identities.remove(topic),
        };
    }

    /// Replaces the counts of all topics.
    pub fn set_partition_counts(&self, counts: BTreeMap<String, u32>) {
        self.0.lock().partition_counts = counts;
    }
}

impl Host for View<'_, Subscription> {
    fn group(&mut self) -> Option<String> {
        self.state.0.lock().group.clone()
    }

    fn topic_identity(&mut self, topic: String) -> Option<String> {
        self.state.0.lock().topic_identities.get(&topic).cloned()
    }

    fn partition_count(&mut self, topic: String) -> Option<u32> {
        self.state.0.lock().partition_counts.get(&topic).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::imports::testing::view;

    #[test]
    fn the_guest_sees_what_the_worker_last_set() {
        let worker = Subscription::default();
        let mut guest = view(worker.clone());
        assert_eq!(guest.group(), None);
        worker.set_group("g");
        worker.set_identity("t", Some("id".into()));
        assert_eq!(guest.group().unwrap(), "g");
        assert_eq!(guest.topic_identity("t".into()).unwrap(), "id");
        worker.set_identity("t", None);
        assert_eq!(guest.topic_identity("t".into()), None);
        worker.set_partition_counts([("t".into(), 3)].into());
        assert_eq!([guest.partition_count("t".into()), guest.partition_count("u".into())], [Some(3), None]);
    }
}
