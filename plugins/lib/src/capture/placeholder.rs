//! What stands for a large value that PostgreSQL leaves out of an update because it is unchanged.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use md5::Digest;

use crate::parts::{children, item, plain_text};
use crate::settings::text;

const KEY: &str = "unavailable.value.placeholder";

pub struct Placeholder {
    pub text: String,
    /// For binary values. For an array of numbers, each is an item.
    pub bytes: Vec<u8>,
    /// The one item of an array of UUIDs.
    pub uuid: String,
    /// Every string that it may have become.
    spellings: Vec<String>,
}

impl Placeholder {
    pub fn key() -> Key {
        text(KEY, "Stands for a large value that an update left unchanged. After hex: it is bytes.")
            .default("__debezium_unavailable_value")
            .non_empty()
    }

    pub fn new(config: &Config) -> Result<Self, Problem> {
        let given = config.text(KEY).unwrap_or_default();
        let bytes = given.strip_prefix("hex:").map_or(Ok(given.into()), hex::decode);
        let bytes = bytes
            .ok()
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

    /// In any of its forms, with or without a schema.
    pub fn matches(&self, value: Datum<'_>) -> bool {
        // No form is shorter, and most values are.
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
