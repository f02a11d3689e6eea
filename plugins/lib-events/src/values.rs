//! Builds the schemas of events, and writes their values as MessagePack.

use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;

/// The day numbers that Debezium sends for PostgreSQL's `-infinity` and `infinity`.
pub const INFINITE_DAYS: [i64; 2] = [-2_147_472_691, 2_146_033_979];

/// Appends one item of a value that has a schema.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, item: Item<'_>) {
    msgpack::pack(item, true, out);
}

/// Begins a struct or an array, whose `len` items must follow.
#[inline(always)]
pub fn put_struct(out: &mut Vec<u8>, len: usize) {
    put(out, Item::Array { len, items: None });
}

pub fn optional(ty: Type) -> Schema {
    Schema::new(ty).optional()
}

/// Makes the schema version 1 of Debezium's logical type `io.debezium.NAME`.
pub fn logical(name: &str, schema: Schema) -> Schema {
    schema.named(format!("io.debezium.{name}")).with_version(1)
}

pub fn random_uuid() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the worker gives random bytes");
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}
