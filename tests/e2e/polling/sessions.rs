//! The ODBC import: drivers, logins, TLS, grants, time-outs and outages.

use std::process::Command;

use super::{DRIVER, Kind, Site};
use crate::support::databases::*;
use crate::support::*;

#[test]
fn the_worker_needs_no_odbc_library_to_start() {
    let libraries = output_of(Command::new("ldd").arg(env!("CARGO_BIN_EXE_ferrule")));
    assert!(libraries.contains("libc.so") && !libraries.contains("odbc"), "{libraries}");
}

#[test]
fn a_driver_manager_that_does_not_load_can_be_installed_without_a_restart() {
    let site = Site::new(Kind::Triggers);
    let mut worker = site.worker();
    worker.append("libodbc.so.2", "");
    worker.wrapper = vec!["env".into(), format!("LD_LIBRARY_PATH={}", worker.path("").display())];
    worker.start();
    assert!(objections(&worker, site.source(json!({}))).contains("Install unixODBC"));
    std::fs::remove_file(worker.path("libodbc.so.2")).unwrap();
    assert_eq!(objections(&worker, site.source(json!({}))), "");
}

#[test]
fn validation_says_what_is_wrong() {
    let site = Site::new(Kind::Triggers);
    let mut worker = site.worker();
    worker.set("odbc.driver.hana", "Absent");
    let worker = worker.started();
    let ca = Pki::shared().path("ca.pem");
    let checked =
        |mode, host| json!({ "database.sslmode": mode, "database.sslrootcert": ca, "database.hostname": host });
    let cases = [
        (json!({ "database.sslmode": "disable" }), ""),
        (json!({ "database.sslmode": "require" }), ""),
        (checked("verify-full", "localhost"), ""),
        (checked("verify-ca", "127.0.0.1"), ""),
        (checked("verify-full", "127.0.0.1"), "does not match host name"),
        (json!({ "database.sslmode": "verify-ca" }), "certificate"),
        (json!({ "database.password": "mistaken" }), "password authentication failed"),
        (json!({ "database.password": "mistaken;Driver=x" }), "a = after a ;"),
        (json!({ "database.dbname": "a;Servername=b" }), "any of ;={}"),
        (json!({ "database.sslkey": "client.key" }), "database.sslkey is not supported"),
        (json!({ "signal.data.collection": "a.b" }), "takes no signals"),
        (json!({ "connector.class": "ferrule.HanaConnector" }), "Check the worker's odbc.driver.*"),
        (json!({ "connector.class": "io.debezium.connector.db2.Db2Connector" }), "cdc.control.schema=ASNCDC"),
    ];
    for (settings, words) in cases {
        let errors = objections(&worker, site.source(settings.clone()));
        assert!(
            errors.contains(words) && errors.is_empty() == words.is_empty() && !errors.contains("mistaken"),
            "{settings}: {errors}"
        );
    }
}

#[test]
fn the_operator_names_the_driver_and_the_hosts() {
    let site = Site::new(Kind::Triggers);
    let refusal = |settings| objections(&ferrule(settings).started(), site.source(json!({})));
    assert!(refusal(&[]).contains("the worker has no odbc.driver.postgresql"));
    let elsewhere = [("odbc.driver.postgresql", DRIVER), ("sandbox.allowed.hosts", "localhost:1")];
    assert!(refusal(&elsewhere).contains("sandbox.allowed.hosts"));
    ferrule(&[("odbc.driver.db2", "a;b")]).expect_refusal(1, "odbc.driver.db2 must be a driver's name");
}

#[test]
fn a_lost_connection_and_a_statement_that_times_out_are_tried_again() {
    for kind in [Kind::Db2, Kind::Triggers] {
        let site = Site::new(kind);
        let relay = Relay::to(Database::shared(Engine::Postgres).port);
        let worker = site.streaming(json!({
            "database.port": relay.port, "database.query.timeout.ms": 1000, "retriable.restart.connector.wait.ms": 100,
        }));
        relay.cut();
        site.run("INSERT INTO $t (id) VALUES (1)");
        worker.await_log("SQLSTATE 08");
        relay.mend();
        site.await_story(&worker, "c1");

        let mut holder = site.session();
        let polled = match kind {
            Kind::Db2 => "asncdc.ibmsnap_register".into(),
            Kind::Triggers => {
                holder.rows("SELECT 'ferrule.' || tablename FROM pg_tables WHERE tablename LIKE '%queue'", 1)
            }
        };
        holder.run(&format!("BEGIN; LOCK TABLE {polled}"));
        worker.await_log("statement timeout");
        holder.run("COMMIT; INSERT INTO $t (id) VALUES (2)");
        site.await_story(&worker, "c1 c2");
    }
}

#[test]
fn a_silent_connection_is_reported_and_replaced() {
    let pairs = [Kind::Db2, Kind::Triggers].map(|kind| {
        let site = Site::new(kind);
        let relay = Relay::to(Database::shared(Engine::Postgres).port);
        let worker = site.streaming(json!({ "database.port": relay.port }));
        (site, relay, worker)
    });
    for (site, relay, _) in &pairs {
        relay.silence();
        relay.mend();
        site.run("INSERT INTO $t (id) VALUES (1)");
    }
    for (site, _, worker) in &pairs {
        wait_eq(|| story(&events(worker, &site.topic("t"))), "c1");
        assert!(worker.log().contains("no answer"), "{}", worker.log());
    }
}
