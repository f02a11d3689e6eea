//! Fuzzes the Avro converter. The parts of the input are a message without its magic byte and id, the schema that it
//! was written under, and any later schemas.

use ferrule_data::converters::Direction;

use crate::converters::{convert, converters, flag, messages, write_json};

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let message = [&[0, 0, 0, 0, 1], parts[0]].concat();
    let schemas = &parts[1..];
    let settings = [
        ("schema.registry.url", "http://registry"),
        ("use.latest.version", flag(choice, 0)),
        ("auto.register.schemas", flag(choice, 1)),
        ("enhanced.avro.schema.support", flag(choice, 2)),
        ("flatten.singleton.unions", flag(choice, 3)),
    ];
    let avro = &mut converters("AvroConverter", &settings);
    let read = convert(avro, Direction::FromTopic, &messages(&[&message]), schemas);
    write_json(1, &read.batch);
    convert(avro, Direction::ToTopic, &read.batch, schemas);
}
