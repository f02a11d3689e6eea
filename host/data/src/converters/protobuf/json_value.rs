//! Google's `Struct`, `Value` and `ListValue`, which hold JSON of any form and are carried as its text.

use ferrule_model::DataError;
use protox::prost::Message;
use protox::prost_reflect::prost_types::value::Kind;
use protox::prost_reflect::prost_types::{ListValue, Struct, Value};
use serde_json::Value as Json;

/// Up to here, a double holds every integer.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_992.0;

#[derive(Clone, Copy)]
pub enum JsonMessage {
    Struct,
    Value,
    List,
}

impl JsonMessage {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "google.protobuf.Struct" => Some(Self::Struct),
            "google.protobuf.Value" => Some(Self::Value),
            "google.protobuf.ListValue" => Some(Self::List),
            _ => None,
        }
    }

    pub fn decode(self, message: &[u8]) -> Result<String, DataError> {
        let kind = match self {
            Self::Struct => Struct::decode(message).map(|object| Some(Kind::StructValue(object))),
            Self::List => ListValue::decode(message).map(|list| Some(Kind::ListValue(list))),
            Self::Value => Value::decode(message).map(|value| value.kind),
        };
        let kind = kind.map_err(|_| DataError::new("the message that should hold JSON is malformed"))?;
        Ok(to_json(Value { kind })?.to_string())
    }

    pub fn encode(self, text: &str) -> Result<Vec<u8>, DataError> {
        let wrong = || DataError::new("the text is not JSON of the kind that its message holds");
        let value = from_json(serde_json::from_str(text).map_err(|_| wrong())?)?;
        match (self, &value.kind) {
            (Self::Struct, Some(Kind::StructValue(object))) => Ok(object.encode_to_vec()),
            (Self::List, Some(Kind::ListValue(list))) => Ok(list.encode_to_vec()),
            (Self::Value, _) => Ok(value.encode_to_vec()),
            _ => Err(wrong()),
        }
    }
}

fn to_json(value: Value) -> Result<Json, DataError> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Json::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) if !number.is_finite() => {
            return Err(DataError::new("JSON has no such number"));
        }
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(to_json).collect::<Result<_, _>>()?,
        Some(Kind::StructValue(object)) => object
            .fields
            .into_iter()
            .map(|(name, value)| Ok((name, to_json(value)?)))
            .collect::<Result<_, DataError>>()?,
    })
}

fn from_json(json: Json) -> Result<Value, DataError> {
    let kind = match json {
        Json::Null => Kind::NullValue(0),
        Json::Bool(flag) => Kind::BoolValue(flag),
        Json::Number(number) => {
            let double = number.as_f64().filter(|double| number.is_f64() || double.abs() < MAX_EXACT_INTEGER);
            Kind::NumberValue(double.ok_or_else(|| DataError::new("an integer in the JSON is too large for a double"))?)
        }
        Json::String(text) => Kind::StringValue(text),
        Json::Array(items) => {
            Kind::ListValue(ListValue { values: items.into_iter().map(from_json).collect::<Result<_, _>>()? })
        }
        Json::Object(members) => {
            let fields = members.into_iter().map(|(name, value)| Ok((name, from_json(value)?)));
            Kind::StructValue(Struct { fields: fields.collect::<Result<_, DataError>>()? })
        }
    };
    Ok(Value { kind: Some(kind) })
}
