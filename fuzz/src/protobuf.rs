//! Fuzzes the Protobuf converter. The parts of the input are a message from its indexes on, the file that it was
//! written under, and any later files.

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
        ("wrapper.for.nullables", flag(choice, 2)),
        ("int.for.enums", flag(choice, 3)),
        ("timestamp.nanoseconds", flag(choice, 4)),
    ];
    let protobuf = &mut converters("ProtobufConverter", &settings);
    let read = convert(protobuf, Direction::FromTopic, &messages(&[&message]), schemas);
    write_json(1, &read.batch);
    convert(protobuf, Direction::ToTopic, &read.batch, schemas);
}
