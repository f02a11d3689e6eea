//! What several transforms do to one value.

use ferrule_model::calendar::DAY_MS;
use ferrule_model::{DataError, Schema, Type, Value, text};

use crate::java::date_format::iso;

pub fn or_default(value: Value, schema: &Schema) -> Value {
    if matches!(value, Value::Null) { schema.default_value() } else { value }
}

/// For dates, times and timestamps.
pub fn as_millis(value: &Value) -> Option<i64> {
    match *value {
        Value::Date(days) => Some(i64::from(days) * DAY_MS),
        Value::Time(ms) => Some(ms.into()),
        Value::Timestamp(ms) => Some(ms),
        _ => None,
    }
}

/// Converts as Java does: numbers narrow without a check, which counts in `altered`, and text parses strictly.
pub fn cast(value: Value, to: &Type, altered: &mut u64) -> Result<Value, DataError> {
    let refused = || DataError::new(format!("this value cannot be cast to {}", to.name()));
    // The whole part as a `long` and as an `int`, and the number as a `double`.
    let whole = |n: i64| (n, n as i32, n as f64);
    let (long, int, double) = match (value, to) {
        (Value::Null, _) => return Ok(Value::Null),
        (Value::Array(_) | Value::Map(_) | Value::Struct(_), _) => return Err(refused()),
        (Value::String(text), _) => return parse(text, to).ok_or_else(refused),
        (scalar, Type::String) => {
            let mut text = Vec::new();
            match as_millis(&scalar) {
                Some(ms) => text = iso(ms).into(),
                None => text::write_scalar(&scalar, &mut text)?,
            }
            return Ok(String::from_utf8_lossy(&text).into_owned().into());
        }
        (Value::Bytes(_), _) => return Err(refused()),
        (Value::Boolean(flag), _) => whole(flag.into()),
        (Value::Int8(n), _) => whole(n.into()),
        (Value::Int16(n), _) => whole(n.into()),
        (Value::Int32(n) | Value::Date(n) | Value::Time(n), _) => whole(n.into()),
        (Value::Int64(n) | Value::Timestamp(n), Type::Float32) => return Ok((n as f32).into()),
        (Value::Int64(n) | Value::Timestamp(n), _) => whole(n),
        (Value::Float32(n), _) => (n as i64, n as i32, n.into()),
        (Value::Float64(n), _) => (n as i64, n as i32, n),
        (Value::Decimal(n), _) => {
            let low = n.wrapping_integer().0;
            (low, low as i32, n.to_string().parse().unwrap_or_default())
        }
    };
    let (value, kept) = match to {
        Type::Int8 => ((int as i8).into(), (int as i8).into()),
        Type::Int16 => ((int as i16).into(), (int as i16).into()),
        Type::Int32 => (int.into(), int.into()),
        Type::Int64 => (long.into(), long),
        Type::Float32 => ((double as f32).into(), long),
        Type::Float64 => (double.into(), long),
        Type::Boolean => ((long != 0).into(), long),
        _ => return Err(refused()),
    };
    // Dropping a fraction is what such a cast is for; wrapping around is not.
    *altered += u64::from(kept != long);
    Ok(value)
}

fn parse(text: String, to: &Type) -> Option<Value> {
    let float = || {
        let text = text.trim();
        let is_word = matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity");
        let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
        if is_word {
            Some(text)
        } else {
            Some(digits).filter(|digits| digits.bytes().any(|byte| byte.is_ascii_digit()))
        }
    };
    Some(match to {
        Type::Int8 => Value::Int8(text.parse().ok()?),
        Type::Int16 => Value::Int16(text.parse().ok()?),
        Type::Int32 => Value::Int32(text.parse().ok()?),
        Type::Int64 => Value::Int64(text.parse().ok()?),
        Type::Float32 => Value::Float32(float()?.parse().ok()?),
        Type::Float64 => Value::Float64(float()?.parse().ok()?),
        Type::Boolean => text.eq_ignore_ascii_case("true").into(),
        _ => text.into(),
    })
}
