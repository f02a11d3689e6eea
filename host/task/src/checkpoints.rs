//! Checks a source's checkpoints, and merges them until they are stored.

use std::collections::BTreeMap;

use ferrule_model::plugin::Checkpoint;
use ferrule_store::{MAX_STATE_KEY_BYTES, MAX_STATE_VALUE_BYTES, PositionUpdate};

use crate::flat_json;

/// This limits the checkpoints whose records are in flight, and separately those that wait to be stored.
pub(crate) const MAX_CHECKPOINT_BYTES: usize = 16 << 20;

/// The new offset and the state changes of each source partition.
pub type PositionUpdates = BTreeMap<String, PositionUpdate>;

/// Makes partitions and offsets canonical, checks the limits on state, and returns the checkpoints' size in bytes.
pub fn normalize(checkpoints: &mut [Checkpoint]) -> Result<usize, String> {
    for checkpoint in checkpoints.iter_mut() {
        checkpoint.partition = flat_json::canonical_text(&checkpoint.partition)?;
        checkpoint.offset = flat_json::canonical_text(&checkpoint.offset)?;
        let is_too_large = checkpoint.state.iter().any(|change| {
            change.key.len() > MAX_STATE_KEY_BYTES || change.value.as_ref().map_or(0, Vec::len) > MAX_STATE_VALUE_BYTES
        });
        if is_too_large {
            return Err(format!(
                "A state key may have {MAX_STATE_KEY_BYTES} bytes, and a value {MAX_STATE_VALUE_BYTES}"
            ));
        }
    }
    Ok(checkpoints.iter().map(size).sum())
}

/// Estimates the memory that a checkpoint takes.
fn size(checkpoint: &Checkpoint) -> usize {
    let state = checkpoint.state.iter().map(|change| 64 + change.key.len() + change.value.as_ref().map_or(0, Vec::len));
    128 + checkpoint.partition.len() + checkpoint.offset.len() + state.sum::<usize>()
}

/// Checkpoints merged into one update for each partition, which has the last offset and every state change.
#[derive(Default)]
pub struct Merged {
    pub updates: PositionUpdates,
    /// This is the size of all that was added, so `updates` is never larger.
    pub(crate) bytes: usize,
}

impl Merged {
    pub fn add(&mut self, checkpoints: impl IntoIterator<Item = Checkpoint>) {
        for checkpoint in checkpoints {
            self.bytes += size(&checkpoint);
            let update = self.updates.entry(checkpoint.partition).or_default();
            update.offset = checkpoint.offset;
            update.state.extend(checkpoint.state.into_iter().map(|change| (change.key, change.value)));
        }
    }

    /// Adds only those of a batch's checkpoints that come before the record with this index.
    pub(crate) fn add_before(&mut self, checkpoints: Vec<Checkpoint>, record: u32) {
        self.add(checkpoints.into_iter().take_while(|checkpoint| checkpoint.records <= record));
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::plugin::{Boundary, StateChange};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Positions = BTreeMap<String, (String, BTreeMap<String, Vec<u8>>)>;

    fn apply(
        positions: &mut Positions,
        partition: String,
        offset: String,
        state: impl Iterator<Item = (String, Option<Vec<u8>>)>,
    ) {
        let position = positions.entry(partition).or_default();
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
            let mut one_by_one = Positions::new();
            let mut merged = Positions::new();
            let mut pending = Merged::default();
            for (index, (checkpoints, store_now)) in batches.iter().enumerate() {
                let is_last = index == batches.len() - 1;
                for checkpoint in checkpoints.iter().filter(|checkpoint| !is_last || checkpoint.records <= failed_record) {
                    let Checkpoint { partition, offset, state, .. } = checkpoint.clone();
                    apply(&mut one_by_one, partition, offset, state.into_iter().map(|change| (change.key, change.value)));
                }
                pending.add_before(checkpoints.clone(), if is_last { failed_record } else { u32::MAX });
                if *store_now || is_last {
                    for (partition, update) in std::mem::take(&mut pending).updates {
                        apply(&mut merged, partition, update.offset, update.state.into_iter());
                    }
                    prop_assert_eq!(&merged, &one_by_one);
                }
            }
        }
    }

    #[test]
    fn equal_partitions_get_the_same_text_and_keep_their_numbers() {
        assert_eq!(
            flat_json::canonical_text(r#"{ "b": 9007199254740993, "a": null }"#).unwrap(),
            r#"{"a":null,"b":9007199254740993}"#
        );
        assert!(flat_json::canonical_text(r#"{"a":{}}"#).is_err() && flat_json::canonical_text("1").is_err());
    }
}
