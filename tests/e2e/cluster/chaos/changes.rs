//! Generates the writes to the databases, and checks that they have all arrived.

use std::collections::BTreeSet;

use crate::support::*;

/// Returns one transaction's changes, each as an operation, a key and a value. No two changes are equal.
pub fn changes(round: u64) -> impl Iterator<Item = (char, u64, u64)> {
    let update = (round > 5).then(|| ('u', round - 5, round));
    let delete = (round > 20 && round.is_multiple_of(3)).then(|| ('d', round - 20, 0));
    [('c', round, 0)].into_iter().chain(update).chain(delete)
}

pub fn transaction(round: u64) -> String {
    let statement = |change| match change {
        ('c', id, _) => format!("INSERT INTO t VALUES ({id}, 0);"),
        ('u', id, n) => format!("UPDATE t SET n = {n} WHERE id = {id};"),
        (_, id, _) => format!("DELETE FROM t WHERE id = {id};"),
    };
    format!("BEGIN; {} COMMIT;\n", changes(round).map(statement).collect::<String>())
}

pub fn captured(kafka: &Kafka, topic: &str) -> Vec<(char, u64, u64)> {
    let change = |(key, value): (String, Option<String>)| {
        let [key, event] = [key, value?].map(|text| serde_json::from_str::<Value>(&text).unwrap()["payload"].take());
        Some((event["op"].as_str()?.chars().next()?, key["id"].as_u64()?, event["after"]["n"].as_u64().unwrap_or(0)))
    };
    kafka.committed(topic).into_iter().filter_map(change).collect()
}

pub fn check<T: Ord + std::fmt::Debug>(what: &str, seen: &[T], expected: &[T], exactly_once: bool) {
    let distinct = BTreeSet::from_iter(seen);
    let wanted = BTreeSet::from_iter(expected);
    let missing = wanted.difference(&distinct).collect::<Vec<_>>();
    let repeated = seen.len() - distinct.len();
    println!(
        "{what}, exactly-once {exactly_once}: {} records, {} missing, {repeated} repeated",
        expected.len(),
        missing.len()
    );
    assert!(missing.is_empty(), "{what}: records are lost, first {:?}", missing[0]);
    assert!(!exactly_once || seen == expected, "{what}: records are repeated, made up or out of order");
}
