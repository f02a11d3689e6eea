//! Whether the topics still hold all that a state has yet to read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use ferrule_model::plugin::TopicPartition;
use ferrule_topics::Extent;

use super::journal::{Mark, TopicMark};

/// The topics that exist.
pub type Extents = BTreeMap<String, Extent>;

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Mark {
    /// Adds the topics and partitions that are new, and says whether there were any.
    pub fn extend(&mut self, extents: &Extents, start_offsets: &[(i32, i64)]) -> bool {
        let start =
            |partition| start_offsets.iter().find(|(at, _)| *at as usize == partition).map_or(0, |start| start.1);
        let mut has_grown = false;
        for (topic, Extent { id, bounds, .. }) in extents {
            let known = self.topics.entry(topic.clone()).or_insert(TopicMark { id: id.clone(), offsets: Vec::new() });
            has_grown |= known.offsets.len() < bounds.len();
            known.offsets.extend((known.offsets.len()..bounds.len()).map(start));
        }
        has_grown
    }

    /// Says so if a topic has lost what was read from it. Then what it holds now proves nothing either.
    pub fn loss(&self, extents: &Extents) -> Option<String> {
        self.topics.iter().find_map(|(topic, TopicMark { id, offsets })| {
            let is_same = |extent: &&Extent| extent.id == *id && extent.bounds.len() >= offsets.len();
            let Some(extent) = extents.get(topic).filter(is_same) else {
                return Some(format!("the topic {topic} has been deleted"));
            };
            let (partition, (offset, bounds)) =
                offsets.iter().zip(&extent.bounds).enumerate().find(|(_, (offset, bounds))| **offset > bounds.end)?;
            Some(format!("{topic}-{partition} ends at offset {}, before {offset}", bounds.end))
        })
    }

    /// Why reading on would miss something. `slack` is how much longer than its tombstones a state is trusted.
    pub fn gap(&self, extents: &Extents, now_ms: u64, slack: Duration) -> Option<String> {
        let age = Duration::from_millis(now_ms.saturating_sub(self.complete_at_ms));
        let gap = |(at, offset): (TopicPartition, i64)| {
            let Extent { bounds, tombstone_life, .. } = &extents[&at.topic];
            let Range { start, end } = bounds[at.partition as usize];
            if offset < start {
                Some(format!("the records of {at} from offset {offset} to {start} have expired"))
            } else {
                (offset < end && tombstone_life.is_some_and(|life| age > life + slack))
                    .then(|| format!("{at} is compacted, and was not read for longer than its delete.retention.ms"))
            }
        };
        self.loss(extents).or_else(|| self.positions().into_iter().find_map(gap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extents(id: &str, bounds: &[(i64, i64)], life_ms: Option<u64>) -> Extents {
        let bounds = bounds.iter().map(|(start, end)| *start..*end).collect();
        [("t".into(), Extent { id: id.into(), bounds, tombstone_life: life_ms.map(Duration::from_millis) })].into()
    }

    #[test]
    fn each_kind_of_gap_is_named() {
        let mut saved = Mark { complete_at_ms: 1000, ..Mark::default() };
        assert!(saved.extend(&extents("a", &[(0, 0)], None), &[(0, 5)]));
        let gap = |extents: Extents| {
            let mut mark = saved.clone();
            mark.extend(&extents, &[]);
            mark.gap(&extents, 2000, Duration::ZERO).unwrap_or_default()
        };
        for whole in [extents("a", &[(5, 9), (0, 3)], Some(1000)), extents("a", &[(0, 5)], Some(1))] {
            assert_eq!(gap(whole), "");
        }
        assert_eq!(gap(extents("a", &[(6, 9)], None)), "the records of t-0 from offset 5 to 6 have expired");
        assert_eq!(gap(extents("a", &[(0, 9), (1, 9)], None)), "the records of t-1 from offset 0 to 1 have expired");
        assert_eq!(gap(extents("a", &[(0, 4)], None)), "t-0 ends at offset 4, before 5");
        assert_eq!(gap(extents("b", &[(0, 9)], None)), "the topic t has been deleted");
        assert_eq!(gap(Extents::new()), "the topic t has been deleted");
        assert!(gap(extents("a", &[(0, 9)], Some(999))).contains("delete.retention.ms"));
    }
}
