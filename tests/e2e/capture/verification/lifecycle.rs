//! Verifications that are interrupted, cancelled or scheduled.

use super::{Copy, ROUTE, differences, orders, set, verify};
use crate::cluster::{member, new_group};
use crate::support::*;

const ROWS: u64 = 6000;

fn rows(worker: &Worker) -> u64 {
    worker.get(ROUTE)["counts"]["rows"].as_u64().unwrap()
}

/// Plants a difference at each end of the table.
fn plant(copy: &Copy) {
    copy.verify("", 0);
    copy.target.sql(&format!("DELETE FROM orders WHERE id IN (1, {ROWS})"));
}

#[test]
fn it_resumes_after_a_crash_and_after_a_cancellation() {
    let mut copy = Copy::plain(&orders(ROWS as u32), json!({}), json!({}));
    plant(&copy);
    let started = copy.worker.send("POST", ROUTE, json!({ "source": "source", "rows_per_second": 100 })).expect(202);
    copy.worker.send("POST", ROUTE, json!({ "source": "source" })).expect_error(409, "being verified already");
    let settled = wait_for("the first difference", || {
        let counts = copy.worker.get(ROUTE)["counts"].take();
        (counts["missing"] == 1).then(|| counts["rows"].as_u64().unwrap())
    });
    wait_until("more rows", || rows(&copy.worker) > settled);
    assert!(settled < ROWS / 2, "the rate limit has let {settled} rows through");

    // A verification that began again would no longer find this one.
    copy.target.sql("INSERT INTO orders VALUES (1, 'order 1', 0)");
    copy.worker.kill();
    copy.worker.start();
    wait_until("the resumption", || rows(&copy.worker) > settled + 100);
    assert_eq!(copy.verify("--cancel", 0)["state"], "cancelled");
    let report = copy.verify("--resume", 3);
    assert_eq!(differences(&report), set(["missing 1", "missing 6000"]));
    assert_eq!([&report["counts"]["rows"], &report["started_at"]], [&json!(ROWS), &started["started_at"]]);

    let config = copy.worker.get("/connectors/sink/config");
    copy.worker.on("DELETE", "sink", "", NONE).expect(204);
    copy.worker.create("sink", config);
    copy.worker.send("GET", ROUTE, NONE).expect_error(404, "has not been verified");
}

#[test]
fn a_cluster_with_exactly_once_answers_on_any_worker() {
    let group = new_group();
    let start = || member(&group, &[("exactly.once.source.support", "enabled")]).started();
    let [first, second] = [start(), start()];
    let copy = Copy::start([Engine::MySql, Engine::Postgres], first, &orders(ROWS as u32), json!({}), json!({}));
    plant(&copy);
    assert_eq!(differences(&verify(&second, "source sink", 3)), set(["missing 1", "missing 6000"]));
    assert_eq!(copy.verify("--repair --yes", 0)["counts"]["repaired"], 2);
    assert_eq!(second.get(ROUTE), copy.worker.get(ROUTE));
}

#[test]
fn a_schedule_keeps_a_metric_and_repairs_nothing() {
    let copy = Copy::plain(&orders(3), json!({}), json!({ "verify.source": "source", "verify.interval.ms": 1000 }));
    let metric = || {
        let text = copy.worker.try_send("GET", "/metrics", &[], b"").unwrap().expect(200);
        let prefix = r#"ferrule_verification_differences{connector="sink"} "#;
        text.as_str().unwrap().lines().find_map(|line| line.strip_prefix(prefix)?.parse::<f64>().ok())
    };
    wait_eq(metric, Some(0.0));
    copy.target.sql("DELETE FROM orders WHERE id < 3");
    wait_eq(metric, Some(2.0));
    assert_eq!(copy.target.sql("SELECT count(*) FROM orders"), "1");
}

#[test]
fn a_verification_of_one_table_keeps_the_outcome_for_all() {
    let script = orders(3) + "CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1);";
    let copy = Copy::plain(&script, json!({}), json!({}));
    copy.verify("", 0);
    copy.target.sql("DELETE FROM orders WHERE id = 1");
    copy.verify("", 3);
    let report = copy.verify(&format!("{}.notes", copy.source.name), 0);
    assert_eq!(report["last_finished"]["differences"], 1);
}
