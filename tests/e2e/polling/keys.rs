//! Keys that two rows share for a moment. PostgreSQL allows that only under a deferrable key.

use std::collections::BTreeMap;

use super::{Kind, Site};
use crate::support::*;

/// Applies the events by key, and returns the resulting rows as `ID|N;ID|N`.
fn applied(events: &[Value]) -> String {
    let mut rows = BTreeMap::new();
    for event in events {
        match (event["after"]["id"].as_i64(), event["before"]["id"].as_i64()) {
            (Some(id), _) => rows.insert(id, &event["after"]["n"]),
            (None, Some(id)) => rows.remove(&id),
            (None, None) => None,
        };
    }
    Vec::from_iter(rows.iter().map(|(id, n)| format!("{id}|{n}"))).join(";")
}

#[test]
fn a_row_that_takes_a_key_before_another_leaves_it_stays() {
    for kind in [Kind::Db2, Kind::Triggers] {
        let site = Site::new(kind);
        site.add_table("u", "id int PRIMARY KEY DEFERRABLE, n int");
        site.run("INSERT INTO $u VALUES (1, 1), (2, 2), (3, 3)");
        let worker = site.streaming(json!({}));
        for (change, rows) in [("id + 1", "2|1;3|2;4|3"), ("6 - id", "2|3;3|2;4|1")] {
            site.run(&format!("UPDATE $u SET id = {change}"));
            wait_eq(|| applied(&site.events(&worker, "u", 0)), rows);
        }
    }
}
