//! Checking a source's checkpoints, and merging the settled ones until they are stored.

use std::collections::BTreeMap;

use ferrule_model::plugin::Checkpoint;
use ferrule_store::{MAX_STATE_KEY_BYTES, MAX_STATE_VALUE_BYTES, PositionUpdate};

use crate::flat_json;

/// For the checkpoints in flight, and again for the settled ones.
pub const CHECKPOINT_BYTES: usize = 16 << 20;

/// Brings partitions and offsets into their one spelling, and returns the checkpoints' size.
pub fn check(checkpoints: &mut [Checkpoint]) -> Result<usize, String> {
    for checkpoint in checkpoints.iter_mut() {
        checkpoint.partition = flat_json::respell(&checkpoint.partition)?;
        checkpoint.offset = flat_json::respell(&checkpoint.offset)?;
        let too_large = checkpoint.state.iter().any(|change| {
            change.key.len() > MAX_STATE_KEY_BYTES || change.value.as_ref().map_or(0, Vec::len) > MAX_STATE_VALUE_BYTES
        });
        if too_large {
            return Err(format!(
                "A state key may have {MAX_STATE_KEY_BYTES} bytes, and a value {MAX_STATE_VALUE_BYTES}"
            ));
        }
    }
    Ok(checkpoints.iter().map(size).sum())
}

fn size(checkpoint: &Checkpoint) -> usize {
    let state = checkpoint.state.iter().map(|change| 64 + change.key.len() + change.value.as_ref().map_or(0, Vec::len));
    128 + checkpoint.partition.len() + checkpoint.offset.len() + state.sum::<usize>()
}

/// Checkpoints that are settled but not yet stored: for each partition the last offset, with every state change.
#[derive(Default)]
pub struct Settled {
    pub updates: BTreeMap<String, PositionUpdate>,
    /// At least the size of `updates`.
    pub bytes: usize,
}

impl Settled {
    /// Takes the checkpoints of a batch whose first `settled_records` records are settled.
    pub fn add(&mut self, checkpoints: Vec<Checkpoint>, settled_records: u32) {
        for checkpoint in checkpoints.into_iter().take_while(|checkpoint| checkpoint.records <= settled_records) {
            self.bytes += size(&checkpoint);
            let update = self.updates.entry(checkpoint.partition).or_default();
            update.offset = checkpoint.offset;
            update.state.extend(checkpoint.state.into_iter().map(|change| (change.key, change.value)));
        }
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::plugin::{Boundary, StateChange};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type World = BTreeMap<String, (String, BTreeMap<String, Vec<u8>>)>;

    fn apply(
        world: &mut World,
        partition: String,
        offset: String,
        state: impl Iterator<Item = (String, Option<Vec<u8>>)>,
    ) {
        let position = world.entry(partition).or_default();
        position.0 = offset;
        for (key, value) in state {
            match value {
                Some(value) => position.1.insert(key, value),
                None => position.1.remove(&key),
            };
        }
    }

    fn batch() -> impl Strategy<Value = Vec<Checkpoint>> {
        let change = ("[ab]", prop::option::of(any::<[u8; 1]>()))
            .prop_map(|(key, value)| StateChange { key, value: value.map(Vec::from) });
        let checkpoint = (0..10u32, "[pq]", "[0-9]{4}", prop::collection::vec(change, 0..3)).prop_map(
            |(records, partition, offset, state)| Checkpoint {
                records,
                partition,
                offset,
                state,
                boundary: Boundary::None,
            },
        );
        prop::collection::vec(checkpoint, 0..5).prop_map(|mut checkpoints| {
            checkpoints.sort_by_key(|checkpoint| checkpoint.records);
            checkpoints
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn merging_equals_storing_each_checkpoint_before_the_failed_record(
            batches in prop::collection::vec((batch(), any::<bool>()), 1..8), failed_record in 0..10u32,
        ) {
            let (mut one_by_one, mut merged, mut settled) = (World::new(), World::new(), Settled::default());
            for (index, (checkpoints, store_now)) in batches.iter().enumerate() {
                let is_last = index == batches.len() - 1;
                for checkpoint in checkpoints.iter().filter(|checkpoint| !is_last || checkpoint.records <= failed_record) {
                    let Checkpoint { partition, offset, state, .. } = checkpoint.clone();
                    apply(&mut one_by_one, partition, offset, state.into_iter().map(|change| (change.key, change.value)));
                }
                settled.add(checkpoints.clone(), if is_last { failed_record } else { u32::MAX });
                if *store_now || is_last {
                    for (partition, update) in std::mem::take(&mut settled).updates {
                        apply(&mut merged, partition, update.offset, update.state.into_iter());
                    }
                    prop_assert_eq!(&merged, &one_by_one);
                }
            }
        }
    }

    #[test]
    fn equal_partitions_get_one_spelling_and_keep_their_numbers() {
        assert_eq!(
            flat_json::respell(r#"{ "b": 9007199254740993, "a": null }"#).unwrap(),
            r#"{"a":null,"b":9007199254740993}"#
        );
        assert!(flat_json::respell(r#"{"a":{}}"#).is_err() && flat_json::respell("1").is_err());
    }
}
