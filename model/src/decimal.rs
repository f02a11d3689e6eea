//! Decimals, with the text forms of Java's `BigDecimal`.

use std::fmt;
use std::str::FromStr;

use num_bigint::{BigInt, Sign};

use crate::DataError;
use crate::bytes::append;

/// Printing a decimal takes quadratic time, so its size is limited. PostgreSQL's largest `numeric` still fits.
pub(crate) const MAX_BYTES: usize = 64 * 1024;
const MAX_DIGITS: usize = 150_000;
/// This is PostgreSQL's largest declared scale. Without a limit, rescaling one digit could make 64 KiB.
const MAX_ADDED_ZEROS: i64 = 1000;

/// `unscaled` × 10<sup>−`scale`</sup>.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// The bytes are in big-endian two's complement.
    pub unscaled: Vec<u8>,
    pub scale: i32,
}

impl Decimal {
    /// Returns the low 64 bits of the whole part, and whether they equal the number.
    pub fn wrapping_integer(&self) -> (i64, bool) {
        let value = BigInt::from_signed_bytes_be(&self.unscaled);
        // Past these bounds the answer no longer changes.
        let scale = self.scale.clamp(-64, self.unscaled.len() as i32 * 3);
        let factor = BigInt::from(10).pow(scale.unsigned_abs());
        let (whole, fraction) =
            if scale < 0 { (value * factor, BigInt::ZERO) } else { (&value / &factor, &value % &factor) };
        let low = whole.iter_u64_digits().next().unwrap_or(0) as i64;
        let low = if whole.sign() == Sign::Minus { low.wrapping_neg() } else { low };
        (low, fraction == BigInt::ZERO && whole == low.into())
    }

    /// Returns the same number at another scale, unless that would lose digits or add over a thousand zeros.
    pub fn rescale(&self, scale: i32) -> Option<Self> {
        let shift = i64::from(scale) - i64::from(self.scale);
        if self.unscaled.iter().all(|byte| *byte == 0) {
            return Some(Self { unscaled: vec![0], scale });
        }
        if shift > MAX_ADDED_ZEROS || -shift > self.unscaled.len() as i64 * 3 {
            return None;
        }
        let factor = BigInt::from(10).pow(shift.unsigned_abs() as u32);
        let value = BigInt::from_signed_bytes_be(&self.unscaled);
        let value = if shift >= 0 {
            value * factor
        } else if (&value % &factor).sign() == Sign::NoSign {
            value / factor
        } else {
            return None;
        };
        Some(Self { unscaled: value.to_signed_bytes_be(), scale })
    }
}

impl FromStr for Decimal {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self, DataError> {
        let parse = || {
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let digits = whole.strip_prefix(['+', '-']).unwrap_or(whole);
            if text.len() > MAX_DIGITS || !digits.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
                return None;
            }
            let value = BigInt::from_str(&[whole, fraction].concat()).ok()?;
            let scale = (fraction.len() as i32).checked_sub(exponent.parse().ok()?)?;
            Some(Self { unscaled: value.to_signed_bytes_be(), scale })
        };
        parse().ok_or_else(|| DataError::new(format!("not a decimal of at most {MAX_DIGITS} digits")))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        write(&self.unscaled, self.scale, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

/// Appends the decimal as `BigDecimal.toString` writes it.
pub fn write(unscaled: &[u8], scale: i32, out: &mut Vec<u8>) {
    let is_negative = unscaled.first().is_some_and(|first| *first >= 0x80);
    let mut buffer = itoa::Buffer::new();
    let big_digits;
    let digits = if unscaled.len() <= 8 {
        let number = unscaled.iter().fold(-i64::from(is_negative), |number, &byte| number << 8 | i64::from(byte));
        buffer.format(number.unsigned_abs())
    } else {
        big_digits = BigInt::from_signed_bytes_be(unscaled).magnitude().to_string();
        &big_digits
    };
    let before_point = digits.len() as i64 - i64::from(scale);
    let mut add = |parts: &[&str]| parts.iter().for_each(|part| append(out, part.as_bytes()));
    let sign = if is_negative { "-" } else { "" };
    if scale == 0 {
        add(&[sign, digits]);
    } else if scale < 0 || before_point < -5 {
        let (first, rest) = digits.split_at(1);
        add(&[sign, first, if rest.is_empty() { "" } else { "." }, rest, &format!("E{:+}", before_point - 1)]);
    } else if before_point > 0 {
        let (whole, fraction) = digits.split_at(before_point as usize);
        add(&[sign, whole, ".", fraction]);
    } else {
        add(&[sign, &"0.00000"[..2 + -before_point as usize], digits]);
    }
}

/// Drops sign bytes that add nothing, as Java's `toByteArray` does.
pub(crate) fn minimal(mut unscaled: &[u8]) -> &[u8] {
    while let [0x00, 0x00..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = unscaled {
        unscaled = &unscaled[1..];
    }
    unscaled
}
