//! A dead connection is replaced, and a statement that is only slow is not.

use std::io::Write;
use std::process::Stdio;

use super::*;

on_engines!([on_postgres Postgres, on_mysql MySql] [
    a_wait_for_a_lock_is_shown_and_a_dead_connection_is_replaced,
    the_locks_of_an_earlier_tasks_dead_connection_do_not_hold_up_the_next,
]);

/// Leaves the sink's session with a row's lock, on a connection that has died silently.
fn rig_with_a_dead_connection(engine: Engine) -> (Rig<'static>, Relay) {
    let rig = Rig::new(Database::shared(engine), "CREATE TABLE t (id INT PRIMARY KEY, name TEXT)");
    let Schema { server, name } = &rig.db;
    let relay = Relay::to(server.port);
    let url = server.url(name).replace(&format!(":{}/", server.port), &format!(":{}/", relay.port));
    rig.send(&[row(1, "a")]);
    rig.start(JDBC_SINK, upserting(json!({ "connection.url": url })));
    rig.await_offset(1);

    let mut holder = server.client(name).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = holder.stdin.take().unwrap();
    writeln!(input, "BEGIN; UPDATE t SET name = 'held';").unwrap();
    wait_until("the lock", || server.try_sql(name, "SELECT id FROM t FOR UPDATE NOWAIT").is_err());
    rig.send(&[row(1, "b")]);
    let is_shown = |phase: Value| phase == "waiting_for_lock" || phase == "slow_statement";
    wait_until("the wait to be shown", || is_shown(rig.worker.progress(name)["reported"]["phase"].clone()));
    assert_eq!(rig.counter("retries"), 0);

    // The sink's session gets the row's lock, and keeps it in a transaction that no commit will reach.
    relay.silence();
    relay.mend();
    drop(input);
    holder.wait().unwrap();
    (rig, relay)
}

fn the_locks_of_an_earlier_tasks_dead_connection_do_not_hold_up_the_next(engine: Engine) {
    let (rig, _relay) = rig_with_a_dead_connection(engine);
    rig.worker.on("POST", &rig.db.name, "/tasks/0/restart", Value::Null).expect(204);
    rig.db.await_rows("SELECT name FROM t", "b");
}

fn a_wait_for_a_lock_is_shown_and_a_dead_connection_is_replaced(engine: Engine) {
    let (rig, _relay) = rig_with_a_dead_connection(engine);
    rig.db.await_rows("SELECT name FROM t", "b");
    rig.worker.await_log("the server is not working for this connection");
}

#[test]
fn a_silent_server_is_named_as_the_cause_and_socket_timeout_is_honoured() {
    let rig = Rig::new(Database::shared(Engine::Postgres), "");
    let Schema { server, name } = &rig.db;
    let relay = Relay::to(server.port);
    let url = format!("jdbc:postgresql://localhost:{}/{name}?socketTimeout=5&loginTimeout=5", relay.port);
    rig.send(&[row(1, "a")]);
    rig.start(JDBC_SINK, upserting(json!({ "connection.url": url })));
    rig.await_offset(1);
    relay.silence();
    rig.send(&[row(2, "b")]);
    wait_until("the cause", || {
        rig.worker.progress(name)["cause"].as_str().is_some_and(|cause| cause.contains("silent"))
    });
    rig.worker.await_log("which is the time limit");
    relay.mend();
    rig.db.await_rows("SELECT id FROM t ORDER BY id", "1;2");
}
