//! Chooses a change event's partition from some of its fields.

mod hashes;

use ferrule_lib_common::settings::{ConfigExt, choice};
use ferrule_lib_common::values::Members;
use ferrule_sdk::prelude::*;

use self::hashes::{java_hash, murmur_hash};
use crate::envelope::{self, packed_or_default};

const FIELDS: &str = "partition.payload.fields";
const COUNT: &str = "partition.topic.num";
const FUNCTION: &str = "partition.hash.function";

pub struct PartitionRouting {
    paths: Vec<Vec<String>>,
    partitions: i32,
    hash: fn(&Value) -> i32,
}

impl PartitionRouting {
    /// Returns `None` if the event has none of the fields.
    fn partition(&self, event: &Members<'_>) -> Result<Option<i32>> {
        let row = match event.text("op") {
            Some("t" | "m") => return Ok(None),
            Some("d") => "before",
            _ => "after",
        };
        let mut total = None;
        for path in &self.paths {
            let mut found = event.get(if path.len() > 1 && path[0] == "change" { row } else { &path[0] });
            for name in &path[1..] {
                found = Members::of(found)?.get(name);
            }
            // A null counts as its default, as in Debezium, so that rows keep their partitions.
            let packed = packed_or_default(found)?;
            let value = Datum { schema: found.schema, ..Datum::msgpack(&packed) }.to_value()?;
            if value != Value::Null {
                total = Some((self.hash)(&value).wrapping_add(total.unwrap_or(0)));
            }
        }
        Ok(total.map(|total| (total & i32::MAX) % i32::MAX % self.partitions))
    }
}

impl Plugin for PartitionRouting {
    const CLASS: &str = "io.debezium.transforms.partitions.PartitionRouting";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn keys() -> Vec<Key> {
        let about = "Fields of the event, such as source.table. change.NAME is a field of the new or deleted row.";
        vec![
            Key::new(FIELDS, KeyType::List, about).required().non_empty(),
            Key::new(COUNT, KeyType::Int, "The number of the topic's partitions.").required().at_least(1),
            choice(FUNCTION, &["java", "murmur"], "How the fields are hashed."),
        ]
    }
}

impl Transform for PartitionRouting {
    fn start(config: &Config) -> Result<Self> {
        let path = |field: &String| field.split('.').map(|name| name.trim().to_owned()).collect();
        Ok(Self {
            paths: config.list(FIELDS).iter().map(path).collect(),
            partitions: config.get(COUNT)?,
            hash: if config.is(FUNCTION, "murmur") { murmur_hash } else { java_hash },
        })
    }

    fn apply(&mut self, record: Record<'_>, out: &mut Outputs<'_>) -> Result<()> {
        let event = envelope::open(record.value())?;
        match event.map(|(_, event)| self.partition(&event)).transpose()?.flatten() {
            Some(partition) => drop(out.push(record.topic(), record.key(), record.value())?.partition(partition)),
            None => out.keep(),
        }
        Ok(())
    }
}
