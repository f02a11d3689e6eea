//! Reads the parts of PostgreSQL's messages.

use ferrule_lib_sql::{SqlError, SqlResult};

use crate::offset::Lsn;

/// The server's clock starts in 2000.
pub const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// One column of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Null,
    /// The update did not change this large value, so the log does not have it.
    Unchanged,
    /// The row is an old one, of which only the replica identity is logged.
    Unlogged,
    Text(&'a [u8]),
}

impl<'a> From<&'a Option<String>> for Field<'a> {
    fn from(value: &'a Option<String>) -> Self {
        value.as_ref().map_or(Field::Null, |text| Field::Text(text.as_bytes()))
    }
}

pub type Tuple<'a> = Vec<Field<'a>>;

pub struct Input<'a>(pub &'a [u8]);

#[cold]
fn truncated() -> SqlError {
    SqlError::protocol("a message is cut short")
}

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> SqlResult<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> SqlResult<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn byte(&mut self) -> SqlResult<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> SqlResult<usize> {
        self.array().map(u16::from_be_bytes).map(usize::from)
    }

    #[inline]
    pub fn u32(&mut self) -> SqlResult<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn lsn(&mut self) -> SqlResult<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    /// Returns microseconds since 1970.
    pub fn time(&mut self) -> SqlResult<i64> {
        Ok(i64::from_be_bytes(self.array()?).saturating_add(EPOCH_MICROS))
    }

    #[inline]
    pub fn length_prefixed(&mut self) -> SqlResult<&'a [u8]> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    pub fn c_string(&mut self) -> SqlResult<&'a str> {
        let len = self.0.iter().position(|byte| *byte == 0).ok_or_else(truncated)?;
        str::from_utf8(&self.take(len + 1)?[..len]).map_err(SqlError::protocol)
    }

    /// Reads a row of the stream.
    #[inline]
    pub fn tuple(&mut self) -> SqlResult<Tuple<'a>> {
        self.fields(|input| match input.byte()? {
            b'n' => Ok(Field::Null),
            b'u' => Ok(Field::Unchanged),
            b't' => input.length_prefixed().map(Field::Text),
            _ => Err(SqlError::protocol("a value is not text")),
        })
    }

    /// Reads a row of a query's result.
    #[inline]
    pub fn data_row(&mut self) -> SqlResult<Tuple<'a>> {
        self.fields(|input| match input.u32()? {
            u32::MAX => Ok(Field::Null),
            len => input.take(len as usize).map(Field::Text),
        })
    }

    #[inline]
    fn fields(&mut self, field: impl Fn(&mut Self) -> SqlResult<Field<'a>>) -> SqlResult<Tuple<'a>> {
        let len = self.u16()?;
        let mut tuple = Tuple::with_capacity(len);
        for _ in 0..len {
            tuple.push(field(self)?);
        }
        Ok(tuple)
    }
}
