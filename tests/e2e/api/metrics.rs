//! The worker's metrics, and the alert rules and dashboard that use them.

use std::fs;
use std::process::Command;

use crate::cluster::{member, new_group};
use crate::support::databases::*;
use crate::support::*;

const FOLDER: &str = "examples/monitoring";

fn metrics(worker: &Worker) -> String {
    worker.try_send("GET", "/metrics", &[], b"").unwrap().expect(200).as_str().unwrap().into()
}

fn promtool(arguments: &[&str]) {
    output_of(Command::new(tool("promtool/promtool")).args(arguments));
}

#[test]
fn promtool_accepts_the_rules_and_the_dashboards_queries() {
    promtool(&["check", "rules", &format!("{FOLDER}/alerts.yml")]);
    promtool(&["test", "rules", &format!("{FOLDER}/alerts_test.yml")]);

    let dashboard: Value =
        serde_json::from_str(&fs::read_to_string(format!("{FOLDER}/dashboard.json")).unwrap()).unwrap();
    let query = |panel: &Value| panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
    let rules = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| json!({ "record": format!("panel{}", panel["id"]), "expr": query(panel) }));
    let folder = scratch();
    let file = folder.path().join("panels.yml");
    fs::write(&file, json!({ "groups": [{ "name": "panels", "rules": Vec::from_iter(rules) }] }).to_string()).unwrap();
    promtool(&["check", "rules", file.to_str().unwrap()]);
}

#[test]
fn a_cluster_has_every_series_that_the_rules_and_the_dashboard_use() {
    let group = new_group();
    let first = member(&group, &[]).started();
    let source = Schema::shared(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let target = Schema::shared(Engine::Postgres, "");
    first.create("in", source.source(merged(json_converters(true), json!({ "slot.drop.on.stop": true }))));
    first.create("out", target.sink(JDBC_SINK, &source.topic("t"), upserting(json!({ "verify.source": "in" }))));
    let used =
        ["alerts.yml", "dashboard.json"].map(|file| fs::read_to_string(format!("{FOLDER}/{file}")).unwrap()).concat();
    let words = used.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let names = Vec::from_iter(words.filter(|word| word.starts_with("ferrule_")));
    assert!(names.len() > 10);
    let missing = || {
        let text = metrics(&first);
        let has_series = |name: &str| text.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
        Vec::from_iter(names.iter().filter(|name| !has_series(name)).copied())
    };
    wait_eq(missing, [""; 0]);

    let value = |name: &str| {
        let text = metrics(&first);
        let line = text.lines().find(|line| line.starts_with(name)).unwrap();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let rebalances = value("ferrule_cluster_rebalances_total");
    let _second = member(&group, &[]).started();
    wait_eq(
        || ["ferrule_cluster_workers", "ferrule_worker_leader", "ferrule_worker_healthy"].map(value),
        [2.0, 1.0, 1.0],
    );
    assert!(value("ferrule_cluster_rebalances_total") > rebalances);
    assert!(metrics(&first).contains(concat!("ferrule_worker_info{version=\"", env!("CARGO_PKG_VERSION"))));
}
