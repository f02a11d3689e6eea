//! `kafka-connect-py`, a client that was written for Kafka Connect.

use std::process::Command;

use crate::cluster::{member, new_group};
use crate::support::*;

fn manages_a_connector(worker: Worker) {
    let worker = worker.started();
    let mut client = Command::new(tool("python/bin/python"));
    client.arg("tests/python/connect_client.py").arg(format!("http://{}", worker.id())).arg(worker.path(""));
    output_of(client.env("no_proxy", "127.0.0.1").env_remove("PYTHONOPTIMIZE"));
    assert_eq!((worker.read("out"), worker.get("/connectors")), ("created\npaused\nstopped\n".into(), json!([])));
}

#[test]
fn it_manages_a_connectors_whole_life_on_one_worker() {
    manages_a_connector(ferrule(&[]));
}

#[test]
fn it_manages_a_connectors_whole_life_in_a_cluster() {
    manages_a_connector(member(&new_group(), &[]));
}
