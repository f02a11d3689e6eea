use super::*;

const LATEST: &str = "auto.register.schemas=false;use.latest.version=true";

fn avro(options: &str) -> Converters {
    converters("Avro", &format!("schema.registry.url=http://127.0.0.1:1;{options}"), true)
}

/// The registry answers every request with a record of these fields, under the id 1.
fn convert(avro: &mut Converters, direction: Direction, batch: &Batch, fields: &Json) -> Result<Batch, String> {
    let schema = json!({ "type": "record", "name": "Row", "fields": fields }).to_string();
    let mut mapped = StageOutput::default();
    while let Some((part, request)) = avro.convert_until_request(direction, batch, &mut mapped) {
        avro.respond(part, request, Ok(json!({ "id": 1, "version": 1, "schema": schema })));
    }
    outcome(mapped)
}

/// The bytes after the schema's id.
fn write(avro: &mut Converters, message: &str, fields: &Json) -> Result<Vec<u8>, String> {
    let written = convert(avro, Direction::ToTopic, &read_json(message, "", true)?, fields)?;
    Ok(written.record(0).value().bytes[5..].into())
}

fn two_fields(first: &str, second: &str) -> String {
    let fields = [first, second].map(|name| json!({ "field": name, "type": "int32" }));
    json!({ "schema": { "type": "struct", "fields": fields }, "payload": { first: 1, second: 2 } }).to_string()
}

#[test]
fn a_null_stays_null_unless_its_default_is_asked_for() {
    let message = row(r#""type":"int32","optional":true,"default":7"#, "null");
    assert_eq!(write(&mut avro(""), &message, &json!([])).unwrap(), [2]);
    for asked in ["ignore.default.for.nullables=false", "replace.null.with.default=true"] {
        assert_eq!(write(&mut avro(asked), &message, &json!([])).unwrap(), [0, 14]);
    }
}

#[test]
fn a_field_that_the_registered_schema_lacks_is_a_bad_record_until_it_is_registered() {
    let field = |name| json!({ "name": name, "type": "int" });
    let batch = read_json(&two_fields("a", "b"), "", true).unwrap();
    let mut avro = avro(LATEST);
    let mut write = |fields: Json| convert(&mut avro, Direction::ToTopic, &batch, &fields);
    assert_refused(write(json!([field("a")])), "field 'b': the registered Avro schema has no place");
    assert_eq!(write(json!([field("a"), field("b")])).unwrap().record(0).value().bytes[5..], [2, 4]);
}

#[test]
fn an_integer_is_not_rounded_and_two_names_do_not_become_one() {
    let double = json!([{ "name": "f", "type": "double" }]);
    assert_refused(write(&mut avro(LATEST), &row(r#""type":"int64""#, "9007199254740993"), &double), "would round");
    assert!(write(&mut avro(LATEST), &row(r#""type":"int64""#, "9007199254740992"), &double).is_ok());
    let alike = two_fields("a-b", "a_b");
    assert_refused(write(&mut avro("scrub.invalid.names=true"), &alike, &json!([])), "'a-b' and 'a_b'");
}

#[test]
fn bytes_that_their_schema_does_not_explain_are_a_bad_record() {
    let cases = [
        (json!("string"), &[2, 0xff][..], "field 'f': a string is not UTF-8"),
        (json!({ "type": "int", "connect.type": "int8" }), &[0xd8, 4], "field 'f': the number is out of range"),
        (json!("boolean"), &[2], "neither 0 nor 1"),
        (json!("int"), &[2, 2], "bytes follow"),
    ];
    for (ty, body, words) in cases {
        let batch = three_records([&[0, 0, 0, 0, 1], body].concat());
        assert_refused(
            convert(&mut avro(""), Direction::FromTopic, &batch, &json!([{ "name": "f", "type": ty }])),
            words,
        );
    }
}

#[test]
fn a_batch_goes_on_from_the_record_that_needed_the_registry() {
    let mut batch = Batch::default();
    for message in [&[0, 0, 0, 0, 1, 2][..], b"not Avro", &[0, 0, 0, 0, 2, 4], &[0, 0, 0, 0, 1, 6]] {
        let key = batch.add_datum(Datum::bytes(b"1 altered"));
        let value = batch.add_datum(Datum::bytes(message));
        batch.push("t", key, value);
    }
    let mut avro = converters("Avro", "schema.registry.url=http://127.0.0.1:1", false);
    let mut mapped = StageOutput::default();
    let mut done_at_each_request = Vec::new();
    while let Some((part, request)) = avro.convert_until_request(Direction::FromTopic, &batch, &mut mapped) {
        done_at_each_request.push((mapped.inputs.len(), mapped.failures.len(), mapped.altered));
        avro.respond(part, request, Ok(json!({ "version": 1, "schema": r#""long""# })));
    }
    // The first schema is fetched and then its version. The second has the same text, so its version is known.
    assert_eq!(done_at_each_request, [(0, 0, 0), (0, 0, 0), (1, 1, 2)]);
    assert_eq!((&mapped.inputs[..], mapped.failures[0].input, mapped.altered), (&[0, 2, 3][..], 1, 4));
    let values = Vec::from_iter(mapped.batch.iter().map(|record| record.value().to_value().unwrap()));
    assert_eq!(values, [1i64.into(), 2i64.into(), 3i64.into()]);
}

#[test]
fn with_no_registry_a_record_that_needs_it_fails() {
    let converted = avro("").convert(Direction::FromTopic, &three_records([0, 0, 0, 0, 1, 2]));
    assert_refused(outcome(converted), "not available");
}
