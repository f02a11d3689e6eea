//! Keys as bytes that are equal when their values are, whatever their widths and schemas.

use ferrule_plugin_lib::capture::put;
use ferrule_plugin_lib::parts::{decimal, item, plain_text};
use ferrule_sdk::model::Decimal;
use ferrule_sdk::model::msgpack::{self, Item};
use ferrule_sdk::prelude::*;

/// What two columns must agree in.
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

fn add_decimal(mut number: Decimal, out: &mut Vec<u8>) {
    if let (whole, true) = number.wrapping_integer() {
        return put(out, Item::Int64(whole));
    }
    while let Some(shorter) = number.rescale(number.scale.saturating_sub(1)).filter(|new| new.scale < number.scale) {
        number = shorter;
    }
    msgpack::pack(Item::Decimal { unscaled: &number.unscaled, scale: number.scale }, false, out);
}

/// `None` for null, which matches nothing.
pub fn add_part<'a>(name: &str, datum: Datum<'a>, out: &mut Vec<u8>) -> Result<Option<KeyType<'a>>> {
    let item = item(datum)?;
    let base = match item {
        Item::Null => return Ok(None),
        _ if let Some(count) = item.integer() => {
            put(out, Item::Int64(count));
            return Ok(Some(KeyType { base: "a number", unit: unit(datum) }));
        }
        Item::String(_) => (put(out, item), "text").1,
        Item::Bytes(_) => (put(out, item), "bytes").1,
        Item::Boolean(_) => (put(out, item), "a boolean").1,
        Item::Float32(_) | Item::Float64(_) => (add_decimal(plain_text(datum)?.parse()?, out), "a number").1,
        _ if let Some(number) = decimal(datum) => (add_decimal(number, out), "a number").1,
        other => return Err(Error::bad_record(format!("'{name}' is {}, which cannot be a key", other.type_name()))),
    };
    Ok(Some(KeyType { base, unit: None }))
}
