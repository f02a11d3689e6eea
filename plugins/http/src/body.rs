//! Values as the body of a request.

use ferrule_plugin_lib::parts;
use ferrule_plugin_lib::settings::{Read, choice};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

const FORMAT: &str = "http.body.format";
const MAX_BYTES: &str = "http.body.max.bytes";
const BATCH_SIZE: &str = "http.batch.size";

pub fn keys() -> Vec<Key> {
    let formats = "A batch as a JSON array or as lines of JSON, or one value as JSON or as its own text or bytes.";
    vec![
        choice(FORMAT, &["json-array", "json-lines", "json", "raw"], formats),
        Key::new(BATCH_SIZE, KeyType::Int, "The most records in one request.").default(100).between(1, 10_000),
        Key::new(MAX_BYTES, KeyType::Int, "The largest body. A record that alone is larger is rejected.")
            .default(4 << 20)
            .between(16, 32 << 20),
    ]
}

pub fn content_type(config: &Config) -> &'static str {
    match &*config.chosen(FORMAT) {
        "json-lines" => "application/x-ndjson",
        "raw" => "application/octet-stream",
        _ => "application/json",
    }
}

pub struct Bodies {
    pub max_records: usize,
    max_bytes: usize,
    is_raw: bool,
    /// What stands before, between and after the items.
    frame: [&'static str; 3],
}

impl Bodies {
    pub fn new(config: &Config) -> Result<Self> {
        let (frame, max_records) = match &*config.chosen(FORMAT) {
            "json-array" => (["[", ",", "]"], config.get(BATCH_SIZE)?),
            "json-lines" => (["", "\n", "\n"], config.get(BATCH_SIZE)?),
            _ => (["", "", ""], 1),
        };
        Ok(Self { max_records, max_bytes: config.get(MAX_BYTES)?, is_raw: config.is(FORMAT, "raw"), frame })
    }

    pub fn item(&self, value: Datum<'_>) -> Result<Vec<u8>> {
        let item: Vec<u8> = match parts::item(value)? {
            _ if !self.is_raw => parts::json(value)?.into(),
            Item::String(text) => text.into(),
            Item::Bytes(bytes) => bytes.into(),
            other => {
                let kind = other.type_name();
                return Err(Error::bad_record(format!("{FORMAT}=raw takes text or bytes, and the value is {kind}")));
            }
        };
        match self.frame[0].len() + item.len() + self.frame[2].len() {
            size if size <= self.max_bytes => Ok(item),
            size => Err(Error::bad_record(format!("its body has {size} bytes, which is more than {MAX_BYTES}"))),
        }
    }

    /// A body of as many items as fit, and their number.
    pub fn join(&self, first: Vec<u8>, followers: impl Iterator<Item = Vec<u8>>) -> (Vec<u8>, usize) {
        let [before, between, after] = self.frame.map(str::as_bytes);
        let (mut body, mut count) = ([before, &first].concat(), 1);
        for item in followers {
            if body.len() + between.len() + item.len() + after.len() > self.max_bytes {
                break;
            }
            body.extend_from_slice(between);
            body.extend_from_slice(&item);
            count += 1;
        }
        body.extend_from_slice(after);
        (body, count)
    }
}
