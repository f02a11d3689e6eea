//! The command line, the worker's files, and what survives a restart.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

#[test]
fn the_keys_of_kafkas_sample_files_work() {
    let mut worker = ferrule(&[]);
    let json = "org.apache.kafka.connect.json.JsonConverter";
    worker.settings = pairs(&[
        ("listeners", &format!("http://127.0.0.1:{}", worker.port)),
        ("bootstrap.servers", &Kafka::shared().address),
        ("key.converter", json),
        ("value.converter", json),
        ("key.converter.schemas.enable", "true"),
        ("value.converter.schemas.enable", "true"),
        ("offset.storage.file.filename", "connect.offsets"),
        ("offset.flush.interval.ms", "10000"),
    ]);
    let common = "# A comment\n\ntasks.max=1\n";
    worker.append(
        "source",
        format!("{common}name=local-file-source\nconnector.class=FileStreamSource\nfile=test.txt\ntopic=connect-test"),
    );
    worker.append(
        "sink",
        format!(
            "{common}name=local-file-sink\nconnector.class=FileStreamSink\nfile=test.sink.txt\ntopics=connect-test"
        ),
    );
    worker.append("test.txt", "foo\nbar\n");
    worker.arguments = vec!["source".into(), "sink".into()];
    worker.start();
    wait_eq(|| worker.read("test.sink.txt"), "foo\nbar\n");
    assert_eq!(worker.values("connect-test")[0], r#"{"schema":{"type":"string","optional":false},"payload":"foo"}"#);
    assert!(worker.path("connect.offsets.ferrule/store").is_dir());
}

#[test]
fn with_an_empty_cache_the_bundled_plugins_are_listed_and_run_without_being_compiled() {
    let mut worker = ferrule(&[("cache.dir", "cache")]);
    worker.settings.retain(|(key, _)| !key.ends_with(".converter"));
    worker.start();
    let listed = worker
        .get("/connector-plugins")
        .as_array()
        .unwrap()
        .iter()
        .map(|plugin| plugin["class"].clone())
        .collect::<Vec<_>>();
    let sinks = [
        "com.mongodb.kafka.connect.MongoSinkConnector",
        "ferrule.DocumentSinkConnector",
        "ferrule.HttpSinkConnector",
        "ferrule.ProjectionSinkConnector",
        "io.aiven.kafka.connect.opensearch.OpenSearchSinkConnector",
        "io.aiven.kafka.connect.opensearch.OpensearchSinkConnector",
        "io.confluent.connect.elasticsearch.ElasticsearchSinkConnector",
        "io.confluent.connect.jdbc.JdbcSinkConnector",
        "io.confluent.connect.s3.S3SinkConnector",
        "io.debezium.connector.jdbc.JdbcSinkConnector",
        "io.tabular.iceberg.connect.IcebergSinkConnector",
        "org.apache.iceberg.connect.IcebergSinkConnector",
        "org.apache.kafka.connect.file.FileStreamSinkConnector",
    ];
    let sources = [
        "ferrule.DatagenConnector",
        "ferrule.HanaConnector",
        "ferrule.PostgresTriggerConnector",
        "io.confluent.connect.jdbc.JdbcSourceConnector",
        "io.debezium.connector.db2.Db2Connector",
        "io.debezium.connector.mariadb.MariaDbConnector",
        "io.debezium.connector.mongodb.MongoDbConnector",
        "io.debezium.connector.mysql.MySqlConnector",
        "io.debezium.connector.postgresql.PostgresConnector",
        "org.apache.kafka.connect.file.FileStreamSourceConnector",
        "org.apache.kafka.connect.mirror.MirrorCheckpointConnector",
        "org.apache.kafka.connect.mirror.MirrorHeartbeatConnector",
        "org.apache.kafka.connect.mirror.MirrorSourceConnector",
    ];
    assert_eq!(listed, [&sinks[..], &sources].concat());
    assert!(!worker.path("cache").exists());

    worker.create("orders", json!({ "connector.class": "Datagen", "topic": "t", "count": 1 }));
    let record = wait_for("a record", || worker.records("t").pop());
    assert_eq!(record["key"], r#"{"schema":{"type":"int64","optional":false},"payload":0}"#);
    assert_eq!(worker.path("cache").exists(), !cfg!(feature = "precompiled"), "{}", worker.log());
}

#[test]
fn a_damaged_file_in_the_cache_is_compiled_again() {
    let mut worker = with_probe(ferrule(&[("cache.dir", "cache")])).started();
    worker.await_log("loaded test.Scripted");
    let cached: Vec<_> = fs::read_dir(worker.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(cached.len(), 1);

    worker.kill();
    fs::write(&cached[0], "damaged").unwrap();
    fs::remove_file(worker.path("worker.log")).unwrap();
    worker.start();
    worker.await_log("loaded test.Scripted");
}

#[test]
fn connector_files_are_read_however_they_were_saved() {
    let config = r#""connector.class": "Datagen", "topic": "t", "count": 0, "note": "café""#;
    let files = [
        "name=n\nconnector.class=Datagen\ntopic=t\ncount=0\nnote=café\n".to_owned(),
        "\u{feff}name = n \r\n\r\n! a comment\r\n  connector.class : Data\\\r\n   gen\r\ntopic t\r\ncount=0\r\nnote=caf\\u00e9".into(),
        format!("\u{feff}\r\n {{\"name\": \"n\", {config}}}\r\n"),
        format!("{{\"name\": \"n\", \"config\": {{{config}}}}}"),
    ];
    for file in files {
        let mut worker = ferrule(&[]);
        worker.append("connector", &file);
        worker.arguments = vec!["connector".into()];
        worker.start();
        let expected = json!({ "name": "n", "connector.class": "Datagen", "topic": "t", "count": "0", "note": "café" });
        assert_eq!(worker.get("/connectors/n/config"), expected, "{file}");
    }
}

#[test]
fn a_pipe_serves_as_the_workers_file_or_a_connectors() {
    let piped = |script: &str| {
        let mut worker = ferrule(&[("rest.advertised.host.name", "from.pipe")]);
        worker.append("connector", "name=n\nconnector.class=Datagen\ntopic=t\ncount=0\n");
        worker.wrapper = ["bash", "-c", script].map(Into::into).into();
        worker
    };
    for script in
        [r#"exec "$0" run /dev/stdin connector < <(cat "$2")"#, r#"exec "$0" run <(cat "$2") <(cat connector)"#]
    {
        let worker = piped(script).started();
        assert_eq!(worker.status("n")["connector"]["worker_id"], format!("from.pipe:{}", worker.port));
    }
    piped(r#"exec "$0" run <(false)"#).expect_refusal(1, "gave nothing to read");
    piped(r#"exec "$0" run <(echo '{"data.dir": "data"}')"#).expect_refusal(1, "lines of key=value");
    // With no worker's file, the first pipe is read as a connector's, and this one lacks its name.
    piped(r#"exec "$0" run <(echo connector.class=Datagen)"#).expect_refusal(3, "must set 'name'");
}

#[test]
fn configs_and_target_states_survive_a_kill_and_a_file_replaces_its_config() {
    let mut worker = ferrule(&[]).started();
    for name in ["deleted", "paused", "running", "stopped"] {
        worker.create(name, json!({ "connector.class": "Datagen", "topic": "old", "count": 0 }));
    }
    worker.order("paused", "pause");
    worker.order("stopped", "stop");
    worker.on("DELETE", "deleted", "", NONE).expect(204);
    worker.append("file", "name=paused\nconnector.class=Datagen\ntopic=new\n");
    worker.arguments = vec!["file".into()];
    worker.start();
    assert_eq!(worker.get("/connectors"), json!(["paused", "running", "stopped"]));
    worker.await_states("running", &["RUNNING", "RUNNING"]);
    worker.await_states("paused", &["PAUSED"]);
    worker.await_states("stopped", &["STOPPED"]);
    assert_eq!(worker.get("/connectors/paused/config")["topic"], "new");
}

#[test]
fn stored_configs_are_closed_to_other_users_in_a_folder_that_is_open() {
    let mut worker = ferrule(&[]);
    fs::create_dir_all(worker.path("data/store")).unwrap();
    worker.start();
    assert_eq!(fs::metadata(worker.path("data/store")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_second_worker_on_the_same_data_is_refused() {
    let first = ferrule(&[]).started();
    let listener = format!("http://127.0.0.1:{}", first.port);
    ferrule(&[("data.dir", first.path("data").to_str().unwrap()), ("listeners", &listener)])
        .expect_refusal(1, "another worker is using");
    ferrule(&[("listeners", &listener)]).expect_refusal(1, "cannot listen on");
    assert!(first.is_healthy());
}

#[test]
fn data_of_another_mode_or_cluster_is_refused() {
    let mut worker = ferrule(&[]).started();
    worker.set("bootstrap.servers", &Kafka::shared().address);
    worker.expect_refusal(1, "data.dir was used with embedded topics");

    let other = rdkafka::mocking::MockCluster::new(1).unwrap();
    let mut worker = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    worker.set("bootstrap.servers", &other.bootstrap_servers());
    worker.expect_refusal(1, "data.dir was used with the Kafka cluster ferrule-test-");
}

#[test]
fn settings_that_cannot_be_honoured_are_refused_by_name() {
    let cases = [
        ("group.id", "cluster", "group.id makes a cluster, which needs bootstrap.servers"),
        ("exactly.once.source.support", "enabled", "exactly.once.source.support needs a cluster"),
        ("config.storage.topic", "configs", "config.storage.topic needs a cluster"),
        ("value.converter", "com.example.Converter", "Class com.example.Converter could not be found"),
        ("offset.flush.interval.ms", "soon", "Not a number of type LONG"),
        ("producer.partitioner.class", "com.example.Partitioner", "partitioner.class"),
        ("consumer.enable.auto.commit", "true", "enable.auto.commit"),
        ("Bootstrap.Servers", "localhost:1", "Bootstrap.Servers is not a worker setting"),
        ("producer.bootstrap.servers", "localhost:1", "because topics are embedded"),
        ("consumer.override.isolation.level", "read_uncommitted", "write consumer.isolation.level"),
        ("transforms", "mask", "transforms is a connector's key"),
        ("sandbox.alowed.hosts", "a:1", "sandbox.alowed.hosts is not a worker setting"),
    ];
    for (key, value, words) in cases {
        ferrule(&[(key, value)]).expect_refusal(1, words);
    }
    let mut worker = ferrule(&[]);
    worker.arguments = vec!["connector".into()];
    worker.expect_refusal(3, "cannot read connector");
    worker.append("connector", "name=n\nconnector.class=Datagen\n");
    worker.expect_refusal(3, "Missing required configuration \"topic\"");
}

#[test]
fn worker_settings_switch_routes_off_or_move_them() {
    let admin = Rest::new(free_port());
    let settings = [
        ("admin.listeners", &*format!("http://127.0.0.1:{}", admin.port)),
        ("topic.tracking.allow.reset", "false"),
        ("connector.client.config.override.policy", "None"),
        ("rest.advertised.host.name", "worker.example"),
    ];
    let worker = ferrule(&settings).started();
    worker.send("GET", "/admin/loggers", NONE).expect(404);
    assert_eq!(admin.get("/admin/loggers/root")["level"], "INFO");
    worker.on("PUT", "any", "/topics/reset", NONE).expect(403);
    let config = json!({ "connector.class": "Datagen", "topic": "t", "count": 0 });
    let overriding = merged(config.clone(), json!({ "producer.override.linger.ms": 1 }));
    worker.on("PUT", "n", "/config", overriding).expect_error(400, "The 'None' policy does not allow 'linger.ms'");
    worker.create("n", config);
    assert_eq!(worker.status("n")["connector"]["worker_id"], format!("worker.example:{}", worker.port));
}

#[test]
fn any_name_that_can_be_created_can_be_addressed() {
    let worker = ferrule(&[]).started();
    for name in ["a/b", "50%", "back\\slash", "a+b c", "q?x=1#y", "ü->😀", "..", "ends/", "%2F", &"long".repeat(1000)]
    {
        let config = json!({ "connector.class": "FileStreamSink", "topics": "t", "file": "out" });
        let location = worker.send("POST", "/connectors", json!({ "name": name, "config": config })).location.unwrap();
        let path = location.strip_prefix(&format!("http://127.0.0.1:{}", worker.port)).unwrap();
        assert_eq!(worker.get(path)["name"], name);
        worker.await_states(name, &["RUNNING", "RUNNING"]);
        worker.on("DELETE", name, "", NONE).expect(204);
    }
}

#[test]
fn the_example_prints_what_flowed_and_its_commands_work() {
    let dir = scratch();
    let port = free_port();
    let mut command = Command::new("examples/pipeline/run");
    command.arg(env!("CARGO_BIN_EXE_ferrule")).arg(dir.path()).env("PORT", port.to_string());
    let mut example = Process::spawn(command, &dir.path().join("log"));
    wait_until("the example's text", || example.log().contains("Ctrl-C"));
    assert!(example.log().contains("    So did this one."));
    let log = example.log();
    for line in log.lines().filter(|line| line.starts_with("    curl") || line.starts_with("    echo")) {
        let output = Command::new("bash").args(["-c", line]).env("no_proxy", "localhost").output().unwrap();
        assert!(output.status.success() && !String::from_utf8_lossy(&output.stdout).contains("error_code"), "{line}");
    }
    wait_until("the generator's records", || !Rest::new(port).records("orders").is_empty());
    wait_until("the added line", || fs::read_to_string(dir.path().join("out.txt")).unwrap().ends_with("one more\n"));
    example.signal(Signal::TERM);
    example.wait();
    assert!(example.log().contains("stopping"));
}
