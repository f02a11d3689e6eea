//! Turns the values that a driver gives into cells. A value of any kind may come as text.

use std::borrow::Cow;

use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, CellError, Kind, WRONG_TYPE};
use ferrule_sdk::odbc::{Datum as Sql, Form};
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

/// This is above the largest exponent of any floating decimal.
const MAX_EXPONENT: u32 = 6200;

/// The form in which a column of this kind is fetched.
pub fn form(kind: &Kind) -> Form {
    match kind {
        Kind::Boolean | Kind::Int16 | Kind::Int32 | Kind::Int64 => Form::Integer,
        Kind::Float32 | Kind::Float64 => Form::Float,
        Kind::Bytes | Kind::Geometry | Kind::FloatVector | Kind::Array { .. } => Form::Bytes,
        _ => Form::Text,
    }
}

/// Rewrites a number with no exponent. A driver may follow its locale, and write a comma for the point.
fn decimal(text: &str) -> Option<Cow<'_, str>> {
    let text = text.trim().trim_start_matches('+');
    if text.to_ascii_lowercase().ends_with("nan") {
        return Some("NaN".into());
    }
    if text.trim_start_matches('-').to_ascii_lowercase().starts_with("inf") {
        return Some(if text.starts_with('-') { "-Infinity" } else { "Infinity" }.into());
    }
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().ok()?;
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) || exponent.unsigned_abs() > MAX_EXPONENT
    {
        return None;
    }
    let point = whole.len() as i32 + exponent;
    let zeros = |count: i32| "0".repeat(count.max(0) as usize);
    let padded = [zeros(1 - point), digits.clone(), zeros(point - digits.len() as i32)].concat();
    let (whole, fraction) = padded.split_at(point.max(1) as usize);
    let whole = match whole.trim_start_matches('0') {
        "" => "0",
        digits => digits,
    };
    Some(format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." }).into())
}

/// Parses `HH:MM:SS.fraction`, where the hour may be 24. Digits past the ninth are cut off.
fn since_midnight(text: &str) -> Option<SignedDuration> {
    let (clock, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let parts = clock.split(':').map(|part| part.parse::<u8>().ok().map(i64::from)).collect::<Option<Vec<_>>>()?;
    let [hours @ ..=24, minutes @ ..60, seconds @ ..60] = parts[..] else { return None };
    let nanos = format!("{fraction:0<9.9}").parse::<u32>().ok()?;
    Some(SignedDuration::new(hours * 3600 + minutes * 60 + seconds, nanos as i32))
}

/// Parses `YYYY-MM-DD`, with a time or without. The only offset allowed is UTC's.
pub fn date_time(text: &str) -> Option<DateTime> {
    let (date, time) = text.trim_end_matches("+00").split_once(' ').unwrap_or((text, "00:00:00"));
    // A longer year could be read as the digits of a date without hyphens.
    let date = Some(date).filter(|date| date.find('-') == Some(4))?;
    DateTime::from(date.parse::<Date>().ok()?).checked_add(since_midnight(time)?).ok()
}

/// Parses a time before the year 1 or after 9999, as PostgreSQL spells it. The calendar repeats every 400 years.
fn distant(text: &str) -> Option<Cell<'static>> {
    let (year, rest) = text.trim_end_matches(" BC").split_once('-')?;
    let year = year.parse::<i32>().ok()?;
    let year = if text.ends_with(" BC") { 1 - year } else { year };
    let cycles = if year == 0 { 0 } else { year.div_euclid(400) - 5 };
    let at = date_time(&format!("{:04}-{rest}", year - cycles * 400))?;
    Some(if cycles == 0 { Cell::DateTime(at) } else { Cell::Distant(at, cycles) })
}

/// Counts the digits of the fraction, up to the last that is not zero.
fn fraction_digits(text: &str) -> usize {
    let fraction = text.split_once(['.', ',']).map_or("", |(_, fraction)| fraction);
    fraction.split(['+', ' ']).next().unwrap_or_default().trim_end_matches('0').len()
}

pub fn cell<'a>(kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, CellError> {
    let text = match (kind, value) {
        (_, Sql::Null) => return Ok(Cell::Null),
        (Kind::Int16, Sql::Integer(number)) => {
            return i16::try_from(*number).map(|_| Cell::Int(*number)).or(Err(WRONG_TYPE));
        }
        (Kind::Int32, Sql::Integer(number)) => {
            return i32::try_from(*number).map(|_| Cell::Int(*number)).or(Err(WRONG_TYPE));
        }
        (_, Sql::Integer(number)) => return Ok(Cell::Int(*number)),
        (_, Sql::Float(number)) => return Ok(Cell::Float(*number)),
        (_, Sql::Bytes(bytes)) => return Ok(Cell::Bytes(bytes.into())),
        (_, Sql::Text(text)) => text.as_str(),
    };
    let parsed = match (kind, text) {
        (Kind::Boolean, "t" | "f") => Some(Cell::Int((text == "t").into())),
        (Kind::Boolean, _) => None,
        (Kind::Int16, _) => text.parse::<i16>().ok().map(|number| Cell::Int(number.into())),
        (Kind::Int32, _) => text.parse::<i32>().ok().map(|number| Cell::Int(number.into())),
        (Kind::Int64, _) => text.parse().ok().map(Cell::Int),
        (Kind::Float32, _) => text.parse::<f32>().ok().map(|number| Cell::Float(number.into())),
        (Kind::Float64, _) => text.parse().ok().map(Cell::Float),
        (Kind::Decimal { .. } | Kind::VariableDecimal, _) => decimal(text).map(Cell::Decimal),
        (Kind::Bytes, _) => {
            text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).map(|bytes| Cell::Bytes(bytes.into()))
        }
        (Kind::Temporal(Temporal::Time(digits) | Temporal::Local(digits) | Temporal::Instant(digits)), _)
            if *digits < 9 && fraction_digits(text) > usize::from(*digits) =>
        {
            return Err("its fraction is longer than its column's");
        }
        (Kind::Temporal(Temporal::Time(_)), _) => {
            since_midnight(text).map(|time| Cell::Micros(time.as_micros() as i64))
        }
        (Kind::Temporal(_), "infinity" | "-infinity") => Some(Cell::Infinite(text == "infinity")),
        (Kind::Temporal(_), _) if text.starts_with("0000-00-00") => Some(Cell::Null),
        (Kind::Temporal(_), _) => {
            return date_time(text).map(Cell::DateTime).or_else(|| distant(text)).ok_or("it is not a date");
        }
        _ => Some(Cell::Text(text.into())),
    };
    parsed.ok_or(WRONG_TYPE)
}

#[cfg(test)]
mod tests {
    use ferrule_sdk::model::Decimal;

    use super::*;

    #[test]
    fn a_decimal_keeps_its_value_in_any_spelling() {
        let cases = [
            (".50", "0.50"),
            ("-1,5", "-1.5"),
            ("12.", "12"),
            ("1.5E+3", "1500"),
            ("-15e-4", "-0.0015"),
            ("0E+2", "0"),
            ("sNaN", "NaN"),
            ("-Inf", "-Infinity"),
        ];
        for (text, plain) in cases {
            assert_eq!(decimal(text).as_deref(), Some(plain));
        }
        assert!(["", "-", "1.2.3", "1e", "1e9999", "x"].into_iter().all(|text| decimal(text).is_none()));
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let text = format!("{}.{}E{}", random.i32(..), random.u16(..), random.i32(-40..40));
            let [plain, given] =
                [&*decimal(&text).unwrap(), &text].map(|text| text.parse::<Decimal>().unwrap().rescale(60));
            assert!(plain.is_some() && plain == given, "{text}");
        }
    }

    #[test]
    fn a_distant_year_is_carried_and_a_fraction_is_never_cut() {
        let read = |digits, text: &str| {
            cell(&Kind::Temporal(Temporal::Instant(digits)), &Sql::Text(text.into())).map(Cell::into_owned)
        };
        let noon = |year| DateTime::constant(year, 2, 29, 12, 0, 0, 0);
        assert_eq!(read(6, "0045-02-29 12:00:00+00 BC"), Ok(Cell::Distant(noon(2356), -6)));
        assert_eq!(read(6, "0001-02-29 12:00:00+00 BC"), Ok(Cell::DateTime(noon(0))));
        assert_eq!(read(6, "12004-02-29 12:00:00+00"), Ok(Cell::Distant(noon(2004), 25)));
        assert!(read(3, "2024-02-29 12:00:00.1230+00").is_ok() && read(3, "2024-02-29 12:00:00.1234+00").is_err());
    }

    #[test]
    fn the_end_of_a_day_and_long_fractions_are_read() {
        assert_eq!(date_time("2024-02-28 24:00:00"), Some(DateTime::constant(2024, 2, 29, 0, 0, 0, 0)));
        assert_eq!(
            date_time("0001-01-01 01:02:03.123456789012+00"),
            Some(DateTime::constant(1, 1, 1, 1, 2, 3, 123_456_789))
        );
        assert!(
            ["2024-01-01 25:00:00", "0044-03-15 BC", "2024-01-01 01:00:00+02"]
                .into_iter()
                .all(|text| date_time(text).is_none())
        );
    }
}
