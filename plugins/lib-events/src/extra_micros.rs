//! Connect's times end at the millisecond, so the JDBC source sends the microseconds beyond that in headers.

use ferrule_lib_common::values::item;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

/// The field's name follows this.
pub const HEADER: &str = "ferrule.micros.";

/// Gives the name of each field that has such a header, with its microseconds.
pub fn read(record: Record<'_>) -> impl Iterator<Item = (&str, i64)> {
    record.headers().filter_map(|(name, value)| {
        let field = str::from_utf8(name.strip_prefix(HEADER.as_bytes())?).ok()?;
        // The header converter decides the type.
        let micros = match item(value).ok()? {
            Item::String(text) => text.parse().ok()?,
            Item::Bytes(bytes) => str::from_utf8(bytes).ok()?.parse().ok()?,
            other => other.integer()?,
        };
        (0..1000).contains(&micros).then_some((field, micros))
    })
}
