//! Masks that hide a column's values. A mask's parameters are part of its key's name.

use ferrule_lib_capture_driver::Patterns;
use ferrule_lib_events::{Placeholder, put};
use ferrule_sdk::model::msgpack::{Item, Reader};
use ferrule_sdk::prelude::*;
use sha2::Digest;

use crate::types::{Column, Kind};

const MAX_STARS: usize = 1 << 16;
// These three say why a mask cannot be applied to a column.
const ONLY_TEXT: &str =
    "only text can be masked. Narrow the pattern of column.mask, or leave the column out by column.exclude.list";
const ONLY_TEXT_AND_BYTES: &str = "only text and bytes can be truncated. Narrow the pattern of column.truncate, or leave \
                                   the column out by column.exclude.list";
const ONLY_HASHES: &str = "it is part of the key, and rows whose keys are cut or replaced would become one. Mask it by \
                           column.mask.hash, or choose another key by message.key.columns";

#[derive(Clone)]
pub enum Mask {
    Truncate(usize),
    Stars(String),
    Hash {
        digest: fn(&[u8]) -> String,
        salt: String,
        /// The first version of this mask digests Java's serialisation of the text.
        is_serialised: bool,
        max_len: usize,
    },
}

/// Each mask with the columns that it names. Truncations come first, then asterisks, then hashes.
pub struct Masks(Vec<(Patterns, Mask)>);

fn digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

fn parse(key: &str) -> Option<Mask> {
    let count = |prefix| key.strip_prefix(prefix)?.strip_suffix(".chars")?.parse::<usize>().ok();
    if let Some(len) = count("column.truncate.to.") {
        return Some(Mask::Truncate(len));
    }
    if let Some(count) = count("column.mask.with.") {
        return (count <= MAX_STARS).then(|| Mask::Stars("*".repeat(count)));
    }
    let hash = key.strip_prefix("column.mask.hash.")?;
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

pub fn is_mask_key(key: &str) -> bool {
    key.starts_with("column.mask.") || key.starts_with("column.truncate.")
}

impl Masks {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        const FORMS: &str = "Write column.truncate.to.N.chars, column.mask.with.N.chars or column.mask.hash.ALGORITHM.with.salt.SALT, \
                             with MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512";
        let mut masks = Vec::new();
        for key in config.settings().keys().filter(|key| is_mask_key(key)) {
            let columns = Patterns::read(config, key)?;
            let mask = parse(key).ok_or_else(|| Problem::new(key, FORMS))?;
            masks.push((columns, mask));
        }
        masks.sort_by_key(|(_, mask)| match mask {
            Mask::Truncate(_) => 0,
            Mask::Stars(_) => 1,
            Mask::Hash { .. } => 2,
        });
        Ok(Self(masks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names_column(&self, qualified: &str) -> bool {
        self.0.iter().any(|(patterns, _)| patterns.matches(qualified))
    }

    fn matching<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a Mask> {
        let is_named = |patterns: &Patterns| names.iter().any(|name| patterns.matches(name));
        self.0.iter().filter(move |(patterns, _)| is_named(patterns)).map(|(_, mask)| mask)
    }

    /// The mask that Debezium chooses for a column with these names, even if it has no effect on that column.
    pub fn first(&self, names: &[String], column: &Column) -> Option<Mask> {
        let length = column.length.filter(|length| *length > 0).map(|length| length as usize);
        Some(self.matching(names).next()?.clone().cut_to(length))
    }

    /// Of the masks that name the column, the one that hides most. The error says why they cannot be applied.
    pub fn strongest(
        &self,
        names: &[String],
        column: &Column,
        place_in_key: Option<usize>,
    ) -> Result<Option<Mask>, &'static str> {
        let length = |mask: &Mask| if let Mask::Truncate(len) = mask { Some(*len) } else { None };
        let hiding = self.matching(names).find(|mask| length(mask).is_none());
        let cut = self.matching(names).filter_map(length).min();
        let cut = cut.filter(|len| longest_value(column).is_none_or(|longest| longest > *len));
        let is_text = is_text(&column.kind);
        let is_in_key = place_in_key.is_some();
        match (hiding, cut) {
            (None, None) => Ok(None),
            (Some(_), _) if !is_text => Err(ONLY_TEXT),
            // A hash that is cut short would give two rows one key.
            (Some(hash @ Mask::Hash { .. }), _) if is_in_key => Ok(Some(hash.clone())),
            _ if is_in_key => Err(ONLY_HASHES),
            (Some(mask), _) => {
                let declared = longest_value(column).filter(|_| column.kind == Kind::Text);
                Ok(Some(mask.clone().cut_to(cut.or(declared))))
            }
            (None, Some(len)) if is_text || column.kind == Kind::Bytes => Ok(Some(Mask::Truncate(len))),
            (None, Some(_)) => Err(ONLY_TEXT_AND_BYTES),
        }
    }
}

fn is_text(kind: &Kind) -> bool {
    match kind {
        Kind::Fixed(schema) => matches!(schema.ty(), Type::String),
        _ => matches!(kind, Kind::Text | Kind::Json | Kind::Enum(_) | Kind::Set(_)),
    }
}

/// The length of the column's longest value, in characters or in bytes. Truncating to that length changes nothing.
fn longest_value(column: &Column) -> Option<usize> {
    Some(match &column.kind {
        // MySQL's TEXT(10) holds 255 bytes.
        Kind::Text | Kind::Bytes if ["TEXT", "LOB"].iter().any(|end| column.type_name.ends_with(end)) => return None,
        Kind::Text | Kind::Bytes => column.length.filter(|length| *length > 0)? as usize,
        Kind::Enum(labels) | Kind::Set(labels) => labels.len(),
        Kind::Boolean | Kind::Int8 | Kind::Year => 5,
        Kind::Int16 => 6,
        Kind::Int32 => 11,
        Kind::Int64 | Kind::UInt64 => 20,
        Kind::Float32 | Kind::Float64 => 24,
        Kind::Decimal { precision, .. } => (*precision)? as usize + 2,
        Kind::Bits(length) => length.div_ceil(8) as usize,
        Kind::Temporal(_) => 32,
        Kind::Fixed(schema) if schema.name() == Some("io.debezium.data.Uuid") => 36,
        Kind::Fixed(schema) if matches!(schema.ty(), Type::Int64) => 20,
        _ => return None,
    })
}

impl Mask {
    fn cut_to(mut self, len: Option<usize>) -> Self {
        if let (Self::Hash { max_len, .. }, Some(len)) = (&mut self, len) {
            *max_len = len;
        }
        self
    }

    /// Adds the parameter by which Debezium's schemas show the mask.
    pub fn annotate(&self, schema: Schema) -> Schema {
        match self {
            Self::Truncate(len) => schema.with_parameter("truncateLength", len.to_string()),
            _ => schema.with_parameter("masked", "true"),
        }
    }

    /// Whether Debezium applies the mask to the column.
    pub fn changes(&self, column: &Column) -> bool {
        match self {
            Self::Truncate(len) => column.length.is_none_or(|length| length as usize > *len),
            _ => matches!(column.kind, Kind::Text | Kind::Enum(_) | Kind::Set(_)),
        }
    }

    /// Masks the value that fills `out` from `start` on. A placeholder stays whole, so that consumers recognise it.
    pub fn apply(&self, out: &mut Vec<u8>, start: usize, placeholder: Option<&Placeholder>) {
        let packed = out.split_off(start);
        match (self, Reader::new(Datum::msgpack(&packed)).next(None, 0)) {
            (Self::Stars(stars), _) => put(out, Item::String(stars)),
            _ if placeholder.is_some_and(|placeholder| placeholder.matches(Datum::msgpack(&packed))) => {
                out.extend_from_slice(&packed)
            }
            (Self::Truncate(len), Ok(Item::Bytes(bytes))) => put(out, Item::Bytes(&bytes[..bytes.len().min(*len)])),
            (Self::Truncate(len), Ok(Item::String(text))) => put(out, Item::String(java_prefix(text, *len))),
            (Self::Hash { digest, salt, is_serialised, max_len }, Ok(Item::String(text))) => {
                let bytes = if *is_serialised { java_serialised(text) } else { text.into() };
                let hash = digest(&[salt.as_bytes(), &bytes].concat());
                put(out, Item::String(&hash[..hash.len().min(*max_len)]));
            }
            _ => out.extend_from_slice(&packed),
        }
    }
}

/// The whole characters among the first `len` units of UTF-16, in which Java counts.
fn java_prefix(text: &str, len: usize) -> &str {
    let mut units = 0;
    for (at, character) in text.char_indices() {
        units += character.len_utf16();
        if units > len {
            return &text[..at];
        }
    }
    text
}

/// What Java's `ObjectOutputStream` writes for a string.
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
