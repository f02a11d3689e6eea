//! The messages that stand for Connect's logical types.

use ferrule_model::calendar::Calendar;
use ferrule_model::{Alterations, DataError, Decimal};

use super::settings::NANOSECONDS_KEY;
use super::wire::{DELIMITED, Fields, put_bytes, put_integer, put_key};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// How many of a Connect value's units make a second.
#[derive(Clone, Copy)]
pub struct PerSecond(pub i64);

impl PerSecond {
    pub const MILLIS: Self = Self(1000);
    pub const MICROS: Self = Self(1_000_000);
    pub const NANOS: Self = Self(NANOS_PER_SECOND);

    fn split(self, value: i64) -> (i64, i64) {
        (value.div_euclid(self.0), value.rem_euclid(self.0) * (NANOS_PER_SECOND / self.0))
    }

    fn join(self, seconds: i64, nanos: i64, alterations: &mut Alterations) -> Result<i64, DataError> {
        let unit = NANOS_PER_SECOND / self.0;
        if nanos % unit != 0 {
            alterations.allow(format_args!(
                "it is more precise than a millisecond. Set {NANOSECONDS_KEY}=true on the converter"
            ))?;
        }
        let units = i128::from(seconds) * i128::from(self.0) + i128::from(nanos / unit);
        units.try_into().map_err(|_| DataError::new("the time is out of range"))
    }
}

pub fn put_timestamp(value: i64, unit: PerSecond, out: &mut Vec<u8>) {
    let (seconds, nanos) = unit.split(value);
    put_integer(1, seconds, out);
    put_integer(2, nanos, out);
}

pub fn timestamp(fields: &Fields<'_>, unit: PerSecond, alterations: &mut Alterations) -> Result<i64, DataError> {
    unit.join(fields.integer(1)?, fields.integer(2)?, alterations)
}

pub fn put_time(value: i64, unit: PerSecond, out: &mut Vec<u8>) {
    let (seconds, nanos) = unit.split(value);
    for (field, part) in (1..).zip([seconds / 3600, seconds / 60 % 60, seconds % 60, nanos]) {
        put_integer(field, part, out);
    }
}

fn small(fields: &Fields<'_>, number: u32) -> Result<i64, DataError> {
    Ok((fields.integer(number)? as i32).into())
}

pub fn time(fields: &Fields<'_>, unit: PerSecond, alterations: &mut Alterations) -> Result<i64, DataError> {
    let seconds = small(fields, 1)? * 3600 + small(fields, 2)? * 60 + small(fields, 3)?;
    unit.join(seconds, small(fields, 4)?, alterations)
}

pub fn put_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = Calendar::ISO.date(days);
    for (field, part) in (1..).zip([year, month, day]) {
        put_integer(field, part, out);
    }
}

pub fn date(fields: &Fields<'_>) -> Result<i64, DataError> {
    let parts = (small(fields, 1)?, small(fields, 2)?, small(fields, 3)?);
    let days = Calendar::ISO.days(parts.0, parts.1, parts.2);
    if Calendar::ISO.date(days) != parts {
        return Err(DataError::new("the date lacks its month or its day, or does not exist"));
    }
    Ok(days)
}

pub fn put_decimal(unscaled: &[u8], scale: i32, out: &mut Vec<u8>) {
    let sign = if unscaled.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    // A precision of zero means that there is no limit.
    let precision = match unscaled.len() {
        ..=16 => {
            let number = unscaled.iter().fold(sign, |number: i128, &byte| number << 8 | i128::from(byte));
            number.unsigned_abs().checked_ilog10().unwrap_or(0) + 1
        }
        _ => 0,
    };
    put_key(1, DELIMITED, out);
    put_bytes(unscaled, out);
    put_integer(2, precision.into(), out);
    put_integer(3, scale.into(), out);
}

pub fn decimal(fields: &Fields<'_>) -> Result<Decimal, DataError> {
    const MAX_BYTES: usize = 64 << 10;
    let unscaled = fields.get(1).last().map_or(Ok(&[][..]), |field| field.value.bytes())?;
    if unscaled.len() > MAX_BYTES {
        return Err(DataError::new(format!("a decimal may have {MAX_BYTES} bytes")));
    }
    Ok(Decimal {
        unscaled: if unscaled.is_empty() { vec![0] } else { unscaled.into() },
        scale: fields.integer(3)? as i32,
    })
}
