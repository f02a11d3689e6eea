//! The names of a connector's objects in the database.

use ferrule_lib_capture_odbc::{TableDefinition, quoted};
use sha2::{Digest, Sha256};

/// The version of the objects' layout, which the state table holds.
pub const FORMAT: i64 = 1;

pub const SEQUENCE: &str = "ids";
pub const QUEUE: &str = "queue";
pub const GENERATIONS: &str = "tables";
pub const STATE: &str = "state";
pub const IMAGES_PREFIX: &str = "rows_";
/// The function that the triggers of partitions call.
pub const PARTITION: &str = "partition";

pub struct Names {
    pub schema: String,
    /// It starts every name. It is short enough for any database, and different for each `topic.prefix`.
    base: String,
}

fn digest(text: &str, bytes: usize) -> String {
    hex::encode(&Sha256::digest(text)[..bytes])
}

/// The object that is a generation's table of images.
pub fn images_object(generation: i64) -> String {
    format!("{IMAGES_PREFIX}{generation}")
}

impl Names {
    pub fn new(schema: &str, prefix: &str) -> Self {
        let readable: String = prefix.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        Self { schema: schema.into(), base: format!("{}_{}", readable.to_ascii_lowercase(), digest(prefix, 4)) }
    }

    /// The object's name as the catalogue has it.
    pub fn bare(&self, object: &str) -> String {
        format!("{}_{object}", self.base)
    }

    pub fn qualified(&self, name: &str) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(name))
    }

    /// The object's name as SQL has it.
    pub fn sql(&self, object: &str) -> String {
        self.qualified(&self.bare(object))
    }

    /// The name in SQL of a generation's table of images.
    pub fn images(&self, generation: i64) -> String {
        self.sql(&images_object(generation))
    }

    /// The generation whose table of images a trigger's definition mentions.
    pub fn generation_in(&self, text: &str) -> Option<i64> {
        text.split_once(&self.bare(IMAGES_PREFIX))?
            .1
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }

    /// PostgreSQL fires triggers in the order of their names, and ours must see a row before another changes it again.
    pub fn trigger(&self, table: &TableDefinition, event: &str) -> String {
        format!("0{}_{}_{event}", self.base, digest(&table.sql_name(), 8))
    }
}
