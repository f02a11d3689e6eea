//! Progress, metrics, logs and the rate limit.

use std::process::Command;

use crate::support::*;

const SLOW_TABLE: &str = "CREATE TABLE slow (id bigint, product text, quantity int); \
    CREATE FUNCTION pause() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END' LANGUAGE plpgsql; \
    CREATE TRIGGER pause AFTER INSERT ON slow EXECUTE FUNCTION pause()";

on_both!(a_sink_says_what_it_waits_on_and_how_far_it_is_behind, a_rate_limit_holds_records_back);

fn a_sink_says_what_it_waits_on_and_how_far_it_is_behind(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let summary = |name: &str| {
        let task = bed.progress(name);
        json!([task["waiting_on"], task["cause"], task["lag"]["records"], task["counters"]["records_written"]])
    };
    bed.append("outage", "");
    bed.append("in", numbered(0..10));
    bed.file_source(json!({}));
    bed.recording_sink(json!({ "outage": "outage", "reject": "line 12" }));
    wait_eq(|| summary(&bed.source), json!(["source", null, 0, 10]));
    wait_eq(|| summary(&bed.sink), json!(["retry", "an outage", 10, 0]));
    assert_eq!(bed.progress(&bed.sink)["last_progress"], NONE);

    std::fs::remove_file(bed.path("outage")).unwrap();
    wait_eq(|| summary(&bed.sink), json!(["records", null, 0, 10]));
    let task = bed.progress(&bed.sink);
    assert!(task["last_progress"].is_u64() && task["counters"]["retries"].as_u64() > Some(0), "{task}");
    assert_eq!(task["lag"]["partitions"], json!([{ "topic": bed.topic, "partition": 0, "records": 0 }]));

    bed.order(&bed.sink, "pause");
    bed.await_states(&bed.sink, &["PAUSED", "PAUSED"]);
    bed.append("in", numbered(10..13));
    wait_eq(|| summary(&bed.sink), json!(["resume", null, 3, 10]));
    bed.order(&bed.sink, "resume");
    let trace = bed.await_failure(&bed.sink, "does not like it");
    assert_eq!(summary(&bed.sink), json!(["restart", trace, null, 12]));
}

#[test]
fn a_source_whose_broker_is_away_says_so() {
    let bed = Bed::new(Some(Kafka::shared()), 1, &[]);
    bed.append("in", numbered(0..3));
    bed.file_source(json!({ "producer.override.bootstrap.servers": format!("127.0.0.1:{}", free_port()) }));
    let task = wait_for("the cause", || Some(bed.progress(&bed.source)).filter(|task| task["cause"].is_string()));
    assert_eq!(
        (&task["state"], &task["waiting_on"], &task["lag"]["unacknowledged"]),
        (&json!("RUNNING"), &json!("topic"), &json!(3))
    );
    assert!(task["cause"].as_str().unwrap().contains("Connection refused"), "{task}");
}

#[test]
fn a_sink_that_cannot_keep_up_names_its_target() {
    let bed = Bed::new(None, 1, &[]);
    let target = databases::Schema::shared(Engine::Postgres, SLOW_TABLE);
    let generator = json!({ "connector.class": "Datagen", "topic": bed.topic, "rate": 0, "count": 50_000 });
    bed.create(&bed.source, merged(generator, databases::json_converters(true)));
    let settings = json!({ "collection.name.format": "slow", "consumer.override.max.poll.records": 10 });
    bed.create(&bed.sink, target.sink(databases::JDBC_SINK, &bed.topic, settings));
    wait_eq(|| bed.progress(&bed.sink)["bottleneck"].take(), "target");
    wait_eq(|| bed.progress(&bed.source)["bottleneck"].take(), NONE);
}

/// A busy machine can only make the task slower, so this checks only that it is not too fast.
fn a_rate_limit_holds_records_back(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    let started = std::time::Instant::now();
    let within = |rate: f64, records: usize| {
        assert!(records as f64 <= rate * (started.elapsed().as_secs_f64() + 0.5), "{records}")
    };
    bed.append("in", numbered(0..100_000));
    let config = json!({ "connector.class": "Datagen", "topic": bed.topic, "rate": 0, "tasks.max": 2, "rate.limit.records.per.second": 200 });
    bed.create(&bed.source, config);
    bed.file_sink(json!({ "rate.limit.records.per.second": 20 }));
    bed.create("file", json!({ "connector.class": "FileStreamSource", "file": "in", "topic": format!("{}-b", bed.topic), "rate.limit.records.per.second": 5 }));
    wait_until("some records", || bed.read("out").lines().count() >= 30);
    within(200.0, bed.records(&bed.topic).len());
    within(20.0, bed.read("out").lines().count());
    within(5.0, bed.records(&format!("{}-b", bed.topic)).len());
    wait_eq(|| bed.progress(&bed.sink)["waiting_on"].take(), "rate_limit");
    wait_until("a rate", || {
        bed.progress(&bed.sink)["rates"]["records_written"].as_f64().is_some_and(|rate| rate > 0.0 && rate < 25.0)
    });
}

#[test]
fn prometheus_can_read_the_metrics() {
    let bed = Bed::new(None, 1, &[]);
    let name = "a \"quoted\\\" name";
    bed.create(name, json!({ "connector.class": "Datagen", "topic": "t", "rate": 0, "count": 1001, "tasks.max": 2 }));
    let read = "import json, sys; from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse; \
                print(json.dumps({s.name + s.labels.get('task', ''): [s.labels, s.value] for f in parse(sys.argv[1]) for s in f.samples}))";
    let series = wait_for("both tasks' records", || {
        let text = bed.try_send("GET", "/metrics", &[("Accept", "text/plain")], b"").unwrap().expect(200);
        let printed = output_of(Command::new(tool("python/bin/python")).args(["-c", read, text.as_str().unwrap()]));
        let series: Value = serde_json::from_str(&printed).unwrap();
        let written = |task: u32| series[format!("ferrule_task_records_written_total{task}")][1].as_f64();
        (written(0) == Some(501.0) && written(1) == Some(500.0)).then_some(series)
    });
    assert_eq!(series["ferrule_connector_state"], json!([{ "connector": name, "state": "RUNNING" }, 1.0]));
    let value = |name: &str| series[format!("ferrule_task_{name}1")][1].as_f64().unwrap();
    assert!(value("cpu_seconds_total") > value("plugin_cpu_seconds_total") && value("plugin_cpu_seconds_total") > 0.0);
    assert!(value("plugin_memory_bytes") >= 65_536.0 && value("last_progress_timestamp_seconds") > 1e9);
}

#[test]
fn a_log_line_names_its_connector_and_task_as_text_or_json() {
    let mut bed = Bed::new(None, 1, &[]);
    bed.scripted_source(json!([]), json!({}));
    bed.await_log(&format!("INFO [{}|task-0] started at 0", bed.source));
    bed.kill();
    std::fs::remove_file(bed.path("worker.log")).unwrap();
    bed.arguments = vec!["--log-format=json".into()];
    bed.start();
    bed.await_log("started at 0");
    let entries: Vec<Value> = bed.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut entry = entries.into_iter().find(|entry| entry["logger"] == "test.Scripted").unwrap();
    assert!(entry["time"].take().as_str().unwrap().ends_with('Z'));
    let message = "started at 0 with 0 state entries, stale false";
    assert_eq!(
        entry,
        json!({ "time": null, "level": "INFO", "logger": "test.Scripted", "connector": bed.source, "task": 0, "message": message })
    );
}
