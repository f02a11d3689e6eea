//! The value that stands in for a large one that the database has left out of a change.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use ferrule_lib_common::settings::text;
use ferrule_lib_common::values::{children, item, plain_text};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use md5::Digest;

const KEY: &str = "unavailable.value.placeholder";

pub struct Placeholder {
    pub text: String,
    /// The form for a binary column. An array of numbers has each byte as an item.
    pub bytes: Vec<u8>,
    /// The only item in the form for an array of UUIDs.
    pub uuid: String,
    /// Every string that the handling modes may have turned the placeholder into.
    spellings: Vec<String>,
}

impl Placeholder {
    pub fn key() -> Key {
        text(
            KEY,
            "What is sent for a large value that an update left unchanged. To give bytes, write hex: and their digits.",
        )
        .default("__debezium_unavailable_value")
        .non_empty()
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        let given = config.text(KEY).unwrap_or_default();
        let bytes = match given.strip_prefix("hex:") {
            Some(digits) => hex::decode(digits).ok(),
            None => Some(given.into()),
        };
        let bytes = bytes
            .filter(|bytes| !bytes.is_empty())
            .ok_or_else(|| Problem::invalid(KEY, given, "Write pairs of hexadecimal digits"))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let uuid = uuid::Builder::from_md5_bytes(md5::Md5::digest(&bytes).into()).into_uuid().to_string();
        let spellings = vec![
            text.clone(),
            json!({ &text: text }).to_string(),
            BASE64_STANDARD.encode(&bytes),
            BASE64_URL_SAFE.encode(&bytes),
            hex::encode(&bytes),
        ];
        Ok(Self { text, bytes, uuid, spellings })
    }

    /// Whether the value is the placeholder in any of its forms, with or without a schema.
    pub fn matches(&self, value: Datum<'_>) -> bool {
        // Most values are shorter than any form of the placeholder.
        if value.bytes.len() < self.bytes.len().min(self.uuid.len()) {
            return false;
        }
        let items = || children(value).unwrap_or_default();
        let is_byte =
            |(item, byte): (Datum<'_>, &u8)| plain_text(item).is_ok_and(|text| text.parse() == Ok(f64::from(*byte)));
        match item(value) {
            Ok(Item::String(text)) => self.spellings.iter().any(|spelling| spelling == text),
            Ok(Item::Bytes(bytes)) => bytes == self.bytes,
            Ok(Item::Array { len, .. })
                if len == self.bytes.len() && items().into_iter().zip(&self.bytes).all(is_byte) =>
            {
                true
            }
            Ok(Item::Array { len: 1, .. } | Item::Map { len: 1, .. }) => items().first().is_some_and(|first| {
                self.matches(*first) || matches!(item(*first), Ok(Item::String(text)) if text == self.uuid)
            }),
            _ => false,
        }
    }
}
