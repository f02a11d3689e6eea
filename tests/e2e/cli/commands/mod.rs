//! The commands that operate a worker.

mod apply;
mod daily;
mod leftovers;

use std::process::Command;

use crate::support::*;

on_both!(tail_prints_the_last_records_and_follows);

fn command(worker: &Worker, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.args(arguments.split(' ')).env("FERRULE_URL", worker.id()).current_dir(worker.path(""));
    command
}

/// Returns the command's standard output, followed by its standard error.
#[track_caller]
fn run(worker: &Worker, arguments: &str, code: i32) -> String {
    let output = command(worker, arguments).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{printed}");
    printed
}

#[track_caller]
fn expect(worker: &Worker, arguments: &str, code: i32, words: &[&str]) {
    let printed = run(worker, arguments, code);
    let spaced = Vec::from_iter(printed.split_whitespace()).join(" ");
    assert!(words.iter().all(|words| spaced.contains(words)), "{printed}");
}

#[track_caller]
fn json(worker: &Worker, arguments: &str, code: i32) -> Value {
    serde_json::from_str(&run(worker, &format!("{arguments} --json"), code)).unwrap()
}

#[test]
fn apply_changes_only_what_differs_and_nothing_if_a_file_is_refused() {
    let worker = ferrule(&[]).started();
    worker.append(
        "in.properties",
        "\u{feff}name = in\r\nconnector.class=FileStreamSource\r\n\r\nfile=in\r\ntopic=t\r\nbatch.sise=5\r\n",
    );
    let sink = json!({ "connector.class": "FileStreamSink", "topics": "t", "file": "out" });
    worker.append("out.json", json!({ "name": "a/b c", "config": sink, "initial_state": "STOPPED" }).to_string());
    worker.append("bad.json", r#"{"name": "bad", "connector.class": "FileStreamSink", "topic": "t"}"#);

    let may_read = format!(
        "FileStreamSourceConnector may read {}",
        worker.path("in").canonicalize().unwrap_or(worker.path("in")).display()
    );
    expect(
        &worker,
        "apply --dry-run in.properties out.json",
        0,
        &["in: would be created", &may_read, "Did you mean 'batch.size'?"],
    );
    expect(
        &worker,
        "apply in.properties bad.json",
        1,
        &["in: not applied", "bad: refused", "error: bad.json: Must configure", "mean 'topics'?"],
    );
    expect(&worker, "apply in.properties in.properties", 1, &["both name the connector in"]);
    expect(&worker, "apply nowhere", 1, &["cannot read nowhere"]);
    assert_eq!(worker.get("/connectors"), json!([]));

    expect(&worker, "apply in.properties out.json", 0, &["in: created a/b c: created"]);
    worker.await_states("a/b c", &["STOPPED"]);
    worker.await_states("in", &["RUNNING", "RUNNING"]);
    let starts = || worker.log().matches("running").count();
    let before = starts();
    expect(&worker, "apply in.properties out.json", 0, &["in: unchanged a/b c: unchanged"]);
    assert_eq!(starts(), before);

    worker.append("in.properties", "topic=u\n");
    let plan = &json(&worker, "apply --dry-run in.properties", 0)[0];
    assert_eq!(
        (&plan["applied"], &plan["changes"]),
        (&json!(false), &json!([{ "key": "topic", "from": "t", "to": "u" }]))
    );
    expect(&worker, "apply in.properties", 0, &["in: updated ~ topic = u (was t)"]);
    expect(&worker, "history in", 0, &["Revision 2, 20", "(rest) ~ topic = u (was t) Revision 1"]);
    expect(&worker, "rollback in", 0, &["in has the config of revision 1 again ~ topic = t (was u)"]);
    assert_eq!(json(&worker, "rollback in 2", 0)["revision"], 2);
    assert_eq!(worker.get("/ferrule/v1/connectors/in/grants")["grants"][0]["kind"], "read");
    expect(&worker, "delete nobody in", 1, &["in: deleted", "Connector nobody not found"]);
    assert_eq!(worker.get("/connectors"), json!(["a/b c"]));
}

#[test]
fn status_tells_by_its_exit_code_and_a_failed_sink_is_mended() {
    let mut bed = Bed::new(None, 1, &[]);
    expect(&bed, "status", 0, &["There are no connectors"]);
    bed.scripted_source(lines(&["a", "bad", "b"]), json!({}));
    bed.recording_sink(json!({ "reject": "bad" }));
    bed.await_failure(&bed.sink, "does not like it");
    let source = bed.source.clone();
    let sink = bed.sink.clone();
    expect(&bed, "status", 3, &[&format!("{sink} sink 0 FAILED"), &format!("{sink}, task 0: the record at offset 1")]);
    assert_eq!(json(&bed, &format!("status {source}"), 0)[0]["tasks"][0]["counters"]["records_written"], 3);
    expect(&bed, "status nobody", 1, &["not found"]);
    expect(&bed, &format!("skip {sink}"), 0, &[&format!("Task 0 skips offset 1 of {}-0", bed.topic)]);
    wait_eq(|| bed.offsets(&sink), [json!({ "kafka_offset": 3 })]);
    expect(&bed, "status", 0, &[&format!("{sink} sink 0 RUNNING")]);
    expect(&bed, &format!("rewind {sink} yesterday"), 2, &["with its zone"]);
    expect(&bed, &format!("rewind {sink} 1d"), 0, &[&format!("{} 0 3 0", bed.topic), "set back by 3"]);
    bed.create("clear", json!({ "connector.class": "FileStreamSink", "topics": "t", "file": "no/\u{1b}[2J" }));
    bed.await_failure("clear", "no/");
    assert!(!run(&bed, "status", 3).contains('\u{1b}'));
    bed.kill();
    expect(&bed, "status", 4, &["cannot be reached"]);
}

fn tail_prints_the_last_records_and_follows(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 2, &[]);
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let records = |count: u64| {
        Value::from_iter(
            (0..count).map(|n| json!({ "value": n.to_string(), "partition": n % 2, "timestamp": now + n })),
        )
    };
    bed.scripted_source(records(14), json!({}));
    wait_eq(|| bed.values(&bed.topic).len(), 14);
    let tail = |more: &str| run(&bed, &format!("tail {}{more}", bed.topic), 0).replace('\n', " ");
    assert_eq!([tail(""), tail(" -n 3 -p 0"), tail(" -n 0")], ["4 5 6 7 8 9 10 11 12 13 ", "8 10 12 ", ""]);
    assert_eq!(tail(" --from-beginning"), "0 2 4 6 8 10 12 1 3 5 7 9 11 13 ");
    assert_eq!(json(&bed, &format!("tail {} -n 1", bed.topic), 0)["offset"], 6);
    expect(&bed, "tail nowhere", 1, &["nowhere not found"]);

    let follower = Process::spawn(command(&bed, &format!("tail {} -fn 1", bed.topic)), &bed.path("followed"));
    wait_eq(|| follower.log(), "13\n");
    bed.on("PATCH", &bed.source, "/config", json!({ "records": records(15).to_string() })).expect(200);
    wait_eq(|| follower.log(), "13\n14\n");
}

#[test]
fn plugins_are_listed_and_a_file_is_inspected() {
    let worker = with_probe(ferrule(&[]));
    worker.append("plugins/page.wasm", "<html>");
    let worker = worker.started();
    wait_until("the files", || {
        !worker.get("/ferrule/v1/plugin-files").to_string().contains("loading")
            && worker.get("/connector-plugins").to_string().contains("test.Rogue")
    });
    expect(
        &worker,
        "plugin list",
        0,
        &["test.Recording sink", "plugins/probe.wasm", "FileStreamSinkConnector sink", "page.wasm is not loaded"],
    );
    expect(&worker, "plugin list --all", 0, &["JsonConverter converter"]);
    expect(
        &worker,
        "plugin inspect plugins/probe.wasm",
        0,
        &["test.Recording", "It asks to write the file in file.", "ferrule:plugin/files@"],
    );
    expect(&worker, "plugin inspect plugins/page.wasm", 1, &["it is not WebAssembly"]);
    for shell in ["bash", "zsh", "fish"] {
        expect(&worker, &format!("completions {shell}"), 0, &["rollback", "dry-run"]);
    }
    worker.append("completion", run(&worker, "completions bash", 0));
    let complete =
        ". ./completion; COMP_WORDS=(ferrule ro); COMP_CWORD=1; _ferrule ferrule ro ferrule; echo $COMPREPLY";
    assert_eq!(output_of(Command::new("bash").args(["-c", complete]).current_dir(worker.path(""))).trim(), "rollback");
}

#[test]
fn migrate_names_the_workers_changed_defaults_until_they_are_set() {
    let worker = ferrule(&[]).started();
    let sink = json!({
        "connector.class": "FileStreamSink", "topics": "t", "file": "out", "value.converter": "JsonConverter",
        "transforms": "x", "transforms.x.type": "org.apache.kafka.connect.transforms.ExtractField$Value", "transforms.x.field": "a",
    });
    worker.create("n", sink);
    let restoring = [
        ("errors.strict", "false"),
        ("value.converter.replace.null.with.default", "true"),
        ("transforms.x.replace.null.with.default", "true"),
        ("consumer.override.isolation.level", "read_uncommitted"),
        ("consumer.override.auto.offset.reset", "earliest"),
    ];
    let report = || run(&worker, &format!("migrate --from {0} --to {0}", worker.id()), 0);
    let printed = report();
    assert!(restoring.iter().all(|(key, value)| printed.contains(&format!("set {key}={value}"))), "{printed}");
    worker.on("PATCH", "n", "/config", restoring.into_iter().collect()).expect(200);
    let printed = report();
    assert!(printed.contains("n: would run") && !printed.contains(", set "), "{printed}");
}
