//! Fuzzes the JSON Schema converter. The parts of the input are a message without its magic byte and id, and its schema.

use ferrule_fuzz_json_schema::JsonSchemaConverter;
use ferrule_sdk::schema_registry;
use ferrule_sdk::testing::ConverterTask;

use crate::converters::flag;

fn read_and_write(choice: u8, json: &[u8], schema: &[u8]) {
    let settings = [("errors.strict", flag(choice, 0)), ("json.fail.invalid.schema", flag(choice, 1))];
    let mut task = ConverterTask::<JsonSchemaConverter>::start(&settings).unwrap();
    let id = schema_registry::writer_schema("t", None, "JSON", &String::from_utf8_lossy(schema)).unwrap().id as i32;
    if let Ok((value, schema)) = task.read(&[&[0][..], &id.to_be_bytes(), json].concat()) {
        let _ = task.write(&value, schema.as_ref());
    }
}

pub fn run(input: &[u8]) {
    let (choice, parts) = crate::split(input);
    let [json, schema, ..] = parts[..] else { return };
    // The SDK's stand-in for a registry keeps its schemas for as long as their thread lives.
    std::thread::scope(|scope| drop(scope.spawn(|| read_and_write(choice, json, schema))));
}
