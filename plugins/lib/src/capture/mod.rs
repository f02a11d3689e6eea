//! Debezium's events, for any database: a connector supplies tables and rows, and these make the records.

mod events;
mod heartbeat;
mod kinds;
mod masks;
mod names;
mod patterns;
mod rules;
pub mod schema_changes;
mod snapshot;
mod source;
mod table;
pub mod temporal;
mod transactions;

pub use events::{Change, Events};
pub use heartbeat::Heartbeat;
pub use kinds::{Cell, Kind, Unfit};
pub use patterns::{Filter, Patterns};
pub use rules::Rules;
pub use snapshot::{SnapshotMode, SnapshotRules, SnapshotWriter};
pub use source::{Marker, Source};
pub use table::{Column, Row, Table};

use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;

/// Appends one item of a value that has a schema.
#[inline]
pub fn put(out: &mut Vec<u8>, item: Item<'_>) {
    msgpack::pack(item, true, out);
}

#[inline]
pub fn put_struct(out: &mut Vec<u8>, len: usize) {
    put(out, Item::Array { len, items: None });
}

pub fn optional(ty: Type) -> Schema {
    Schema::new(ty).optional()
}

/// One of Debezium's named schemas, in its first version.
fn logical(name: &str, schema: Schema) -> Schema {
    schema.named(format!("io.debezium.{name}")).with_version(1)
}
