//! IEEE 754's 128-bit decimals, in the binary encoding that BSON uses.

use std::fmt;
use std::str::FromStr;

use ferrule_model::{DataError, Decimal};

const SIGN: u128 = 1 << 127;
const INFINITY: u128 = 0x78 << 120;
const NAN: u128 = 0x7c << 120;
/// With both of these bits set, the coefficient is beyond the largest, and counts as zero.
const LARGE_FORM: u128 = 0x60 << 120;
const COEFFICIENT_BITS: u32 = 113;
const MAX_DIGITS: usize = 34;
const MIN_EXPONENT: i64 = -6176;
const MAX_EXPONENT: i64 = 6111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal128(pub(crate) u128);

impl fmt::Display for Decimal128 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.0;
        let sign = if bits & SIGN == 0 { "" } else { "-" };
        let (exponent, coefficient) = match bits {
            _ if bits & NAN == NAN => return f.write_str("NaN"),
            _ if bits & INFINITY == INFINITY => return write!(f, "{sign}Infinity"),
            _ if bits & LARGE_FORM == LARGE_FORM => (bits >> (COEFFICIENT_BITS - 2), 0),
            _ => (bits >> COEFFICIENT_BITS, bits & ((1 << COEFFICIENT_BITS) - 1)),
        };
        let scale = -((exponent & 0x3fff) as i64 + MIN_EXPONENT) as i32;
        // Eight bytes are written without big-number arithmetic.
        let unscaled = match i64::try_from(coefficient) {
            Ok(small) => small.to_be_bytes().into(),
            Err(_) => coefficient.to_be_bytes().into(),
        };
        write!(f, "{sign}{}", Decimal { unscaled, scale })
    }
}

impl FromStr for Decimal128 {
    type Err = DataError;

    /// Fails rather than round.
    fn from_str(text: &str) -> Result<Self, DataError> {
        let sign = if text.starts_with('-') { SIGN } else { 0 };
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
        let bits = match unsigned.as_str() {
            "nan" => Some(NAN),
            "inf" | "infinity" => Some(INFINITY),
            number => finite(number),
        };
        let too_long = || DataError::new(format!("a Decimal128 holds a number of at most {MAX_DIGITS} digits"));
        bits.map(|bits| Self(sign | bits)).ok_or_else(too_long)
    }
}

fn finite(text: &str) -> Option<u128> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let mut digits = digits.trim_start_matches('0').to_owned();
    if digits.is_empty() {
        return Some(((exponent.clamp(MIN_EXPONENT, MAX_EXPONENT) - MIN_EXPONENT) as u128) << COEFFICIENT_BITS);
    }
    while digits.len() > MAX_DIGITS || exponent < MIN_EXPONENT {
        digits.pop().filter(|digit| *digit == '0')?;
        exponent += 1;
    }
    while exponent > MAX_EXPONENT && digits.len() < MAX_DIGITS {
        digits.push('0');
        exponent -= 1;
    }
    let coefficient: u128 = digits.parse().ok().filter(|_| exponent <= MAX_EXPONENT)?;
    Some(((exponent - MIN_EXPONENT) as u128) << COEFFICIENT_BITS | coefficient)
}
