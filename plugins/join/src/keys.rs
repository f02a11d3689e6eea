//! Writes keys as bytes that are equal when their values are, whatever their widths and schemas.

use ferrule_lib_common::values::{decimal, item, plain_text};
use ferrule_lib_events::put;
use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;

const NUMBER: &str = "a number";

/// What two key columns must agree in. Its words appear in errors, and are stored in the saved table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyType<'a> {
    pub base: &'a str,
    /// The logical type of a number that counts days or parts of a second.
    pub unit: Option<&'a str>,
}

impl KeyType<'_> {
    /// Without a schema, a count's unit is not known.
    pub fn fits(self, other: KeyType<'_>, both_have_schemas: bool) -> bool {
        self.base == other.base && (self.unit == other.unit || !both_have_schemas)
    }
}

impl std::fmt::Display for KeyType<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.unit.unwrap_or(self.base))
    }
}

fn unit(datum: Datum<'_>) -> Option<&str> {
    let name = datum.schema()?.name()?;
    name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))
}

/// Appends the shortest form, so that 1, 1.0 and 1.00 are one key.
fn append_decimal(mut number: Decimal, out: &mut Vec<u8>) {
    if let (whole, true) = number.wrapping_integer() {
        return put(out, Item::Int64(whole));
    }
    while let Some(shorter) = number.rescale(number.scale.saturating_sub(1)).filter(|new| new.scale < number.scale) {
        number = shorter;
    }
    msgpack::pack(Item::Decimal { unscaled: &number.unscaled, scale: number.scale }, false, out);
}

/// Appends one column of a key, and returns its type. Returns `None` for null, which matches nothing.
pub fn append_key<'a>(name: &str, datum: Datum<'a>, out: &mut Vec<u8>) -> Result<Option<KeyType<'a>>> {
    let item = item(datum)?;
    if let Some(count) = item.integer() {
        put(out, Item::Int64(count));
        return Ok(Some(KeyType { base: NUMBER, unit: unit(datum) }));
    }
    let base = match item {
        Item::Null => return Ok(None),
        Item::String(_) => "text",
        Item::Bytes(_) => "bytes",
        Item::Boolean(_) => "a boolean",
        _ => {
            append_decimal(fraction(name, item, datum)?, out);
            return Ok(Some(KeyType { base: NUMBER, unit: None }));
        }
    };
    put(out, item);
    Ok(Some(KeyType { base, unit: None }))
}

fn fraction(name: &str, item: Item<'_>, datum: Datum<'_>) -> Result<Decimal> {
    if matches!(item, Item::Float32(_) | Item::Float64(_)) {
        return Ok(plain_text(datum)?.parse()?);
    }
    decimal(datum).ok_or_else(|| Error::bad_record(format!("'{name}' is {}, which cannot be a key", item.type_name())))
}
