//! Writes values as the body of a request.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::settings::{BATCH_SIZE, FORMAT, MAX_BODY_BYTES};

pub fn content_type(config: &Config) -> &'static str {
    match &*config.chosen(FORMAT) {
        "json-lines" => "application/x-ndjson",
        "raw" => "application/octet-stream",
        _ => "application/json",
    }
}

pub struct BodyFormat {
    pub max_records: usize,
    max_bytes: usize,
    is_raw: bool,
    /// What stands before, between and after the items.
    delimiters: [&'static str; 3],
}

impl BodyFormat {
    pub fn new(config: &Config) -> Result<Self> {
        let (delimiters, max_records) = match &*config.chosen(FORMAT) {
            "json-array" => (["[", ",", "]"], config.get(BATCH_SIZE)?),
            "json-lines" => (["", "\n", "\n"], config.get(BATCH_SIZE)?),
            _ => (["", "", ""], 1),
        };
        Ok(Self { max_records, max_bytes: config.get(MAX_BODY_BYTES)?, is_raw: config.is(FORMAT, "raw"), delimiters })
    }

    /// Returns a value as it appears in a body.
    pub fn item(&self, value: Datum<'_>) -> Result<Vec<u8>> {
        let item: Vec<u8> = match values::item(value)? {
            _ if !self.is_raw => values::json(value)?.into(),
            Item::String(text) => text.into(),
            Item::Bytes(bytes) => bytes.into(),
            other => {
                let kind = other.type_name();
                return Err(Error::bad_record(format!("{FORMAT}=raw takes text or bytes, and the value is {kind}")));
            }
        };
        match self.delimiters[0].len() + item.len() + self.delimiters[2].len() {
            size if size <= self.max_bytes => Ok(item),
            size => Err(Error::bad_record(format!("its body has {size} bytes, which is more than {MAX_BODY_BYTES}"))),
        }
    }

    /// Returns a body of as many items as fit, and their number.
    pub fn join(&self, first: &[u8], followers: impl Iterator<Item = Vec<u8>>) -> (Vec<u8>, usize) {
        let [before, between, after] = self.delimiters.map(str::as_bytes);
        let mut body = [before, first].concat();
        let mut count = 1;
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
