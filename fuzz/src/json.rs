//! Fuzzes the JSON converter. Each part of the input is a message.

use ferrule_data::StageOutput;
use ferrule_data::converters::Direction;
use ferrule_model::{MAX_DEPTH, Value};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::converters::{convert, json, messages, write_json};

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let read = |parts: &[&[u8]]| convert(&mut json(choice), Direction::FromTopic, &messages(parts), &[]);
    let together = read(&parts);
    let mut records = together.batch.iter();
    for (input, message) in (0..).zip(&parts) {
        let alone = read(&[message]);
        let in_batch = if together.inputs.contains(&input) { records.next() } else { None };
        let [one, other] = [alone.batch.iter().next(), in_batch]
            .map(|record| record.map(|record| (record.value().schema(), record.value().to_value().unwrap())));
        assert_eq!(one, other, "the messages before one have changed how it is read");
        if choice & 1 == 0 {
            compare_with_serde(message, &alone);
        }
    }

    // What was written reads back the same, unless a value was altered, such as to Infinity or null.
    let written = write_json(choice, &together.batch);
    let again = convert(&mut json(choice), Direction::FromTopic, &written.batch, &[]);
    if together.altered + again.altered == 0 {
        assert_eq!((&written.failures[..], &again.failures[..]), (&[][..], &[][..]));
        let values = |batch| Vec::from_iter(ferrule_model::Batch::iter(batch).map(|record| record.value().bytes));
        assert_eq!(values(&write_json(choice, &again.batch).batch), values(&written.batch));
    }
}

/// Like Connect, the converter also accepts a byte order mark, leading zeros, and text after the first value.
fn compare_with_serde(message: &[u8], read: &StageOutput) {
    let ours = read.batch.iter().next().map(|record| record.value().to_value().unwrap());
    match (serde_json::from_slice::<Json>(message), ours) {
        (Ok(theirs), Some(ours)) => assert!(read.altered > 0 || is_same(&ours, &theirs), "{ours:?} is not {theirs}"),
        (Ok(theirs), None) => assert!(depth(&theirs) > MAX_DEPTH, "{theirs} is refused: {:?}", read.failures),
        (Err(_), None) => {}
        (Err(_), Some(_)) => {
            let text = str::from_utf8(message).unwrap().trim_start_matches('\u{feff}');
            let first = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_str(&text.replace('0', "1")));
            assert!(first.is_ok() || text.trim_ascii().is_empty(), "{text:?} is taken for JSON");
        }
    }
}

fn depth(json: &Json) -> usize {
    let members = json.as_object().into_iter().flat_map(|members| members.values());
    members.chain(json.as_array().into_iter().flatten()).map(|inner| 1 + depth(inner)).max().unwrap_or(0)
}

fn is_same(ours: &Value, theirs: &Json) -> bool {
    match (ours, theirs) {
        (Value::Null, Json::Null) => true,
        (Value::Boolean(flag), _) => theirs == flag,
        // serde_json makes a float of -0.
        (Value::Int64(number), _) => theirs == number || (*number == 0 && theirs == 0.0),
        (Value::Float64(number), _) => theirs == number,
        (Value::String(text), _) => theirs == text,
        (Value::Array(ours), Json::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_same(ours, theirs))
        }
        (Value::Map(ours), Json::Object(theirs)) => {
            let has = |(key, value): &(Value, Value)| {
                let Value::String(key) = key else { return false };
                theirs.get(key).is_some_and(|theirs| is_same(value, theirs))
            };
            ours.len() == theirs.len() && ours.iter().all(has)
        }
        _ => false,
    }
}
