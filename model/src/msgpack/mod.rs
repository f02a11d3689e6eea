//! Connect's types in MessagePack, as `wit/records.wit` defines them. A value in this form is called packed.

mod pack;

use rmp::Marker;

pub use self::pack::pack;
use crate::batch::Encoding;
use crate::{DataError, Datum, Field, Logical, MAX_DEPTH, Schema, Type, bytes, decimal};

pub const NIL: u8 = 0xc0;

/// The marker of a string of up to 31 bytes is this one plus its length.
const FIX_STR: u8 = 0xa0;
/// The markers below this one are small integers.
const FIX_MAP: u8 = 0x80;
const FIX_ARRAY: u8 = 0x90;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const BIN_8: u8 = 0xc4;
const STR_8: u8 = 0xd9;
const FLOAT_64: u8 = 0xcb;
const UINT_8: u8 = 0xcc;
const UINT_16: u8 = 0xcd;
const UINT_32: u8 = 0xce;
const UINT_64: u8 = 0xcf;

const EXT_INT8: i8 = 1;
const EXT_INT16: i8 = 2;
const EXT_INT32: i8 = 3;
const EXT_DECIMAL: i8 = 4;
const EXT_DATE: i8 = 5;
const EXT_TIME: i8 = 6;
const EXT_TIMESTAMP: i8 = 7;

/// A scalar, or the start of a container whose items follow.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Null,
    Boolean(bool),
    Int8(i8),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    String(&'a str),
    Bytes(&'a [u8]),
    Decimal { unscaled: &'a [u8], scale: i32 },
    Date(i32),
    Time(i32),
    Timestamp(i64),
    Array { len: usize, items: Option<&'a Schema> },
    Map { len: usize, keys: Option<&'a Schema>, values: Option<&'a Schema> },
    Struct(&'a [Field]),
}

impl Item<'_> {
    /// Returns an integer of any width, or the days or milliseconds of a date or time.
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Int8(n) => Some(n.into()),
            Self::Int16(n) => Some(n.into()),
            Self::Int32(n) | Self::Date(n) | Self::Time(n) => Some(n.into()),
            Self::Int64(n) | Self::Timestamp(n) => Some(n),
            _ => None,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "boolean",
            Self::Int8(_) => "int8",
            Self::Int16(_) => "int16",
            Self::Int32(_) => "int32",
            Self::Int64(_) => "int64",
            Self::Float32(_) => "float",
            Self::Float64(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Decimal { .. } => "Decimal",
            Self::Date(_) => "Date",
            Self::Time(_) => "Time",
            Self::Timestamp(_) => "Timestamp",
            Self::Array { .. } => "array",
            Self::Map { .. } => "map",
            Self::Struct(_) => "struct",
        }
    }
}

/// Walks an untrusted value in one pass, checking each item against its schema.
#[derive(Clone)]
pub struct Reader<'a> {
    encoding: Encoding,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(datum: Datum<'a>) -> Self {
        Self { encoding: datum.encoding, rest: datum.bytes }
    }

    /// Runs `read` over a whole datum, and refuses anything left after the value.
    pub fn whole<T>(datum: Datum<'a>, read: impl FnOnce(&mut Self) -> Result<T, DataError>) -> Result<T, DataError> {
        let mut reader = Self::new(datum);
        let value = read(&mut reader)?;
        if reader.rest.is_empty() { Ok(value) } else { Err(DataError::new("bytes follow the MessagePack value")) }
    }

    /// `depth` counts the containers around the item.
    #[inline(always)]
    pub fn next(&mut self, schema: Option<&'a Schema>, depth: usize) -> Result<Item<'a>, DataError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let encoding = self.encoding;
        let item = match encoding {
            Encoding::Msgpack if let Some(text) = self.short_text(|_| true) => Item::String(utf8(text)?),
            Encoding::Msgpack if let Some(number) = self.unsigned(|_| true) => Item::Int64(number),
            Encoding::Msgpack => self.unpack()?,
            Encoding::Text => Item::String(utf8(std::mem::take(&mut self.rest)).map_err(|_| not_text())?),
            Encoding::Bytes => Item::Bytes(std::mem::take(&mut self.rest)),
            Encoding::Null => {
                self.rest = &[];
                Item::Null
            }
        };
        match schema {
            Some(schema) => with_schema(item, schema),
            None => Ok(item),
        }
    }

    /// Takes the next value if it is a string of up to 255 bytes that passes `accept`. Its UTF-8 is not checked.
    /// The datum must be in MessagePack.
    #[inline(always)]
    pub(crate) fn short_text(&mut self, accept: impl FnOnce(&[u8]) -> bool) -> Option<&'a [u8]> {
        let (text, rest) = match *self.rest {
            [marker @ FIX_STR..NIL, ref rest @ ..] => rest.split_at_checked((marker - FIX_STR).into())?,
            [STR_8, len, ref rest @ ..] => rest.split_at_checked(len.into())?,
            _ => return None,
        };
        if !accept(text) {
            return None;
        }
        self.rest = rest;
        Some(text)
    }

    /// Takes the next value if it is a short string in ASCII, as most names are. The datum must be in MessagePack.
    #[inline(always)]
    pub fn ascii(&mut self) -> Option<&'a str> {
        str::from_utf8(self.short_text(is_ascii)?).ok()
    }

    /// Takes the next value if it is an unsigned integer that passes `accept`. The datum must be in MessagePack.
    #[inline(always)]
    pub(crate) fn unsigned(&mut self, accept: impl FnOnce(&i64) -> bool) -> Option<i64> {
        let (number, rest) = match *self.rest {
            [number @ ..FIX_MAP, ref rest @ ..] | [UINT_8, number, ref rest @ ..] => (number.into(), rest),
            [UINT_16, a, b, ref rest @ ..] => (u16::from_be_bytes([a, b]).into(), rest),
            [UINT_32, a, b, c, d, ref rest @ ..] => (u32::from_be_bytes([a, b, c, d]).into(), rest),
            [UINT_64, a @ ..0x80, b, c, d, e, f, g, h, ref rest @ ..] => {
                (i64::from_be_bytes([a, b, c, d, e, f, g, h]), rest)
            }
            _ => return None,
        };
        if !accept(&number) {
            return None;
        }
        self.rest = rest;
        Some(number)
    }

    /// Takes the next value, checked but still packed. The datum must be in MessagePack, and have no schema.
    #[inline(always)]
    pub fn packed(&mut self, depth: usize) -> Result<Datum<'a>, DataError> {
        let start = self.rest;
        if let Item::Array { .. } | Item::Map { .. } = self.next(None, depth)? {
            self.rest = start;
            self.skip(None, depth)?;
        }
        Ok(Datum::msgpack(&start[..start.len() - self.rest.len()]))
    }

    /// Takes the next value as [`Reader::packed`] does, but only finds its end. It is checked when it is read.
    #[inline(always)]
    pub fn delimited(&mut self) -> Result<Datum<'a>, DataError> {
        let start = self.rest;
        if self.skip_common_scalar().is_none() {
            self.skip_unchecked()?;
        }
        Ok(Datum::msgpack(&start[..start.len() - self.rest.len()]))
    }

    #[inline(always)]
    fn skip_common_scalar(&mut self) -> Option<&'a [u8]> {
        let len = match *self.rest {
            [marker @ FIX_STR..NIL, ..] => 1 + usize::from(marker - FIX_STR),
            [0..FIX_MAP | NIL | FALSE | TRUE, ..] => 1,
            [marker @ UINT_8..=UINT_64, ..] => 1 + (1 << (marker - UINT_8)),
            [STR_8, len, ..] => 2 + usize::from(len),
            [FLOAT_64, ..] => 9,
            _ => return None,
        };
        self.rest.split_off(..len)
    }

    fn skip_unchecked(&mut self) -> Result<(), DataError> {
        let mut remaining = 1usize;
        while remaining > 0 {
            remaining -= 1;
            if self.skip_common_scalar().is_none() {
                match self.unpack()? {
                    Item::Array { len, .. } => remaining = remaining.saturating_add(len),
                    Item::Map { len, .. } => remaining = remaining.saturating_add(len.saturating_mul(2)),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Skips the next value, checking all of it.
    pub fn skip(&mut self, schema: Option<&'a Schema>, depth: usize) -> Result<(), DataError> {
        match self.next(schema, depth)? {
            Item::Array { len, items } => (0..len).try_for_each(|_| self.skip(items, depth + 1)),
            Item::Map { len, keys, values } => {
                (0..len).try_for_each(|_| self.skip(keys, depth + 1).and_then(|()| self.skip(values, depth + 1)))
            }
            Item::Struct(fields) => fields.iter().try_for_each(|field| {
                self.skip(Some(field.schema()), depth + 1).map_err(|error| error.in_field(field.name()))
            }),
            _ => Ok(()),
        }
    }

    fn unpack(&mut self) -> Result<Item<'a>, DataError> {
        let [marker] = self.take_array()?;
        Ok(match Marker::from_u8(marker) {
            Marker::Null => Item::Null,
            Marker::True => Item::Boolean(true),
            Marker::False => Item::Boolean(false),
            Marker::FixPos(n) => Item::Int64(n.into()),
            Marker::FixNeg(n) => Item::Int64(n.into()),
            Marker::U8 => Item::Int64(u8::from_be_bytes(self.take_array()?).into()),
            Marker::U16 => Item::Int64(u16::from_be_bytes(self.take_array()?).into()),
            Marker::U32 => Item::Int64(u32::from_be_bytes(self.take_array()?).into()),
            Marker::U64 => Item::Int64(narrow(u64::from_be_bytes(self.take_array()?), "int64")?),
            Marker::I8 => Item::Int64(i8::from_be_bytes(self.take_array()?).into()),
            Marker::I16 => Item::Int64(i16::from_be_bytes(self.take_array()?).into()),
            Marker::I32 => Item::Int64(i32::from_be_bytes(self.take_array()?).into()),
            Marker::I64 => Item::Int64(i64::from_be_bytes(self.take_array()?)),
            Marker::F32 => Item::Float32(f32::from_be_bytes(self.take_array()?)),
            Marker::F64 => Item::Float64(f64::from_be_bytes(self.take_array()?)),
            Marker::FixStr(len) => Item::String(utf8(self.take(len.into())?)?),
            Marker::Str8 => Item::String(utf8(self.length_prefixed(1)?)?),
            Marker::Str16 => Item::String(utf8(self.length_prefixed(2)?)?),
            Marker::Str32 => Item::String(utf8(self.length_prefixed(4)?)?),
            Marker::Bin8 => Item::Bytes(self.length_prefixed(1)?),
            Marker::Bin16 => Item::Bytes(self.length_prefixed(2)?),
            Marker::Bin32 => Item::Bytes(self.length_prefixed(4)?),
            Marker::FixArray(len) => Item::Array { len: len.into(), items: None },
            Marker::Array16 => Item::Array { len: self.length(2)?, items: None },
            Marker::Array32 => Item::Array { len: self.length(4)?, items: None },
            Marker::FixMap(len) => Item::Map { len: len.into(), keys: None, values: None },
            Marker::Map16 => Item::Map { len: self.length(2)?, keys: None, values: None },
            Marker::Map32 => Item::Map { len: self.length(4)?, keys: None, values: None },
            Marker::FixExt1 => self.extension(1)?,
            Marker::FixExt2 => self.extension(2)?,
            Marker::FixExt4 => self.extension(4)?,
            Marker::FixExt8 => self.extension(8)?,
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.length(1).and_then(|len| self.extension(len))?,
            Marker::Ext16 => self.length(2).and_then(|len| self.extension(len))?,
            Marker::Ext32 => self.length(4).and_then(|len| self.extension(len))?,
            Marker::Reserved => return Err(DataError::new("not MessagePack")),
        })
    }

    fn extension(&mut self, len: usize) -> Result<Item<'a>, DataError> {
        let kind = i8::from_be_bytes(self.take_array()?);
        Ok(match (kind, len) {
            (EXT_INT8, 1) => Item::Int8(i8::from_be_bytes(self.take_array()?)),
            (EXT_INT16, 2) => Item::Int16(i16::from_be_bytes(self.take_array()?)),
            (EXT_INT32, 4) => Item::Int32(i32::from_be_bytes(self.take_array()?)),
            (EXT_DATE, 4) => Item::Date(i32::from_be_bytes(self.take_array()?)),
            (EXT_TIME, 4) => Item::Time(i32::from_be_bytes(self.take_array()?)),
            (EXT_TIMESTAMP, 8) => Item::Timestamp(i64::from_be_bytes(self.take_array()?)),
            (EXT_DECIMAL, 5..) => {
                let scale = i32::from_be_bytes(self.take_array()?);
                decimal_item(self.take(len - 4)?, scale)?
            }
            _ => return Err(DataError::new(format!("unknown MessagePack extension {kind} of {len} bytes"))),
        })
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], DataError> {
        self.rest.split_off(..len).ok_or_else(cut_short)
    }

    #[inline]
    fn take_array<const N: usize>(&mut self) -> Result<[u8; N], DataError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    fn length(&mut self, width: usize) -> Result<usize, DataError> {
        Ok(self.take(width)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
    }

    #[inline]
    fn length_prefixed(&mut self, width: usize) -> Result<&'a [u8], DataError> {
        let len = self.length(width)?;
        self.take(len)
    }
}

/// Gives an item the type that its schema says.
#[inline]
fn with_schema<'a>(item: Item<'a>, schema: &'a Schema) -> Result<Item<'a>, DataError> {
    Ok(match (schema.ty(), schema.logical(), item) {
        (_, _, Item::Null)
        | (Type::Boolean, _, Item::Boolean(_))
        | (Type::Int64, None, Item::Int64(_))
        | (Type::Float32, _, Item::Float32(_))
        | (Type::Float64, _, Item::Float64(_))
        | (Type::String, _, Item::String(_))
        | (Type::Bytes, None, Item::Bytes(_)) => item,
        (Type::Int8, _, Item::Int64(n)) => Item::Int8(narrow(n, "int8")?),
        (Type::Int16, _, Item::Int64(n)) => Item::Int16(narrow(n, "int16")?),
        (Type::Int32, None, Item::Int64(n)) => Item::Int32(narrow(n, "int32")?),
        (Type::Float32, _, Item::Float64(n)) if n.is_finite() && (n as f32).is_infinite() => {
            return Err(DataError::new("the number is out of range for float"));
        }
        (Type::Float32, _, Item::Float64(n)) => Item::Float32(n as f32),
        (Type::Float64, _, Item::Float32(n)) => Item::Float64(n.into()),
        (_, Some(Logical::Date), Item::Int64(n)) => Item::Date(narrow(n, "Date")?),
        (_, Some(Logical::Time), Item::Int64(n)) => Item::Time(narrow(n, "Time")?),
        (_, Some(Logical::Timestamp), Item::Int64(n)) => Item::Timestamp(n),
        (_, Some(Logical::Decimal { scale }), Item::Bytes(unscaled)) => decimal_item(unscaled, scale)?,
        (Type::Array(items), _, Item::Array { len, .. }) => Item::Array { len, items: Some(items) },
        (Type::Map(keys, values), _, Item::Map { len, .. }) => {
            Item::Map { len, keys: Some(keys), values: Some(values) }
        }
        (Type::Struct(fields), _, Item::Array { len, .. }) if len == fields.len() => Item::Struct(fields),
        (Type::Struct(fields), _, Item::Array { len, .. }) => {
            return Err(DataError::new(format!("a struct of {} fields was given {len} values", fields.len())));
        }
        (ty, _, item) => {
            return Err(DataError::new(format!(
                "the schema says {}, but the value is {}",
                ty.name(),
                item.type_name()
            )));
        }
    })
}

pub(crate) fn decimal_item(unscaled: &[u8], scale: i32) -> Result<Item<'_>, DataError> {
    if (1..=decimal::MAX_BYTES).contains(&unscaled.len()) {
        Ok(Item::Decimal { unscaled: decimal::minimal(unscaled), scale })
    } else {
        Err(DataError::new(format!("a decimal has from 1 to {} bytes, not {}", decimal::MAX_BYTES, unscaled.len())))
    }
}

#[inline]
fn narrow<T: TryFrom<N>, N>(number: N, name: &str) -> Result<T, DataError> {
    T::try_from(number).map_err(|_| DataError::new(format!("the number is out of range for {name}")))
}

#[inline(always)]
fn is_ascii(bytes: &[u8]) -> bool {
    !bytes::any(bytes, |byte| !byte.is_ascii())
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str, DataError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| DataError::new("text is not valid UTF-8"))
}

#[cold]
fn not_text() -> DataError {
    DataError::new(
        "the text is not valid UTF-8. Convert the input to UTF-8. A file source replaces such bytes under errors.strict=false",
    )
}

fn cut_short() -> DataError {
    DataError::new("the MessagePack value is cut short")
}

pub(crate) fn too_deep() -> DataError {
    DataError::new(format!("nested more than {MAX_DEPTH} deep"))
}
