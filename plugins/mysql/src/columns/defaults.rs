//! Turns the text of a column's default into a value.

use ferrule_lib_capture_relational::Cell;
use ferrule_lib_capture_relational::temporal::EPOCH;
use jiff::SignedDuration;

use super::TypeMapping;
use super::definition::{Column, Family, Literal, is_same_name};
use crate::wire::big;

/// Returns `None` for a spelling that only the server could make sense of.
pub fn to_cell(mapping: &TypeMapping, column: &Column, literal: &Literal) -> Option<Cell<'static>> {
    let mut bytes = match literal {
        Literal::Now => {
            return (column.is_required || column.family != Family::Timestamp).then_some(Cell::DateTime(EPOCH));
        }
        Literal::Zoned(text, seconds_ahead) => {
            return match to_cell(mapping, column, &Literal::Text(text.clone()))? {
                Cell::DateTime(local) if local != EPOCH => {
                    local.checked_sub(SignedDuration::from_secs((*seconds_ahead).into())).ok().map(Cell::DateTime)
                }
                other => Some(other),
            };
        }
        Literal::Text(text) => text.clone().into_bytes(),
        Literal::Hex(digits) => hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok()?,
        Literal::Bits(digits) => {
            u64::from_str_radix(digits, 2).ok()?.to_be_bytes()[8 - digits.len().div_ceil(8).min(8)..].into()
        }
    };
    if column.is_binary() {
        if column.family == Family::Char {
            bytes.resize(bytes.len().max(column.length.unwrap_or(1) as usize), 0);
        }
        return Some(Cell::Bytes(bytes.into()));
    }
    let is_text = matches!(column.family, Family::Char | Family::Text | Family::Enum | Family::Set);
    let text = if is_text || matches!(literal, Literal::Text(_)) {
        String::from_utf8(bytes).ok()?
    } else {
        big(&bytes).to_string()
    };
    from_text(mapping, column, text)
}

fn from_text(mapping: &TypeMapping, column: &Column, text: String) -> Option<Cell<'static>> {
    let number = if text.eq_ignore_ascii_case("true") {
        "1"
    } else if text.eq_ignore_ascii_case("false") {
        "0"
    } else {
        text.trim()
    };
    Some(match column.family {
        Family::Enum => {
            Cell::Text(column.labels.iter().find(|label| is_same_name(label, text.trim_end()))?.clone().into())
        }
        Family::Char | Family::Text | Family::Set | Family::Uuid | Family::Address(_) => Cell::Text(text.into()),
        Family::Year => Cell::Int(match parse_integer(number)? {
            year @ 1..70 => year + 2000,
            year @ 70..100 => year + 1900,
            year => year,
        }),
        Family::Integer(_) => mapping.integer(parse_integer(number)?, column.is_unsigned).ok()?,
        Family::Boolean | Family::Bit => Cell::Int(parse_integer(number)?),
        Family::Float | Family::Double => Cell::Float(number.parse().ok()?),
        Family::Decimal => Cell::Decimal(rounded(number, column.scale.unwrap_or(0) as usize)?.into()),
        Family::Time => Cell::Micros(parse_time(number)?),
        Family::Date | Family::DateTime | Family::Timestamp => {
            match mapping.date_time(parse_date_time(number)?).ok()? {
                Cell::Absent => column.is_required.then_some(Cell::DateTime(EPOCH))?,
                cell => cell,
            }
        }
        Family::Json | Family::Point | Family::Geometry | Family::Vector => return None,
    })
}

/// Rounds a fraction, and wraps an unsigned number from 2^63.
fn parse_integer(number: &str) -> Option<i64> {
    let whole = number.parse::<i128>().ok().or_else(|| Some(number.parse::<f64>().ok()?.round() as i128))?;
    Some(whole as i64)
}

/// Rounds half away from zero, as the server does.
fn rounded(number: &str, scale: usize) -> Option<String> {
    let unsigned = number.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = format!("00{whole}{fraction:0<width$.width$}", width = scale + 1).into_bytes();
    if !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    if digits.pop()? >= b'5' {
        let last = digits.iter().rposition(|digit| *digit != b'9')?;
        digits[last] += 1;
        digits[last + 1..].fill(b'0');
    }
    let digits = String::from_utf8(digits).ok()?;
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if number.starts_with('-') && digits.contains(|digit| digit != '0') { "-" } else { "" };
    Some(format!("{sign}{:0>1}{}{fraction}", whole.trim_start_matches('0'), if scale > 0 { "." } else { "" }))
}

fn parse_fraction(fraction: &str) -> Option<u32> {
    format!("{fraction:0<6.6}").parse().ok()
}

pub fn parse_date_time(text: &str) -> Option<[u32; 7]> {
    let mut parts = [0; 7];
    let mut given = text.split(|character: char| !character.is_ascii_digit());
    for (part, digits) in parts[..6].iter_mut().zip(&mut given) {
        *part = digits.parse().ok().filter(|part| *part < 10_000)?;
    }
    parts[6] = parse_fraction(given.next().unwrap_or_default())?;
    // The server gives a century to a year that is written with two digits.
    if text.find(|character: char| !character.is_ascii_digit()) == Some(2) && parts != [0; 7] {
        parts[0] += if parts[0] < 70 { 2000 } else { 1900 };
    }
    Some(parts)
}

fn parse_time(text: &str) -> Option<i64> {
    let unsigned = text.trim_start_matches('-');
    let (clock, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let parts = clock.split(':').map(|part| part.parse::<u16>().ok().map(i64::from)).collect::<Option<Vec<_>>>()?;
    let seconds: i64 = parts.iter().zip([3600, 60, 1]).map(|(part, unit)| part * unit).sum();
    (parts.len() > 1 || seconds == 0).then_some(
        (seconds * 1_000_000 + i64::from(parse_fraction(fraction)?)) * if text.starts_with('-') { -1 } else { 1 },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_default_is_rounded_as_the_server_rounds_it() {
        let cases =
            [("1.5", 2, "1.50"), ("-9.995", 2, "-10.00"), (".4", 0, "0"), ("-0.001", 2, "0.00"), ("007", 1, "7.0")];
        for (written, scale, expected) in cases {
            assert_eq!(rounded(written, scale).unwrap(), expected);
        }
    }
}
