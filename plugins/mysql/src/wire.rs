//! Reads the server's bytes, and fails where they end too soon.

use ferrule_sdk::prelude::*;

/// The bytes are not what their format says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

pub type Parsed<T> = Result<T, Malformed>;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::fatal("the server sent bytes that do not fit their format. Check the binlog with mysqlbinlog")
    }
}

#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

/// Reads a little-endian number. The usual lengths take no loop, since loops are slow in WebAssembly.
#[inline(always)]
pub fn little(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c] => u32::from_le_bytes([a, b, c, 0]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e] => u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]),
        _ if let Some(low) = bytes.first_chunk() => u64::from_le_bytes(*low),
        _ => bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

#[inline(always)]
pub fn big(bytes: &[u8]) -> u64 {
    match bytes.len() {
        0 => 0,
        len @ ..8 => little(bytes).swap_bytes() >> (64 - 8 * len),
        len => little(&bytes[len - 8..]).swap_bytes(),
    }
}

/// Reads a little-endian integer of one to eight bytes.
#[inline]
pub fn integer(bytes: &[u8], is_unsigned: bool) -> i64 {
    let unused = if is_unsigned { 0 } else { 64 - 8 * bytes.len() };
    (little(bytes) << unused) as i64 >> unused
}

/// Returns `None` for an unsigned integer from 2^63.
#[inline(always)]
pub fn within_int64(bytes: &[u8], is_unsigned: bool) -> Option<i64> {
    Some(integer(bytes, is_unsigned)).filter(|number| *number >= 0 || !is_unsigned)
}

#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    #[inline]
    pub fn byte(&mut self) -> Parsed<u8> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    /// Reads a little-endian number of `len` bytes.
    #[inline]
    pub fn number(&mut self, len: usize) -> Parsed<u64> {
        self.take(len).map(little)
    }

    /// Reads the protocol's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Parsed<u64> {
        match self.byte()? {
            0xfc => self.number(2),
            0xfd => self.number(3),
            0xfe => self.number(8),
            small => Ok(small.into()),
        }
    }

    /// Reads bytes that follow a length of `prefix` bytes.
    #[inline]
    pub fn counted(&mut self, prefix: usize) -> Parsed<&'a [u8]> {
        let len = self.number(prefix)?;
        self.take(len.try_into().map_err(|_| Malformed)?)
    }

    /// Reads bytes that follow a length-encoded integer.
    #[inline]
    pub fn packed_bytes(&mut self) -> Parsed<&'a [u8]> {
        let len = self.packed()?;
        self.take(len.try_into().map_err(|_| Malformed)?)
    }
}
