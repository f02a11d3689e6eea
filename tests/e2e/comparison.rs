//! Compares Ferrule's answers with those recorded from a real Kafka Connect.

use std::collections::BTreeMap;
use std::fs;

use crate::support::*;

/// Answers by a label that says what was asked.
pub type Answers = BTreeMap<String, Value>;

pub fn real_connect(settings: &[(&str, &str)]) -> Worker {
    Worker::new(Program::Connect { java: newest_java(), flags: QUICK_JVM }, settings)
}

/// On the shared broker, and running.
pub fn real_debezium() -> Worker {
    let plugins = tool("debezium");
    real_connect(&[
        ("bootstrap.servers", &Kafka::shared().address),
        ("plugin.path", plugins.to_str().unwrap()),
        ("offset.flush.interval.ms", "500"),
    ])
    .started()
}

/// What Connect answered. A full run asks it again, and rewrites the file.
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
