//! Compares Ferrule's answers with those recorded from a real Kafka Connect.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::support::databases::parsed;
use crate::support::*;

/// Answers, each under a label that says what was asked.
pub type Answers = BTreeMap<String, Value>;

pub fn real_connect(settings: &[(&str, &str)]) -> Worker {
    Worker::new(Program::Connect { java: newest_java(), flags: QUICK_JVM }, settings)
}

/// Returns a Debezium worker on the shared broker, not yet started. It also has the file connectors.
pub fn debezium() -> Worker {
    let plugins = format!("{},{}", tool("debezium").display(), tool("connect-plugins").display());
    real_connect(&[
        ("bootstrap.servers", &Kafka::shared().address),
        ("plugin.path", &plugins),
        ("offset.flush.interval.ms", "500"),
    ])
}

pub fn real_debezium() -> Worker {
    debezium().started()
}

/// Gives Connect the Java versions of the probes `EchoSource` and `EchoSink`.
pub fn install_java_twins(connect: &mut Worker) {
    let classes = connect.path("plugins/echo");
    let services = "plugins/echo/META-INF/services";
    std::fs::create_dir_all(connect.path(services)).unwrap();
    let mut javac = Command::new(newest_java().with_file_name("javac"));
    javac.arg("-cp").arg(tool("kafka").join("*")).arg("-d").arg(classes).args(["-proc:none", "tests/java/Echo.java"]);
    assert!(javac.status().expect("recording needs a JDK").success());
    connect.append(&format!("{services}/org.apache.kafka.connect.source.SourceConnector"), "Echo$EchoSource");
    connect.append(&format!("{services}/org.apache.kafka.connect.sink.SinkConnector"), "Echo$EchoSink");
    connect.set("plugin.path", connect.path("plugins").to_str().unwrap());
}

/// Returns Connect's recorded answers. A full run asks Connect again, and rewrites the file.
pub fn recorded(name: &str, ask_connect: impl FnOnce() -> Answers) -> Answers {
    let path = format!("tests/recorded/{name}.json");
    if is_full_run() {
        let lines: Vec<_> = ask_connect().iter().map(|(label, answer)| format!("{}: {answer}", json!(label))).collect();
        fs::write(&path, format!("{{\n{}\n}}\n", lines.join(",\n"))).unwrap();
    }
    serde_json::from_slice(&fs::read(&path).expect("'make test-full' records Connect's answers")).unwrap()
}

/// A difference is allowed only under an id that `docs/compatibility.md` explains.
pub fn assert_documented(id: &str) {
    let listed = fs::read_to_string("docs/compatibility.md").unwrap().contains(&format!("| `{id}` |"));
    assert!(listed, "docs/compatibility.md does not list `{id}`");
}

/// `differences` gives, by label, the id under which the answers must differ.
pub fn assert_agree(connect: &Answers, ferrule: &Answers, differences: &BTreeMap<String, String>) {
    let unmatched: Vec<_> = [(connect, ferrule), (ferrule, connect)]
        .map(|(one, other)| one.keys().filter(|label| !other.contains_key(*label)).collect::<Vec<_>>())
        .into();
    assert!(
        unmatched.concat().is_empty(),
        "only Connect and only Ferrule answered {unmatched:?}. If the questions have changed, run 'make test-full'"
    );
    let mut wrong = Vec::new();
    for ((label, theirs), ours) in connect.iter().zip(ferrule.values()) {
        match differences.get(label) {
            Some(id) if theirs == ours => wrong.push(format!("{label}\n  no longer differs as `{id}`")),
            Some(id) => assert_documented(id),
            None => find_differences(label, theirs, ours, &mut wrong),
        }
    }
    assert!(wrong.is_empty(), "{} differences:\n{}", wrong.len(), wrong.join("\n"));
}

fn find_differences(place: &str, theirs: &Value, ours: &Value, found: &mut Vec<String>) {
    match (theirs, ours) {
        _ if theirs == ours => {}
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() && a.keys().all(|key| b.contains_key(key)) => {
            a.iter().for_each(|(key, value)| find_differences(&format!("{place} /{key}"), value, &b[key], found));
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter()
                .zip(b)
                .enumerate()
                .for_each(|(at, (a, b))| find_differences(&format!("{place} /{at}"), a, b, found));
        }
        _ => {
            found.push(format!("{place}\n  Connect: {:.700}\n  Ferrule: {:.700}", theirs.to_string(), ours.to_string()))
        }
    }
}

/// Masks times, thread ids, WAL positions and run ids, which always differ. Only their presence is compared.
fn mask(value: &mut Value) {
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| match name.as_str() {
            "ts_ms" | "ts_us" | "ts_ns" | "thread" | "lsn" | "txId" | "timestamp" => {
                *member = member.is_number().into()
            }
            // A CloudEvent has the same facts as text.
            "id" | "time" if member.as_str().is_some_and(|text| text.starts_with("name:") || text.ends_with('Z')) => {
                *member = member.to_string().replace(|character: char| character.is_ascii_digit(), "").into()
            }
            _ if ["tsms", "tsus", "tsns", "lsn", "txId", "sequence"]
                .iter()
                .any(|end| *name == format!("iodebezium{end}")) =>
            {
                *member = member.to_string().replace(|character: char| character.is_ascii_digit(), "").into()
            }
            "sequence" | "id"
                if let Some(text) = member.as_str().filter(|text| {
                    text.starts_with('[') || text.split(':').all(|part| part.parse::<u64>().is_ok())
                }) =>
            {
                *member = text.replace(|character: char| character.is_ascii_digit(), "").into()
            }
            _ => mask(member),
        }),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::String(text) if is_random_uuid(text) => *text = "UUID".into(),
        _ => {}
    }
}

fn is_random_uuid(text: &str) -> bool {
    const IN_THE_TABLES: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let has_shape = text.len() == 36 && text.matches('-').count() == 4;
    has_shape && b"47".contains(&text.as_bytes()[14]) && text != IN_THE_TABLES
}

/// Returns the records of each topic that starts with `tag`. `neutral` must remove the tag from any text.
pub fn events_by_topic(reader: &Rest, tag: &str, neutral: impl Fn(&str) -> String) -> Answers {
    let mut answers = Answers::new();
    let topics = reader.get("/ferrule/v1/topics");
    let names = topics.as_array().unwrap().iter().filter_map(|topic| topic["name"].as_str());
    for topic in names.filter(|topic| topic.starts_with(tag)) {
        let mut schemas = [NONE, NONE];
        for (number, record) in reader.records(topic).iter().enumerate() {
            let [mut key, mut value, headers] =
                [parsed(&record["key"]), parsed(&record["value"]), record["headers"].clone()]
                    .map(|part| parsed(&neutral(&part.to_string()).into()));
            let label = format!("{} {number:02}", neutral(topic));
            // A schema is recorded only when it changes.
            for ((part, name), last) in [(&mut key, "key"), (&mut value, "value")].into_iter().zip(&mut schemas) {
                if let Some(schema) =
                    part.as_object_mut().and_then(|part| part.remove("schema")).filter(|schema| schema != last)
                {
                    answers.insert(format!("{label} {name} schema"), schema.clone());
                    *last = schema;
                }
            }
            let mut answer = json!([key, value, headers]);
            mask(&mut answer);
            // A timestamp from before the test comes from the data, so it is compared too.
            answer
                .as_array_mut()
                .unwrap()
                .extend(record["timestamp"].as_i64().filter(|time| *time < 1_500_000_000_000).map(Value::from));
            answers.insert(label, answer);
        }
    }
    answers
}
