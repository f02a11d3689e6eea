//! Translates a consumer's offset in the source to one in the target, at which it misses no record.

use std::collections::BTreeMap;

use ferrule_sdk::prelude::*;

use crate::formats::OffsetPair;

/// Past this many syncs of a partition, every second one of the older half is forgotten.
const MAX_SYNCS: usize = 256;

/// Each partition's syncs are in the order of their upstream offsets.
#[derive(Default)]
pub struct Syncs(BTreeMap<TopicPartition, Vec<OffsetPair>>);

impl Syncs {
    pub fn add(&mut self, at: TopicPartition, sync: OffsetPair) {
        let syncs = self.0.entry(at).or_default();
        // The mirror has gone back, or one of the topics was created again.
        syncs.truncate(syncs.partition_point(|old| old.upstream < sync.upstream && old.downstream < sync.downstream));
        syncs.push(sync);
        if syncs.len() > MAX_SYNCS {
            let kept = syncs.iter().enumerate().filter(|(index, _)| index % 2 == 0 || *index > MAX_SYNCS / 2);
            *syncs = kept.map(|(_, sync)| *sync).collect();
        }
    }

    /// Nothing is known of the records between two syncs, so the consumer reads those again.
    pub fn translate(&self, at: &TopicPartition, upstream: i64) -> Option<i64> {
        let syncs = self.0.get(at)?;
        let sync = syncs[..syncs.partition_point(|sync| sync.upstream <= upstream)].last()?;
        Some(sync.downstream.saturating_add((upstream > sync.upstream).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translated_consumer_misses_nothing_through_gaps_and_repeats() {
        let at = TopicPartition { topic: "t".into(), partition: 0 };
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let source = Vec::from_iter((0..2000).filter(|_| random.u8(..4) > 0));
            let mut target = Vec::new();
            let mut syncs = Syncs::default();
            let mut next = 0;
            while let Some(&upstream) = source.get(next) {
                if target.is_empty() || random.bool() || next + 1 == source.len() {
                    syncs.add(at.clone(), OffsetPair { upstream, downstream: target.len() as i64 });
                }
                target.push(upstream);
                next = if random.u8(..200) == 0 { next.saturating_sub(random.usize(..20)) } else { next + 1 };
            }
            for upstream in (source[0]..2000).step_by(37) {
                let unread = &target[syncs.translate(&at, upstream).unwrap() as usize..];
                assert!(
                    source
                        .iter()
                        .filter(|offset| **offset >= upstream)
                        .step_by(7)
                        .all(|offset| unread.contains(offset)),
                    "seed {seed}"
                );
            }
            assert_eq!(syncs.translate(&at, 2000), Some(target.len() as i64));
        }
    }
}
