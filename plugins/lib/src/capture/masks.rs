//! Hiding a column's values. The parameters are part of each key's name.

use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::prelude::*;
use sha2::Digest;

use super::patterns::Patterns;
use super::{Column, Kind, put};

const MAX_STARS: usize = 1 << 16;

#[derive(Clone)]
pub enum Mask {
    Truncate(usize),
    Stars(String),
    Hash { digest: fn(&[u8]) -> String, salt: String, is_serialised: bool, max_len: usize },
}

/// The first that names a column counts.
pub struct Masks(Vec<(Patterns, Mask)>);

fn digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

fn parse(key: &str) -> Option<Mask> {
    let count = |prefix| key.strip_prefix(prefix)?.strip_suffix(".chars")?.parse::<usize>().ok();
    let Some(hash) = key.strip_prefix("column.mask.hash.") else {
        let stars =
            count("column.mask.with.").filter(|count| *count <= MAX_STARS).map(|count| Mask::Stars("*".repeat(count)));
        return stars.or(count("column.truncate.to.").map(Mask::Truncate));
    };
    let (algorithm, salt) = hash.trim_start_matches("v2.").split_once(".with.salt.")?;
    let digest = match algorithm.to_ascii_uppercase().replace('-', "").as_str() {
        "MD5" => digest::<md5::Md5>,
        "SHA" | "SHA1" => digest::<sha1::Sha1>,
        "SHA224" => digest::<sha2::Sha224>,
        "SHA256" => digest::<sha2::Sha256>,
        "SHA384" => digest::<sha2::Sha384>,
        "SHA512" => digest::<sha2::Sha512>,
        _ => return None,
    };
    Some(Mask::Hash { digest, salt: salt.into(), is_serialised: !hash.starts_with("v2."), max_len: usize::MAX })
}

impl Masks {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        const FORMS: &str = "Write column.truncate.to.N.chars, column.mask.with.N.chars or column.mask.hash.ALGORITHM.with.salt.SALT, \
                             with MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512";
        let mut masks = Vec::new();
        for key in config
            .settings()
            .keys()
            .filter(|key| key.starts_with("column.mask.") || key.starts_with("column.truncate."))
        {
            masks.push((Patterns::read(config, key)?, parse(key).ok_or_else(|| Problem::new(key, FORMS))?));
        }
        masks.sort_by_key(|(_, mask)| (!matches!(mask, Mask::Truncate(_)), !matches!(mask, Mask::Stars(_))));
        Ok(Self(masks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, qualified: &str, column: &Column) -> Option<Mask> {
        let mut mask = self.0.iter().find(|(patterns, _)| patterns.matches(qualified))?.1.clone();
        if let (Mask::Hash { max_len, .. }, Some(length @ 1..)) = (&mut mask, column.length) {
            *max_len = length as usize;
        }
        Some(mask)
    }
}

impl Mask {
    pub fn mark(&self, schema: Schema, column: &Column) -> Schema {
        match self {
            Self::Truncate(_) if !self.changes(column) => schema,
            Self::Truncate(len) => schema.with_parameter("truncateLength", len.to_string()),
            _ => schema.with_parameter("masked", "true"),
        }
    }

    pub fn changes(&self, column: &Column) -> bool {
        match self {
            Self::Truncate(len) => column.length.is_none_or(|length| length as usize > *len),
            _ => matches!(column.kind, Kind::Text | Kind::Enum(_) | Kind::Set(_)),
        }
    }

    /// To the value that fills `out` from `start` on.
    pub fn apply(&self, out: &mut Vec<u8>, start: usize) {
        let packed = out.split_off(start);
        match (self, Reader::new(Datum::msgpack(&packed)).next(None, 0)) {
            (Self::Stars(stars), _) => put(out, Item::String(stars)),
            (Self::Truncate(len), Ok(Item::Bytes(bytes))) => put(out, Item::Bytes(&bytes[..bytes.len().min(*len)])),
            (Self::Truncate(len), Ok(Item::String(text))) => {
                // Java counts in UTF-16.
                let mut units = 0;
                let end = text.find(|character: char| (units += character.len_utf16(), units > *len).1);
                put(out, Item::String(&text[..end.unwrap_or(text.len())]));
            }
            (Self::Hash { digest, salt, is_serialised, max_len }, Ok(Item::String(text))) => {
                let hash = digest(
                    &[salt.as_bytes(), &if *is_serialised { java_serialised(text) } else { text.into() }].concat(),
                );
                put(out, Item::String(&hash[..hash.len().min(*max_len)]));
            }
            _ => out.extend_from_slice(&packed),
        }
    }
}

/// What Java's `ObjectOutputStream` writes for a string, which the first version of the hash mask digests.
fn java_serialised(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in text.encode_utf16() {
        let [low, middle] = [unit, unit >> 6].map(|bits| 0x80 | (bits & 0x3f) as u8);
        match unit {
            1..0x80 => bytes.push(unit as u8),
            ..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, low]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, middle, low]),
        }
    }
    let head = match u16::try_from(bytes.len()) {
        Ok(len) => [&[0x74], &len.to_be_bytes()[..]].concat(),
        Err(_) => [&[0x7c], &(bytes.len() as u64).to_be_bytes()[..]].concat(),
    };
    [vec![0xac, 0xed, 0, 5], head, bytes].concat()
}
