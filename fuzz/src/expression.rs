//! Fuzzes the transforms that filter by content. The parts of the input are a condition, and a value in JSON.

use ferrule_data::converters::Direction;
use ferrule_data::transforms::{StandardTransforms, TRANSFORMS};

use crate::converters::{convert, json, messages};

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let text = String::from_utf8_lossy(parts[0]);
    let (class, settings): (_, &[(&str, &str)]) = match choice % 4 {
        0 => ("ferrule.transforms.ExpressionFilter", &[("expression", &text)]),
        1 => ("io.debezium.transforms.Filter", &[("language", "jsr223.groovy"), ("condition", &text)]),
        2 => ("io.debezium.transforms.Filter", &[("language", "jsr223.graal.js"), ("condition", &text)]),
        _ => {
            ("io.confluent.connect.transforms.Filter$Value", &[("filter.type", "include"), ("filter.condition", &text)])
        }
    };
    let class = TRANSFORMS.iter().find(|known| known.name == class).unwrap();
    let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let Ok(filter) = class.configure(settings, None) else { return };
    let mut transforms = StandardTransforms::default();
    transforms.push(filter);
    let records = convert(&mut json(0), Direction::FromTopic, &messages(&parts[1..]), &[]);
    transforms.apply(&records.batch, true, |_| None);
}
