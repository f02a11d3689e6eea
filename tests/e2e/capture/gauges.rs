//! What sources and SQL sinks measure in their databases.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_postgres Postgres, on_mysql MySql] [a_paused_source_shows_its_backlog_and_the_sink_its_delay]);

fn gauge(worker: &Worker, connector: &str, name: &str) -> Option<(String, f64)> {
    let gauges = worker.progress(connector)["gauges"].take();
    let gauge = gauges.as_array()?.iter().find(|gauge| gauge["name"] == name)?;
    Some((gauge["subject"].as_str()?.into(), gauge["value"].as_f64()?))
}

fn a_paused_source_shows_its_backlog_and_the_sink_its_delay(engine: Engine) {
    // The backlog counts the whole server's log.
    let server = Database::start(engine, &[]);
    let source = Schema::new(&server, "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (0, '')");
    let target = Schema::shared(Engine::Postgres, "");
    let worker = ferrule(&[]).started();
    worker.create("source", source.source(json_converters(true)));
    worker.create("sink", target.sink(JDBC_SINK, &source.topic("t"), upserting(json!({ "table.name.format": "t" }))));
    target.await_rows("SELECT count(*) FROM t", "1");
    await_streaming(&worker, "source");
    assert_eq!(gauge(&worker, "sink", "commit_lag_seconds"), None, "a snapshot's row has no commit");

    worker.order("source", "pause");
    worker.await_states("source", &["PAUSED"; 2]);
    source.sql(&format!("INSERT INTO t SELECT n, repeat('x', 100) FROM {}", numbers()));
    let committed = std::time::Instant::now();
    let bytes = |name| gauge(&worker, "source", name).map_or(0.0, |(_, bytes)| bytes);
    wait_until("the backlog", || bytes("backlog_bytes") > 1e6);
    assert_eq!(bytes("retained_wal_bytes") > 1e6, engine == Engine::Postgres);

    let paused_for = committed.elapsed();
    worker.order("source", "resume");
    target.await_rows("SELECT count(*) FROM t", "10001");
    let (table, lag) = gauge(&worker, "sink", "commit_lag_seconds").unwrap();
    assert!(table == r#""t""# && lag >= paused_for.as_secs_f64() - 0.01 && lag < 300.0, "{table} {lag}");
    wait_until("the backlog's end", || bytes("backlog_bytes") < 1e5);
}
