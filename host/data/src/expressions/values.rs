//! Connect's values as CEL's, and back.

use std::collections::HashMap;

use cel::objects::Key;
use ferrule_model::msgpack::{Item, Reader};
use ferrule_model::{DataError, Datum, Decimal, Schema, Value};

/// A double holds any decimal of this many digits.
const MAX_EXACT_DIGITS: usize = 15;

/// A struct becomes a map. A date or a time is the number that Connect holds.
pub fn to_cel(datum: Datum<'_>) -> Result<cel::Value, DataError> {
    Reader::whole(datum, |reader| read(reader, datum.schema(), 0))
}

fn read<'a>(reader: &mut Reader<'a>, schema: Option<&'a Schema>, depth: usize) -> Result<cel::Value, DataError> {
    let item = reader.next(schema, depth)?;
    let mut child = |schema| read(reader, schema, depth + 1);
    Ok(match item {
        Item::Boolean(flag) => flag.into(),
        Item::Float32(number) => widened(number).into(),
        Item::Float64(number) => number.into(),
        Item::String(text) => text.into(),
        Item::Bytes(bytes) => bytes.to_vec().into(),
        Item::Decimal { unscaled, scale } => decimal(&Decimal { unscaled: unscaled.into(), scale })?,
        Item::Array { len, items } => (0..len).map(|_| child(items)).collect::<Result<Vec<_>, _>>()?.into(),
        Item::Map { len, keys, values } => {
            let mut entries = HashMap::new();
            for _ in 0..len {
                let key: Result<Key, _> = child(keys)?.try_into();
                let key = key.map_err(|_| {
                    DataError::new("an expression takes only maps whose keys are text, integers or booleans")
                })?;
                entries.insert(key, child(values)?);
            }
            entries.into()
        }
        Item::Struct(fields) => {
            let entries = fields.iter().map(|field| Ok((field.name(), child(Some(field.schema()))?)));
            entries.collect::<Result<HashMap<_, _>, DataError>>()?.into()
        }
        _ => item.integer().into(),
    })
}

/// A float's 0.1 must equal the literal 0.1, so it is widened through its text.
fn widened(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

/// CEL has no decimals, so one becomes an integer or a double, if that holds it exactly.
fn decimal(decimal: &Decimal) -> Result<cel::Value, DataError> {
    let (integer, is_integer) = decimal.wrapping_integer();
    let text = decimal.to_string();
    let digits = text.split('E').next().unwrap_or_default().replace(['-', '.'], "");
    match text.parse::<f64>() {
        _ if is_integer && decimal.scale <= 0 => Ok(integer.into()),
        Ok(number) if digits.trim_matches('0').len() <= MAX_EXACT_DIGITS && number.is_finite() => Ok(number.into()),
        _ if is_integer => Ok(integer.into()),
        _ => Err(DataError::new(format!(
            "a decimal has over {MAX_EXACT_DIGITS} digits, which an expression would round. Cast it to a string first"
        ))),
    }
}

pub fn from_cel(value: &cel::Value) -> Result<Value, DataError> {
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => Value::Boolean(*flag),
        cel::Value::Int(number) => Value::Int64(*number),
        cel::Value::UInt(number) if let Ok(number) = i64::try_from(*number) => Value::Int64(number),
        cel::Value::Float(number) => Value::Float64(*number),
        cel::Value::String(text) => Value::String(text.to_string()),
        cel::Value::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
        other => {
            return Err(DataError::new(format!(
                "the expression gives a {}, and must give one plain value",
                other.type_of()
            )));
        }
    })
}
