//! An offsets topic, in Connect's format.

use std::collections::BTreeMap;

use ferrule_control::partition_key;
use ferrule_model::json::hash_spread;
use ferrule_task::flat_json;
use serde_json::{Map, Value};

use crate::record::to_json;

/// Java compares keys as bytes, so one partition may be stored under several keys. Each has a timestamp and an offset.
type StoredKeys = BTreeMap<Vec<u8>, (i64, String)>;

/// The keys are the connector, and then the partition.
#[derive(Default)]
pub struct OffsetTable(BTreeMap<String, BTreeMap<String, StoredKeys>>);

impl OffsetTable {
    /// Returns `None` if the record cannot be read. `value` is null for a tombstone.
    pub fn apply(&mut self, key: &[u8], value: Value, timestamp: i64) -> Option<()> {
        let (connector, partition): (String, Value) = serde_json::from_slice(key).ok()?;
        let partition = partition_key(partition).ok()?;
        let offset = if value.is_null() { None } else { Some(flat_json::canonical(value).ok()?) };
        let partitions = self.0.entry(connector.clone()).or_default();
        let stored_keys = partitions.entry(partition.clone()).or_default();
        let is_new = match offset {
            Some(offset) => stored_keys.insert(key.into(), (timestamp, offset)).is_none(),
            None => {
                stored_keys.remove(key);
                false
            }
        };
        if stored_keys.is_empty() {
            partitions.remove(&partition);
        } else if is_new && stored_keys.len() > 1 {
            tracing::warn!(
                connector,
                "the partition {partition} is stored under several keys. The newest offset counts"
            );
        }
        if partitions.is_empty() {
            self.0.remove(&connector);
        }
        Some(())
    }

    fn stored_keys(&self, connector: &str, partition: &str) -> Option<&StoredKeys> {
        self.0.get(connector)?.get(partition)
    }

    pub fn get(&self, connector: &str, partition: &str) -> Option<String> {
        self.stored_keys(connector, partition)?.values().max().map(|(_, offset)| offset.clone())
    }

    pub fn all(&self, connector: &str) -> BTreeMap<String, String> {
        let partitions = self.0.get(connector).into_iter().flat_map(BTreeMap::keys);
        partitions.filter_map(|partition| Some((partition.clone(), self.get(connector, partition)?))).collect()
    }

    /// Returns the keys that the partition is stored under, or else the one that Java would most likely use.
    pub fn keys(&self, connector: &str, partition: &str) -> Vec<Vec<u8>> {
        self.stored_keys(connector, partition)
            .map_or_else(|| vec![java_key(connector, partition)], |known| known.keys().cloned().collect())
    }
}

/// Makes a key whose members are in the order of Java's `HashMap`.
fn java_key(connector: &str, partition: &str) -> Vec<u8> {
    let in_hash_order = |members: Map<String, Value>| {
        let buckets = (members.len() * 4).div_ceil(3).next_power_of_two().max(16);
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|(name, _)| hash_spread(name) as usize % buckets);
        Map::from_iter(members)
    };
    to_json(&(connector, serde_json::from_str(partition).ok().map(in_hash_order)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_key_has_its_members_in_javas_order() {
        // "p" hashes to 112 and "a" to 97, which are the buckets 0 and 1.
        assert_eq!(java_key("c", r#"{"a":1,"p":9007199254740993}"#), br#"["c",{"p":9007199254740993,"a":1}]"#);
        assert_eq!(java_key("c", "null"), br#"["c",null]"#);
    }

    #[test]
    fn of_colliding_keys_the_newest_counts_and_all_are_written() {
        let keys = [br#"["c",{"a":1,"b":2}]"#, br#"["c",{"b":2,"a":1}]"#];
        let partition = r#"{"a":1,"b":2}"#;
        let mut table = OffsetTable::default();
        table.apply(keys[1], json!({ "at": 2 }), 20).unwrap();
        table.apply(keys[0], json!({ "at": 7 }), 10).unwrap();
        assert_eq!(table.get("c", partition).unwrap(), r#"{"at":2}"#);
        assert_eq!(table.keys("c", partition), keys);
        keys.iter().for_each(|key| table.apply(*key, Value::Null, 30).unwrap());
        assert!(table.0.is_empty());
    }
}
