//! What a deleted connector leaves on its server.

use super::{expect, json};
use crate::cluster::{member, new_group};
use crate::support::*;

const ROUTE: &str = "/ferrule/v1/leftovers";

/// Creates a connector that takes a lease on its server, which is a file in the worker's folder.
fn take_lease(worker: &Worker, name: &str, lease: &str) {
    let takes = || worker.read("server").matches("take").count();
    let before = takes();
    let paths = json!({ "server": worker.path("server"), "outage": worker.path("outage") });
    worker.create(name, merged(paths, json!({ "connector.class": "test.Tenant", "lease": lease })));
    wait_until("the lease", || takes() > before);
}

fn names(report: &Value) -> Vec<&str> {
    report["leftovers"].as_array().unwrap().iter().map(|leftover| leftover["name"].as_str().unwrap()).collect()
}

#[test]
fn a_deletion_names_what_is_left_and_one_step_removes_it_after_a_restart() {
    let mut worker = with_probe(ferrule(&[])).started();
    worker.create("tidy", json!({ "connector.class": "Datagen", "topic": "t", "count": 0 }));
    assert!(worker.on("DELETE", "tidy", "", NONE).warnings.is_empty());
    take_lease(&worker, "a/é", "first");
    let route = format!("{ROUTE}/a%2F%C3%A9");
    worker.send("DELETE", &route, NONE).expect_error(409, "still exists");
    let answer = worker.on("DELETE", "a/é", "", NONE);
    assert!(answer.warnings[0].starts_with("The connector has left the lease first on "), "{answer:?}");
    assert!(answer.headers.contains(&("ferrule-leftovers".into(), route.clone())), "{answer:?}");
    answer.expect(204);

    // The name is used again for another lease, and both are remembered.
    take_lease(&worker, "a/é", "second");
    worker.on("DELETE", "a/é", "", NONE).expect(204);
    worker.start();
    let all = worker.get(ROUTE);
    assert_eq!((all.as_array().unwrap().len(), names(&all[0])), (1, vec!["first", "second"]));
    assert_eq!(names(&worker.send("DELETE", &route, NONE).expect(200)), ["first", "second"]);
    assert!(worker.read("server").ends_with("drop first\ndrop second\n"));
    assert_eq!(worker.get(ROUTE), json!([]));
}

#[test]
fn what_another_connector_uses_stays_and_a_server_that_is_down_is_named() {
    let worker = with_probe(ferrule(&[])).started();
    take_lease(&worker, "old", "shared");
    expect(&worker, "delete old", 0, &["old: deleted", "old: left the lease shared on", "leftovers --remove"]);
    take_lease(&worker, "new", "shared");
    worker.order("new", "stop");
    expect(&worker, "leftovers --remove old", 0, &["Nothing is left"]);
    assert!(!worker.read("server").contains("drop"));

    worker.append("outage", "");
    expect(&worker, "delete new --remove-leftovers", 1, &["new: deleted", "the server is down"]);
    expect(&worker, "leftovers", 1, &["new: what it has left is not known: the server is down"]);
    std::fs::remove_file(worker.path("outage")).unwrap();
    expect(&worker, "leftovers --remove new", 0, &["new: removed the lease shared"]);

    take_lease(&worker, "kept", "kept");
    assert_eq!(names(&json(&worker, "delete kept", 0)[0]["left"]), ["kept"]);
    expect(&worker, "leftovers --forget kept", 0, &["no longer listed"]);
    assert_eq!(json(&worker, "leftovers", 0), json!([]));
    assert!(worker.read("server").ends_with("drop shared\ntake kept\n"));
}

#[test]
fn any_worker_of_a_cluster_names_and_removes_them() {
    let group = new_group();
    let without_plugin = member(&group, &[]).started();
    let with_plugin = with_probe(member(&group, &[])).started();
    take_lease(&with_plugin, "n", "first");
    wait_until("the plugin", || without_plugin.get("/ferrule/v1/workers").to_string().contains("test.Tenant"));
    let answer = without_plugin.on("DELETE", "n", "", NONE);
    assert!(answer.warnings.concat().contains("the lease first"), "{answer:?}");
    assert_eq!(names(&with_plugin.get(ROUTE)[0]), ["first"]);
    assert_eq!(names(&without_plugin.get(&format!("{ROUTE}/n"))), ["first"]);
    expect(&without_plugin, "leftovers --remove n", 0, &["n: removed the lease first"]);
    assert!(with_plugin.read("server").ends_with("drop first\n"));
    assert_eq!(with_plugin.get(ROUTE), json!([]));
}

#[test]
fn what_an_edit_leaves_is_named_and_removed_while_the_connector_runs() {
    for worker in [ferrule(&[]), member(&new_group(), &[])] {
        let worker = with_probe(worker).started();
        take_lease(&worker, "n", "first");
        worker.on("PATCH", "n", "/config", json!({ "lease": "second" })).expect(200);
        worker.await_log("has left the lease first");
        wait_until("the new lease", || worker.read("server").contains("take second"));
        assert_eq!(names(&worker.get(ROUTE)[0]), ["first"]);
        expect(&worker, "leftovers --remove n", 0, &["n: removed the lease first"]);
        assert!(worker.read("server").ends_with("drop first\n"));
        assert_eq!(worker.get(ROUTE), json!([]));
    }
}
