//! Documents that can be built and changed.

use std::ops::{Deref, DerefMut};

use ferrule_model::DataError;
use indexmap::IndexMap;

use crate::raw::{OLD_BINARY, malformed};
use crate::{Item, Raw, Result, deeper};

const DOCUMENT: u8 = 0x03;
const ARRAY: u8 = 0x04;

#[derive(Clone, Debug, PartialEq)]
pub enum Bson {
    Document(Document),
    Array(Vec<Bson>),
    /// Any other value is kept as it is encoded.
    Scalar {
        kind: u8,
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document(IndexMap<String, Bson>);

impl Deref for Document {
    type Target = IndexMap<String, Bson>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Document {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<(String, Bson)> for Document {
    fn from_iter<I: IntoIterator<Item = (String, Bson)>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl IntoIterator for Document {
    type Item = (String, Bson);
    type IntoIter = indexmap::map::IntoIter<String, Bson>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Document {
    pub fn of(name: &str, value: impl Into<Bson>) -> Self {
        Self::default().with(name, value)
    }

    pub fn with(mut self, name: &str, value: impl Into<Bson>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    pub fn read(raw: Raw<'_>) -> Result<Self> {
        Self::read_at(raw, 0)
    }

    fn read_at(raw: Raw<'_>, depth: usize) -> Result<Self> {
        let field = |element: Result<_>| {
            let (name, value) = element?;
            let name = str::from_utf8(name).map_err(|_| DataError::new("a field's name is not UTF-8"))?;
            Ok((name.into(), Bson::read_at(value, deeper(depth)?)?))
        };
        raw.iter().map(field).collect()
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.write(&mut out)?;
        Ok(out)
    }

    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        write_elements(self.iter(), out)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.item()?.text()
    }
}

fn write_elements<'a>(elements: impl Iterator<Item = (impl AsRef<str>, &'a Bson)>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.extend([0; 4]);
    for (name, value) in elements {
        out.push(match value {
            Bson::Document(_) => DOCUMENT,
            Bson::Array(_) => ARRAY,
            Bson::Scalar { kind, .. } => *kind,
        });
        write_terminated(name.as_ref().as_bytes(), out)?;
        match value {
            Bson::Document(document) => document.write(out)?,
            Bson::Array(items) => write_array(items, out)?,
            Bson::Scalar { bytes, .. } => out.extend_from_slice(bytes),
        }
    }
    out.push(0);
    let len = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    Ok(())
}

fn write_array(items: &[Bson], out: &mut Vec<u8>) -> Result<()> {
    write_elements(items.iter().enumerate().map(|(index, item)| (index.to_string(), item)), out)
}

fn write_terminated(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if text.contains(&0) {
        return Err(DataError::new("BSON allows no NUL in a field's name or a regular expression"));
    }
    out.extend_from_slice(text);
    out.push(0);
    Ok(())
}

fn length(len: usize) -> [u8; 4] {
    (len as u32).to_le_bytes()
}

fn string(text: &[u8]) -> Vec<u8> {
    [&length(text.len() + 1), text, &[0]].concat()
}

impl Bson {
    pub const NULL: Self = Self::Scalar { kind: 0x0a, bytes: Vec::new() };

    pub fn read(item: Item<'_>) -> Result<Self> {
        Self::read_at(item, 0)
    }

    fn read_at(item: Item<'_>, depth: usize) -> Result<Self> {
        let (kind, bytes) = match item {
            Item::Document(raw) => return Document::read_at(raw, depth).map(Self::Document),
            Item::Array(raw) => {
                let items = raw.iter().map(|element| Self::read_at(element?.1, deeper(depth)?));
                return items.collect::<Result<_>>().map(Self::Array);
            }
            Item::Double(number) => return Ok(number.into()),
            Item::String(text) => (0x02, string(text)),
            Item::Binary { subtype, bytes } => return Ok(Self::binary(subtype, bytes)),
            Item::Undefined => (0x06, Vec::new()),
            Item::ObjectId(id) => return Ok(Self::object_id(id)),
            Item::Boolean(flag) => return Ok(flag.into()),
            Item::DateTime(millis) => return Ok(Self::date_time(millis)),
            Item::Null => return Ok(Self::NULL),
            Item::Regex { pattern, options } => {
                let mut options = options.to_vec();
                options.sort_unstable();
                let mut bytes = Vec::new();
                write_terminated(pattern, &mut bytes)?;
                write_terminated(&options, &mut bytes)?;
                (0x0b, bytes)
            }
            Item::DbPointer { namespace, id } => (0x0c, [&string(namespace)[..], &id].concat()),
            Item::Code(code) => (0x0d, string(code)),
            Item::Symbol(symbol) => (0x0e, string(symbol)),
            Item::CodeWithScope { code, scope } => {
                let content = [&string(code), scope.as_bytes()].concat();
                (0x0f, [&length(content.len() + 4), &content[..]].concat())
            }
            Item::Int32(number) => return Ok(number.into()),
            Item::Timestamp(time) => return Ok(Self::timestamp(time)),
            Item::Int64(number) => return Ok(number.into()),
            Item::Decimal(number) => (0x13, number.0.to_le_bytes().into()),
            Item::MinKey => (0xff, Vec::new()),
            Item::MaxKey => (0x7f, Vec::new()),
        };
        Ok(Self::Scalar { kind, bytes })
    }

    pub fn binary(subtype: u8, bytes: &[u8]) -> Self {
        let repeated = if subtype == OLD_BINARY { &length(bytes.len())[..] } else { &[] };
        Self::Scalar {
            kind: 0x05,
            bytes: [&length(repeated.len() + bytes.len())[..], &[subtype], repeated, bytes].concat(),
        }
    }

    pub fn object_id(id: [u8; 12]) -> Self {
        Self::Scalar { kind: 0x07, bytes: id.into() }
    }

    pub fn date_time(millis: i64) -> Self {
        Self::Scalar { kind: 0x09, bytes: millis.to_le_bytes().into() }
    }

    pub fn timestamp(time: u64) -> Self {
        Self::Scalar { kind: 0x11, bytes: time.to_le_bytes().into() }
    }

    /// Returns `None` for a document or an array.
    pub fn item(&self) -> Option<Item<'_>> {
        if let Self::Scalar { kind, bytes } = self { Item::read(*kind, &mut &bytes[..]) } else { None }
    }

    pub fn as_document(&self) -> Option<&Document> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }

    /// Calls `visit` with the value itself if it is a document, and with the documents in it if it is an array.
    pub fn for_each_document<E>(
        &mut self,
        visit: &mut impl FnMut(&mut Document) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        match self {
            Self::Document(document) => visit(document),
            Self::Array(items) => items.iter_mut().try_for_each(|item| item.for_each_document(visit)),
            Self::Scalar { .. } => Ok(()),
        }
    }

    /// Calls `read` with the value as it would be read from a server.
    pub fn with_item<T>(&self, read: impl FnOnce(Item<'_>) -> Result<T>) -> Result<T> {
        let mut bytes = Vec::new();
        write_elements([("", self)].into_iter(), &mut bytes)?;
        read(Raw::new(&bytes)?.get("").ok_or_else(malformed)?)
    }
}

macro_rules! from_number {
    ($($number:ty => $kind:literal),*) => {
        $(impl From<$number> for Bson {
            fn from(number: $number) -> Self {
                Self::Scalar { kind: $kind, bytes: number.to_le_bytes().into() }
            }
        })*
    };
}

from_number!(f64 => 0x01, i32 => 0x10, i64 => 0x12);

impl From<&str> for Bson {
    fn from(text: &str) -> Self {
        Self::Scalar { kind: 0x02, bytes: string(text.as_bytes()) }
    }
}

impl From<bool> for Bson {
    fn from(flag: bool) -> Self {
        Self::Scalar { kind: 0x08, bytes: vec![flag.into()] }
    }
}

impl From<Document> for Bson {
    fn from(document: Document) -> Self {
        Self::Document(document)
    }
}

impl<T: Into<Bson>> FromIterator<T> for Bson {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}
