//! Reads BSON in place. Only what is looked at is checked.

use ferrule_model::DataError;

use crate::{Decimal128, Result};

/// This subtype repeats the length before its bytes.
pub(crate) const OLD_BINARY: u8 = 2;

/// A whole document, or an array, whose names are its indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Raw<'a>(&'a [u8]);

/// One value. Texts are bytes, since a server stores them unchecked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    Double(f64),
    String(&'a [u8]),
    Document(Raw<'a>),
    Array(Raw<'a>),
    Binary {
        subtype: u8,
        bytes: &'a [u8],
    },
    Undefined,
    ObjectId([u8; 12]),
    Boolean(bool),
    /// Milliseconds since 1970.
    DateTime(i64),
    Null,
    Regex {
        pattern: &'a [u8],
        options: &'a [u8],
    },
    DbPointer {
        namespace: &'a [u8],
        id: [u8; 12],
    },
    Code(&'a [u8]),
    Symbol(&'a [u8]),
    CodeWithScope {
        code: &'a [u8],
        scope: Raw<'a>,
    },
    Int32(i32),
    /// The high half has the seconds since 1970, and the low half counts within the second.
    Timestamp(u64),
    Int64(i64),
    Decimal(Decimal128),
    MinKey,
    MaxKey,
}

#[cold]
pub(crate) fn malformed() -> DataError {
    DataError::new("malformed BSON")
}

#[inline]
fn fixed<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (bytes, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*bytes)
}

#[inline]
fn length(rest: &mut &[u8]) -> Option<usize> {
    i32::from_le_bytes(fixed(rest)?).try_into().ok()
}

#[inline]
fn until_nul<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (text, after) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
    *rest = &after[1..];
    Some(text)
}

#[inline]
fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = length(rest)?;
    rest.split_off(..len)?.strip_suffix(&[0])
}

#[inline]
fn document<'a>(rest: &mut &'a [u8]) -> Option<Raw<'a>> {
    let len = length(&mut { *rest })?;
    let bytes = rest.split_off(..len)?;
    (len >= Raw::EMPTY.0.len() && bytes[len - 1] == 0).then_some(Raw(bytes))
}

impl<'a> Item<'a> {
    #[inline]
    pub(crate) fn read(kind: u8, rest: &mut &'a [u8]) -> Option<Self> {
        Some(match kind {
            0x01 => Self::Double(f64::from_le_bytes(fixed(rest)?)),
            0x02 => Self::String(string(rest)?),
            0x03 => Self::Document(document(rest)?),
            0x04 => Self::Array(document(rest)?),
            0x05 => {
                let len = length(rest)?;
                let [subtype] = fixed(rest)?;
                let bytes = rest.split_off(..len)?;
                Self::Binary { subtype, bytes: if subtype == OLD_BINARY { bytes.get(4..)? } else { bytes } }
            }
            0x06 => Self::Undefined,
            0x07 => Self::ObjectId(fixed(rest)?),
            0x08 => Self::Boolean(fixed(rest)? != [0]),
            0x09 => Self::DateTime(i64::from_le_bytes(fixed(rest)?)),
            0x0a => Self::Null,
            0x0b => Self::Regex { pattern: until_nul(rest)?, options: until_nul(rest)? },
            0x0c => Self::DbPointer { namespace: string(rest)?, id: fixed(rest)? },
            0x0d => Self::Code(string(rest)?),
            0x0e => Self::Symbol(string(rest)?),
            0x0f => {
                length(rest)?;
                Self::CodeWithScope { code: string(rest)?, scope: document(rest)? }
            }
            0x10 => Self::Int32(i32::from_le_bytes(fixed(rest)?)),
            0x11 => Self::Timestamp(u64::from_le_bytes(fixed(rest)?)),
            0x12 => Self::Int64(i64::from_le_bytes(fixed(rest)?)),
            0x13 => Self::Decimal(Decimal128(u128::from_le_bytes(fixed(rest)?))),
            0xff => Self::MinKey,
            0x7f => Self::MaxKey,
            _ => return None,
        })
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::String(text) = self { str::from_utf8(text).ok() } else { None }
    }

    /// A server writes whole numbers in any of three types.
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Int32(number) => Some(number.into()),
            Self::Int64(number) => Some(number),
            Self::Double(number) if number.fract() == 0.0 => Some(number as i64),
            _ => None,
        }
    }

    /// Returns a document or an array.
    pub fn nested(self) -> Option<Raw<'a>> {
        if let Self::Document(nested) | Self::Array(nested) = self { Some(nested) } else { None }
    }

    pub fn timestamp(self) -> Option<u64> {
        if let Self::Timestamp(time) = self { Some(time) } else { None }
    }
}

impl<'a> Raw<'a> {
    pub const EMPTY: Raw<'static> = Raw(&[5, 0, 0, 0, 0]);

    /// The bytes must be exactly one document.
    pub fn new(mut bytes: &'a [u8]) -> Result<Self> {
        document(&mut bytes).filter(|_| bytes.is_empty()).ok_or_else(malformed)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Gives the names and values, and ends after an error.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Result<(&'a [u8], Item<'a>)>> {
        let mut rest = &self.0[4..self.0.len() - 1];
        std::iter::from_fn(move || {
            let kind = *rest.split_off_first()?;
            let element = until_nul(&mut rest).and_then(|name| Some((name, Item::read(kind, &mut rest)?)));
            if element.is_none() {
                rest = &[];
            }
            Some(element.ok_or_else(malformed))
        })
    }

    /// Gives the values up to the first that is malformed.
    pub fn values(self) -> impl Iterator<Item = Item<'a>> {
        self.iter().flatten().map(|(_, value)| value)
    }

    pub fn get(self, name: &str) -> Option<Item<'a>> {
        self.iter().flatten().find(|(known, _)| *known == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.get(name)?.text()
    }

    pub fn integer(self, name: &str) -> Option<i64> {
        self.get(name)?.integer()
    }

    pub fn is_true(self, name: &str) -> bool {
        self.get(name) == Some(Item::Boolean(true))
    }

    /// Returns the document or the array of that name, which is empty if there is none.
    pub fn nested(self, name: &str) -> Self {
        self.get(name).and_then(Item::nested).unwrap_or(Raw::EMPTY)
    }
}
