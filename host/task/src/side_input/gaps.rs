//! Checks that the topics still hold all the records that a state has yet to read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use ferrule_topics::Extent;

use super::journal::{Bookmark, TopicBookmark};

/// What each topic holds. A topic that does not exist is left out.
pub type Extents = BTreeMap<String, Extent>;

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Adds the topics and partitions that the bookmark lacks, and says whether there were any.
pub fn add_new_partitions(bookmark: &mut Bookmark, extents: &Extents, start_offsets: &[(i32, i64)]) -> bool {
    let start_offset = |partition| {
        let configured = start_offsets.iter().find(|(number, _)| *number as usize == partition);
        configured.map_or(0, |(_, offset)| *offset)
    };
    let mut has_grown = false;
    for (topic, Extent { id, bounds, .. }) in extents {
        let known =
            bookmark.topics.entry(topic.clone()).or_insert(TopicBookmark { id: id.clone(), offsets: Vec::new() });
        has_grown |= known.offsets.len() < bounds.len();
        known.offsets.extend((known.offsets.len()..bounds.len()).map(start_offset));
    }
    has_grown
}

/// Finds a topic that has lost records which were read from it. What it holds now cannot be trusted to be complete.
pub fn find_loss(bookmark: &Bookmark, extents: &Extents) -> Option<String> {
    for (topic, TopicBookmark { id, offsets }) in &bookmark.topics {
        let is_same = |extent: &&Extent| extent.id == *id && extent.bounds.len() >= offsets.len();
        let Some(extent) = extents.get(topic).filter(is_same) else {
            return Some(format!("the topic {topic} has been deleted"));
        };
        for (partition, (offset, bounds)) in offsets.iter().zip(&extent.bounds).enumerate() {
            if *offset > bounds.end {
                return Some(format!("{topic}-{partition} ends at offset {}, before {offset}", bounds.end));
            }
        }
    }
    None
}

/// Says why reading on from the bookmark would miss something. It may be older than a topic's tombstones by `grace`.
pub fn find_gap(bookmark: &Bookmark, extents: &Extents, now_ms: u64, grace: Duration) -> Option<String> {
    if let Some(loss) = find_loss(bookmark, extents) {
        return Some(loss);
    }
    let age = Duration::from_millis(now_ms.saturating_sub(bookmark.complete_at_ms));
    for (at, offset) in bookmark.positions() {
        let Extent { bounds, tombstone_retention, .. } = &extents[&at.topic];
        let Range { start, end } = bounds[at.partition as usize];
        if offset < start {
            return Some(format!("the records of {at} from offset {offset} to {start} have expired"));
        }
        if offset < end && tombstone_retention.is_some_and(|life| age > life + grace) {
            return Some(format!("{at} is compacted, and was not read for longer than its delete.retention.ms"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extents(id: &str, bounds: &[(i64, i64)], life_ms: Option<u64>) -> Extents {
        let bounds = bounds.iter().map(|(start, end)| *start..*end).collect();
        [("t".into(), Extent { id: id.into(), bounds, tombstone_retention: life_ms.map(Duration::from_millis) })].into()
    }

    #[test]
    fn each_kind_of_gap_is_named() {
        let mut saved = Bookmark { complete_at_ms: 1000, ..Bookmark::default() };
        assert!(add_new_partitions(&mut saved, &extents("a", &[(0, 0)], None), &[(0, 5)]));
        let gap = |extents: Extents| {
            let mut bookmark = saved.clone();
            add_new_partitions(&mut bookmark, &extents, &[]);
            find_gap(&bookmark, &extents, 2000, Duration::ZERO).unwrap_or_default()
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
