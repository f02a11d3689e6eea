//! What a format or a filter costs, beside the same build of Ferrule without it.

use ferrule_testkit::{Apicurio, Engine, Kafka, Worker};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{fill, server, source, stop_after_one_row, topic, with};
use crate::report::Report;
use crate::rounds::{Round, end_offset, measure, reader};

const ROWS: u64 = 300_000;
const ROUNDS: usize = 3;
const LEAST_SHARE_OF_JSON: f64 = 0.9;
const GENERATED: u64 = 5_000_000;
const MOST_FILTER_MICROS: f64 = 0.2;

/// The variants take turns, and the first turn only warms up. Returns the rounds of each variant.
fn take_turns<const N: usize>(variants: [Value; N], mut run: impl FnMut(&str, &Value) -> Round) -> [Vec<Round>; N] {
    let mut rounds = [const { Vec::new() }; N];
    for turn in 0..=ROUNDS {
        for (number, variant) in variants.iter().enumerate() {
            let round = run(&format!("v{number}t{turn}"), variant);
            eprintln!("  variant {number}: {:.0} records/s, {:.2} µs", round.rate, round.cpu_micros);
            rounds[number].extend((turn > 0).then_some(round));
        }
    }
    rounds
}

fn new_worker(kafka: &Kafka) -> Worker {
    Contender::Ferrule.worker(Some(kafka)).started()
}

/// This is `postgres-stream` with other converters.
pub fn formats(kafka: &Kafka, report: &mut Report) {
    let server = server(Engine::Postgres);
    let url = Apicurio::shared().url(Apicurio::CONFLUENT_PATH);
    let converters = |class: &str| json!({ "key.converter": class, "value.converter": class, "key.converter.schema.registry.url": url, "value.converter.schema.registry.url": url });
    let mut worker = new_worker(kafka);
    let variants =
        [json!({}), converters("AvroConverter"), converters("ProtobufConverter"), converters("JsonSchemaConverter")];
    let rounds = take_turns(variants, |name, variant| {
        let name = &format!("formats-{name}");
        let topic = topic(&server, name);
        kafka.create_topic(&topic, 1);
        let reader = reader(kafka);
        let sent = || end_offset(&reader, &topic);
        let config = with(source(Contender::Ferrule, kafka, &server, name), variant.clone());
        stop_after_one_row(&worker, &server, name, config, &sent);
        fill(&server, ROWS);
        let round = measure(&mut worker, name, Value::Null, ROWS, ROWS, |_| sent() - 1);
        kafka.delete_topic(&topic);
        round
    });
    let [json, avro, protobuf, json_schema] =
        rounds.map(|rounds| rounds.iter().map(|round| round.rate).fold(0.0, f64::max));
    let share = |name: &str, rate: f64| format!("{name} has {:.0}% of JSON's {json:.0} records/s", 100.0 * rate / json);
    for (name, rate) in [("Avro", avro), ("Protobuf", protobuf)] {
        report.require(rate >= LEAST_SHARE_OF_JSON * json, share(name, rate));
    }
    report.note(share("JSON Schema", json_schema));
}

/// The filter keeps every record, so both variants send the same.
pub fn filter(kafka: &Kafka, report: &mut Report) {
    let filter = json!({ "transforms": "f", "transforms.f.type": "ExpressionFilter", "transforms.f.expression": "value.id >= 0" });
    let mut worker = new_worker(kafka);
    let reader = reader(kafka);
    let rounds = take_turns([json!({}), filter], |name, variant| {
        let topic = &format!("filter-{name}");
        kafka.create_topic(topic, 1);
        let config = json!({ "connector.class": "Datagen", "topic": topic, "count": GENERATED, "rate": 0, "value.converter": "JsonConverter", "value.converter.schemas.enable": false });
        let round = measure(&mut worker, topic, with(config, variant.clone()), GENERATED, GENERATED, |_| {
            end_offset(&reader, topic)
        });
        kafka.delete_topic(topic);
        round
    });
    let [plain, filtered] = rounds.map(|rounds| rounds.iter().map(|round| round.cpu_micros).fold(f64::MAX, f64::min));
    let cost = filtered - plain;
    report.require(
        cost < MOST_FILTER_MICROS,
        format!("a filter with one comparison adds {cost:.3} µs to {plain:.2} µs a record"),
    );
}
