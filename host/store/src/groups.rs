//! The consumer groups of embedded topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::table::{Table, Transaction};
use crate::{Result, Store};

/// For each topic and partition that the group reads, its committed offset, if any.
pub type Group = BTreeMap<(String, i32), Option<i64>>;

#[derive(Serialize, Deserialize)]
struct Entry {
    group: String,
    topic: String,
    partition: i32,
    offset: Option<i64>,
}

fn key(group: &str, (topic, partition): &(String, i32)) -> Vec<u8> {
    Table::Groups.key(&[group, topic, &partition.to_string()])
}

impl Store {
    pub async fn groups(&self) -> Result<BTreeMap<String, Group>> {
        let mut groups = BTreeMap::<_, Group>::new();
        for entry in self.engine.run(|db| db.scan::<Entry>(&Table::Groups.key(&[]))).await? {
            groups.entry(entry.group).or_default().insert((entry.topic, entry.partition), entry.offset);
        }
        Ok(groups)
    }

    /// Sets the given partitions, and forgets those in `forget`.
    pub async fn update_group(&self, group: &str, set: Group, forget: Vec<(String, i32)>) -> Result<()> {
        let group = group.to_owned();
        let job = move |db: &mut Transaction<'_>| {
            forget.iter().for_each(|partition| db.delete(key(&group, partition)));
            set.into_iter().try_for_each(|(at, offset)| {
                db.put(key(&group, &at), &Entry { group: group.clone(), topic: at.0, partition: at.1, offset })
            })
        };
        self.engine.run(job).await
    }
}
