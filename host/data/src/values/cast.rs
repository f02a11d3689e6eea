//! Casts between Connect's types, with Java's results.

use ferrule_model::{Alterations, DataError, Decimal, Type, Value, text};

use super::as_iso;

/// A cast may drop a fraction or narrow a float. Any other change to the value must be allowed by `alterations`.
pub fn cast(value: Value, to: &Type, alterations: &mut Alterations) -> Result<Value, DataError> {
    let refused = || DataError::new(format!("this value cannot be cast to {}", to.name()));
    let (cast, is_preserved) = match (value, to) {
        (Value::Null, _) => return Ok(Value::Null),
        (Value::Array(_) | Value::Map(_) | Value::Struct(_), _) => return Err(refused()),
        (text @ Value::String(_), Type::String) => return Ok(text),
        (Value::String(text), _) => {
            let parsed = parse(&text, to).ok_or_else(refused)?;
            let is_preserved = match parsed {
                Value::Boolean(flag) => flag || text.eq_ignore_ascii_case("false"),
                Value::Float32(float) => preserves_text(&text, float.into()),
                Value::Float64(float) => preserves_text(&text, float),
                _ => true,
            };
            (parsed, is_preserved)
        }
        (scalar, Type::String) => {
            if let Some(text) = as_iso(&scalar, *alterations) {
                return Ok(text.into());
            }
            let mut text = Vec::new();
            text::write_scalar(&scalar, &mut text)?;
            return Ok(String::from_utf8_lossy(&text).into_owned().into());
        }
        (Value::Bytes(_), _) => return Err(refused()),
        (Value::Boolean(flag), _) => cast_integer(flag.into(), to),
        (Value::Int8(n), _) => cast_integer(n.into(), to),
        (Value::Int16(n), _) => cast_integer(n.into(), to),
        (Value::Int32(n) | Value::Date(n) | Value::Time(n), _) => cast_integer(n.into(), to),
        (Value::Int64(n) | Value::Timestamp(n), _) => cast_integer(n, to),
        (Value::Float32(n), _) => cast_float(n.into(), to),
        (Value::Float64(n), _) => cast_float(n, to),
        (Value::Decimal(n), _) => cast_decimal(&n, to),
    };
    if !is_preserved {
        let name = to.name();
        alterations.allow(format_args!("{name} cannot hold the value. Choose a type that can, such as string"))?;
    }
    Ok(cast)
}

/// Returns Java's result, and whether it preserves the value. `cast_float` and `cast_decimal` return the same.
fn cast_integer(n: i64, to: &Type) -> (Value, bool) {
    match to {
        Type::Int8 => ((n as i8).into(), i8::try_from(n).is_ok()),
        Type::Int16 => ((n as i16).into(), i16::try_from(n).is_ok()),
        Type::Int32 => ((n as i32).into(), i32::try_from(n).is_ok()),
        Type::Float32 => ((n as f32).into(), n as f32 as i128 == i128::from(n)),
        Type::Float64 => ((n as f64).into(), n as f64 as i128 == i128::from(n)),
        Type::Boolean => ((n != 0).into(), matches!(n, 0 | 1)),
        _ => (n.into(), true),
    }
}

fn cast_float(n: f64, to: &Type) -> (Value, bool) {
    let whole = match to {
        Type::Float64 => return (n.into(), true),
        Type::Float32 => {
            let narrow = n as f32;
            return (narrow.into(), narrow.is_finite() == n.is_finite() && (narrow == 0.0) == (n == 0.0));
        }
        Type::Boolean => return ((n as i64 != 0).into(), n == 0.0 || n == 1.0),
        Type::Int64 => n as i64,
        // Java casts to a narrower type by way of an `int`, which saturates.
        _ => (n as i32).into(),
    };
    let (cast, is_preserved) = cast_integer(whole, to);
    (cast, is_preserved && !n.is_nan() && n as i128 == i128::from(whole))
}

fn cast_decimal(n: &Decimal, to: &Type) -> (Value, bool) {
    let nearest: f64 = n.to_string().parse().unwrap_or_default();
    match to {
        Type::Float32 => ((nearest as f32).into(), preserves_decimal(n, (nearest as f32).into())),
        Type::Float64 => (nearest.into(), preserves_decimal(n, nearest)),
        _ => {
            let (low, is_exact) = n.wrapping_integer();
            let (cast, is_preserved) = cast_integer(low, to);
            // Wrapping moves a number by 2^64 or more, and dropping its fraction by less than 1.
            let has_wrapped = (nearest - low as f64).abs() > 2f64.powi(62);
            (cast, is_preserved && !has_wrapped && (is_exact || !matches!(to, Type::Boolean)))
        }
    }
}

/// A fraction may be rounded, but a whole number may not, and no number may become 0 or infinite.
fn preserves_decimal(n: &Decimal, float: f64) -> bool {
    if !float.is_finite() {
        return false;
    }
    // A negative scale comes from the notation of floats, such as 1e30.
    match n.rescale(0).filter(|_| n.scale >= 0) {
        Some(whole) => format!("{float:.0}").parse::<Decimal>().is_ok_and(|back| back == whole),
        None => float != 0.0 || n.unscaled.iter().all(|byte| *byte == 0),
    }
}

fn preserves_text(text: &str, float: f64) -> bool {
    // Every whole number below 2^24 is a float of either width.
    if float != 0.0 && float.abs() < 2f64.powi(24) {
        return true;
    }
    let digits = text.trim().trim_end_matches(['f', 'F', 'd', 'D']);
    match digits.parse::<Decimal>() {
        Ok(n) => preserves_decimal(&n, float),
        Err(_) => digits.ends_with("NaN") || digits.ends_with("Infinity"),
    }
}

fn parse(text: &str, to: &Type) -> Option<Value> {
    Some(match to {
        Type::Int8 => Value::Int8(text.parse().ok()?),
        Type::Int16 => Value::Int16(text.parse().ok()?),
        Type::Int32 => Value::Int32(text.parse().ok()?),
        Type::Int64 => Value::Int64(text.parse().ok()?),
        Type::Float32 => Value::Float32(float_literal(text)?.parse().ok()?),
        Type::Float64 => Value::Float64(float_literal(text)?.parse().ok()?),
        Type::Boolean => text.eq_ignore_ascii_case("true").into(),
        _ => text.into(),
    })
}

/// Java accepts white space around a float and a suffix such as `f`, but not Rust's words `inf` and `nan`.
fn float_literal(text: &str) -> Option<&str> {
    let text = text.trim();
    if matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        return Some(text);
    }
    let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    number.bytes().any(|byte| byte.is_ascii_digit()).then_some(number)
}
