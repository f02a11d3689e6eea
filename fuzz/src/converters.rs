//! The converters, as a task uses them.

use ferrule_data::Mapped;
use ferrule_data::converters::{CLASSES, Configured, Converters, Direction, Part};
use ferrule_model::batch::Slot;
use ferrule_model::{Batch, Datum};
use serde::de::IgnoredAny;
use serde_json::json;

fn configure(class: &str, part: Part, settings: &[(&str, &str)]) -> Configured {
    let class = CLASSES.iter().find(|known| known.name.ends_with(class)).unwrap();
    class
        .configure(part, settings.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(), false)
        .unwrap()
}

/// `class` converts the values.
pub fn converters(class: &str, settings: &[(&str, &str)]) -> Converters {
    Converters {
        key: configure("StringConverter", Part::Key, &[]),
        value: configure(class, Part::Value, settings),
        header: configure("SimpleHeaderConverter", Part::Header, &[]),
    }
}

pub fn flag(choice: u8, bit: u8) -> &'static str {
    if choice >> bit & 1 == 1 { "true" } else { "false" }
}

pub fn json(choice: u8) -> Converters {
    let decimals = if choice & 4 == 0 { "BASE64" } else { "NUMERIC" };
    let settings = [
        ("schemas.enable", flag(choice, 0)),
        ("replace.null.with.default", flag(choice, 1)),
        ("decimal.format", decimals),
    ];
    converters("JsonConverter", &settings)
}

/// As they come from a topic.
pub fn messages(values: &[&[u8]]) -> Batch {
    let mut batch = Batch::default();
    for value in values {
        let value = batch.add_datum(Datum::bytes(value));
        batch.push("t", Slot::default(), value);
    }
    batch
}

/// Schema Registry has `schemas` under the ids from 1, and the last is the latest. No record may go missing.
pub fn convert(converters: &mut Converters, direction: Direction, batch: &Batch, schemas: &[&[u8]]) -> Mapped {
    let registered = |id: usize| {
        let text = schemas.get(id.wrapping_sub(1)).ok_or("not found")?;
        Ok(json!({ "id": id, "schema": String::from_utf8_lossy(text) }))
    };
    loop {
        let (mapped, questions) = (converters.convert(direction, batch), converters.value.questions());
        if questions.is_empty() {
            let mut inputs = mapped.inputs.clone();
            inputs.extend(mapped.failures.iter().map(|failure| failure.input));
            inputs.sort_unstable();
            assert!(inputs.into_iter().eq(0..batch.len() as u32) && mapped.inputs.len() == mapped.batch.len());
            return mapped;
        }
        for question in questions {
            let answer = match question.path.strip_prefix("/schemas/ids/") {
                Some(id) => registered(id.parse().unwrap_or(0)),
                None if question.body.is_some() => Ok(json!({ "id": 1, "version": 1 })),
                None => registered(schemas.len()),
            };
            converters.value.answer(question, answer);
        }
    }
}

/// What is written must be JSON.
pub fn write_json(choice: u8, batch: &Batch) -> Mapped {
    let written = convert(&mut json(choice), Direction::ToTopic, batch, &[]);
    for value in written.batch.iter().map(|record| record.value()).filter(|value| !value.is_null()) {
        let text = str::from_utf8(value.bytes).unwrap();
        serde_json::from_str::<IgnoredAny>(text).unwrap_or_else(|error| panic!("{error} in {text}"));
    }
    written
}
