//! Protobuf's wire format.

use ferrule_model::DataError;

pub const VARINT: u8 = 0;
pub const FIXED_64: u8 = 1;
pub const DELIMITED: u8 = 2;
pub const FIXED_32: u8 = 5;

/// The value of one field on the wire.
#[derive(Clone, Copy)]
pub enum Wire<'a> {
    /// A varint, or the bits of a fixed-size number.
    Number(u8, u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    pub fn zero(wire_type: u8) -> Self {
        if wire_type == DELIMITED { Self::Bytes(&[]) } else { Self::Number(wire_type, 0) }
    }

    pub fn number(self, wire_type: u8) -> Result<u64, DataError> {
        match self {
            Self::Number(own, number) if own == wire_type => Ok(number),
            _ => Err(wrong_type()),
        }
    }

    pub fn bytes(self) -> Result<&'a [u8], DataError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(wrong_type()) }
    }

    /// Takes a value of that type off the input's start.
    pub fn take(wire_type: u8, input: &mut &'a [u8]) -> Result<Self, DataError> {
        let len = match wire_type {
            VARINT => return Ok(Self::Number(VARINT, take_varint(input)?)),
            FIXED_32 => 4,
            FIXED_64 => 8,
            DELIMITED => take_varint(input)?.try_into().map_err(|_| cut_short())?,
            _ => return Err(DataError::new("the message is not Protobuf, or has a group")),
        };
        let bytes = input.split_off(..len).ok_or_else(cut_short)?;
        if wire_type == DELIMITED {
            return Ok(Self::Bytes(bytes));
        }
        Ok(Self::Number(wire_type, bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))))
    }
}

fn cut_short() -> DataError {
    DataError::new("the Protobuf message is cut short")
}

fn wrong_type() -> DataError {
    DataError::new("its bytes are of another type than the schema says, so the id may name another schema")
}

fn take_varint(input: &mut &[u8]) -> Result<u64, DataError> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or_else(cut_short)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(DataError::new("a number in the Protobuf message is too long"))
}

/// One appearance of a field in a message.
#[derive(Clone, Copy)]
pub struct Occurrence<'a> {
    pub number: u32,
    /// How many fields came before it.
    pub position: usize,
    pub value: Wire<'a>,
}

/// The fields of one message, sorted by their numbers and then by their positions.
pub struct Fields<'a>(Vec<Occurrence<'a>>);

impl<'a> Fields<'a> {
    pub fn parse(mut message: &'a [u8]) -> Result<Self, DataError> {
        let mut fields = Vec::new();
        while !message.is_empty() {
            let key = take_varint(&mut message)?;
            let number = (key >> 3).try_into().map_err(|_| wrong_type())?;
            fields.push(Occurrence { number, position: fields.len(), value: Wire::take(key as u8 & 7, &mut message)? });
        }
        fields.sort_by_key(|field| field.number);
        Ok(Self(fields))
    }

    pub fn all(&self) -> &[Occurrence<'a>] {
        &self.0
    }

    pub fn get(&self, number: u32) -> &[Occurrence<'a>] {
        let start = self.0.partition_point(|field| field.number < number);
        let len = self.0[start..].partition_point(|field| field.number == number);
        &self.0[start..start + len]
    }

    /// A field that is absent is zero.
    pub fn integer(&self, number: u32) -> Result<i64, DataError> {
        self.get(number).last().map_or(Ok(0), |field| field.value.number(VARINT)).map(u64::cast_signed)
    }
}

#[inline]
pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn put_key(number: u32, wire_type: u8, out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3 | u64::from(wire_type), out);
}

/// Leaves a zero out, as for a field with no presence.
pub fn put_integer(field: u32, value: i64, out: &mut Vec<u8>) {
    if value != 0 {
        put_key(field, VARINT, out);
        put_varint(value.cast_unsigned(), out);
    }
}

#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, out);
    ferrule_model::bytes::append(out, bytes);
}

/// Leaves room for the length of what follows, and returns where that starts.
#[inline]
pub fn begin_delimited(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len()
}

#[inline]
pub fn end_delimited(start: usize, out: &mut Vec<u8>) {
    let len = out.len() - start;
    if len < 0x80 {
        out[start - 1] = len as u8;
        return;
    }
    let further_bytes = len.ilog2() as usize / 7;
    out.resize(out.len() + further_bytes, 0);
    out.copy_within(start..start + len, start + further_bytes);
    for (position, byte) in out[start - 1..start + further_bytes].iter_mut().enumerate() {
        *byte = (len >> (7 * position)) as u8 & 0x7f | if position < further_bytes { 0x80 } else { 0 };
    }
}

#[inline]
pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

pub fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// Confluent writes a count and the indexes, but only a zero for a file's first message.
pub fn encode_indexes(indexes: &[usize]) -> Vec<u8> {
    let indexes = if indexes == [0] { &[] } else { indexes };
    let mut out = Vec::new();
    for number in std::iter::once(indexes.len()).chain(indexes.iter().copied()) {
        put_varint(zigzag(number as i64), &mut out);
    }
    out
}

pub fn take_indexes(input: &mut &[u8], max_count: usize) -> Result<Vec<usize>, DataError> {
    let malformed = || DataError::new("the message's indexes are malformed, so it was not written as Protobuf");
    let mut next = || usize::try_from(unzigzag(take_varint(input)?)).map_err(|_| malformed());
    let count = next()?;
    if count > max_count {
        return Err(malformed());
    }
    (0..count).map(|_| next()).collect()
}
