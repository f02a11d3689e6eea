//! `ferrule plugin check`.

use std::process::Command;

use crate::jdbc_source::jdbc_source;
use crate::polling::{DRIVER, Kind, Site, db2_driver};
use crate::sinks::documents::Shelf;
use crate::sinks::sql::row;
use crate::support::databases::*;
use crate::support::web_server::{Reply, WebServer};
use crate::support::*;
use crate::{mirroring, mongodb};

/// No stand-in speaks HANA's SQL. The code that it shares is checked as `ferrule.PostgresTriggerConnector`.
const WITHOUT_SERVER: &str = "ferrule.HanaConnector";

/// Returns the exit code and everything that was printed.
fn check(plugin: &str, arguments: &[String]) -> (i32, String) {
    let file = target_dir().join(format!("guest/wasm32-unknown-unknown/guest/{plugin}.wasm"));
    let output = Command::new(env!("CARGO_BIN_EXE_ferrule"))
        .args(["plugin", "check"])
        .arg(file)
        .args(arguments)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Writes connector files for the plugins that need a database, and returns the arguments that name them.
fn arguments(plugin: &str, dir: &std::path::Path) -> Vec<String> {
    let file = |(number, content): (usize, Value)| {
        std::fs::write(dir.join(format!("{plugin}{number}.json")), content.to_string()).unwrap();
        dir.join(format!("{plugin}{number}.json")).to_str().unwrap().to_owned()
    };
    let files = |configs: Vec<Value>| {
        configs
            .into_iter()
            .map(|config| merged(config, json!({ "name": "n" })))
            .enumerate()
            .map(file)
            .collect::<Vec<_>>()
    };
    let rows = || {
        vec![
            "--records".into(),
            file((
                9,
                (0..9).map(|id| row(id, "a")).map(|(key, value)| json!({ "key": key, "value": value })).collect(),
            )),
        ]
    };
    match plugin {
        "mysql" => {
            let script = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4), (5)";
            files(
                [Engine::MySql, Engine::MariaDb].map(|engine| Schema::shared(engine, script).source(json!({}))).into(),
            )
        }
        "postgres" => files(vec![
            Schema::shared(Engine::Postgres, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
                .source(json!({})),
        ]),
        "db2" | "triggers" => {
            let site = Site::new(if plugin == "db2" { Kind::Db2 } else { Kind::Triggers });
            site.run("INSERT INTO $t (id) VALUES (1), (2), (3)");
            site.settle();
            let drivers = [format!("--odbc-driver=db2={}", db2_driver()), format!("--odbc-driver=postgresql={DRIVER}")];
            [files(vec![site.source(json!({}))]), drivers.into()].concat()
        }
        "debezium" => {
            let route = json!({ "topic.regex": ".*-(.*)", "topic.replacement": "$1" });
            let router = |name| merged(json!({ "connector.class": name }), route.clone());
            let others = [
                json!({ "connector.class": "HeaderToValue", "headers": "h", "fields": "f", "operation": "copy" }),
                json!({ "connector.class": "SchemaChangeEventFilter", "schema.change.event.exclude.list": "DROP" }),
                json!({ "connector.class": "TimezoneConverter", "converted.timezone": "Asia/Tokyo" }),
                json!({ "connector.class": "PartitionRouting", "partition.payload.fields": "change.id", "partition.topic.num": 2 }),
            ];
            let routers = ["ByLogicalTableRouter", "ToLogicalTopicRouter"].map(router);
            [files(routers.into_iter().chain(others).collect()), rows()].concat()
        }
        "sql" => {
            let settings =
                upserting(json!({ "pk.mode": "record_key", "auto.create": true, "projection.generation": "g" }));
            let classes = [JDBC_SINK, "io.confluent.connect.jdbc.JdbcSinkConnector", PROJECTION];
            let configs = classes
                .map(|class| Schema::shared(Engine::Postgres, "").sink(class, "ferrule-check", settings.clone()));
            [files(configs.into()), rows()].concat()
        }
        "documents" => {
            let store = Shelf::pgvector().settings(Embedder::shared());
            [files(vec![merged(store, json!({ "topics": "ferrule-check" }))]), rows()].concat()
        }
        "http" => {
            let url = format!("{}/${{topic}}", WebServer::start(|_| Reply::status(204)).url);
            files(vec![json!({ "connector.class": "HttpSink", "http.url": url, "topics": "ferrule-check" })])
        }
        "lake" => {
            let lake = Lake::shared();
            let topic = json!({ "topics": "ferrule-check" });
            let table = |vendor: &str, class: &str| {
                let own = json!({ "connector.class": class, "iceberg.tables": format!("check.{vendor}"), "iceberg.tables.upsert-mode-enabled": true });
                merged(merged(Lake::iceberg_sink(lake.catalog.port, lake.store_port), own), topic.clone())
            };
            let configs = vec![
                merged(merged(lake.s3_sink("check", lake.store_port), json!({ "flush.size": 4 })), topic.clone()),
                table("apache", "org.apache.iceberg.connect.IcebergSinkConnector"),
                table("tabular", "io.tabular.iceberg.connect.IcebergSinkConnector"),
            ];
            // The plugin's transforms take only change events.
            let event = |id: u32| {
                let value = json!({ "op": "c", "before": null, "after": { "id": id }, "source": { "db": "d", "table": "t" }, "ts_ms": 1 });
                json!({ "key": { "id": id }, "value": value })
            };
            [files(configs), vec!["--records".into(), file((9, (0..9).map(event).collect()))]].concat()
        }
        "mongodb" => {
            let server = MongoDb::shared();
            let name = mongodb::new_name();
            server.insert(&name, "c", mongodb::with_ids(0..5));
            let sink = mongodb::mongo_sink(server, &format!("{name}copy"), "ferrule-check", json!({}));
            [files(vec![mongodb::capture(server, &name, json!({})), sink]), rows()].concat()
        }
        "jdbc-source" => {
            let schema =
                Schema::shared(Engine::Postgres, "CREATE TABLE t (id SERIAL); INSERT INTO t VALUES (1), (2), (3)");
            files(vec![jdbc_source(&schema, "incrementing", json!({}))])
        }
        "search" => {
            let classes = [
                "confluent.connect.elasticsearch.Elasticsearch",
                "aiven.kafka.connect.opensearch.OpenSearch",
                "aiven.kafka.connect.opensearch.Opensearch",
            ];
            let own = |class| json!({ "connector.class": format!("io.{class}SinkConnector"), "key.ignore": true });
            [files(classes.map(|class| merged(OpenSearch::shared().sink("ferrule-check"), own(class))).into()), rows()]
                .concat()
        }
        "mirror" => {
            mirroring::mirror_a_consumed_topic("check");
            files(
                ["Source", "Checkpoint", "Heartbeat"].map(|class| mirroring::mirror(class, "check", json!({}))).into(),
            )
        }
        "join" => {
            let config = json!({
                "connector.class": "ferrule.LookupJoin", "dimension.topic": "t", "dimension.ready": "caught-up",
                "dimension.key": "id", "fact.key": "id", "join.fields": "city",
            });
            [files(vec![config]), rows()].concat()
        }
        _ => Vec::new(),
    }
}

#[test]
fn every_bundled_plugin_passes() {
    let dir = scratch();
    let printed: String = (env!("BUNDLED_PLUGINS").split(','))
        .map(|name| {
            let (code, printed) =
                check(&format!("ferrule_plugin_{}", name.replace('-', "_")), &arguments(name, dir.path()));
            let not_run = Vec::from_iter(printed.lines().filter(|line| line.starts_with("NOT RUN")));
            assert!(not_run.iter().all(|line| line.contains(WITHOUT_SERVER)), "{printed}");
            assert_eq!(code, if not_run.is_empty() { 0 } else { 2 }, "{printed}");
            printed
        })
        .collect();
    for plugin in ferrule(&[]).started().get("/connector-plugins").as_array().unwrap() {
        let class = plugin["class"].as_str().unwrap();
        let check = if plugin["type"] == "source" { "resume" } else { "redelivery" };
        let checks = if class == WITHOUT_SERVER { &["definition"][..] } else { &[check, "definition", "stop"] };
        assert!(checks.iter().all(|check| printed.contains(&format!("ok      {class} {check}"))), "{printed}");
    }
}

#[test]
fn a_broken_plugin_fails_each_check_with_the_reason() {
    let (code, printed) = check("ferrule_test_broken", &[]);
    let expected = [
        "FAILED  test.Hasty definition: 'topic' has a default that it does not accept",
        "FAILED  test.Hasty resume: 1 records are missing after a restart with {} at {\"next\":2}",
        "FAILED  test.Hasty stop: stop took longer than 2 s",
        "FAILED  test.Brittle redelivery: after a crash before the flush: it has been written before",
        "FAILED  test.Careless new topic: it skips to offset",
        "FAILED  test.Careless leftovers: the file marks is still there after it was removed",
        "FAILED  test.Hoarder redelivery: the same records gave 49 outputs, and then 50",
        "NOT RUN test.Needy config: Missing required configuration \"account\"",
    ];
    assert!(code == 1 && expected.iter().all(|line| printed.contains(line)), "{printed}");

    let dir = scratch();
    let [config, records] =
        [("config", "name=n\r\nconnector.class=Needy\r\naccount=a\r\n"), ("records", r#"[{"value": {"a": 1}}]"#)].map(
            |(name, text)| {
                std::fs::write(dir.path().join(name), text).unwrap();
                dir.path().join(name).to_str().unwrap().to_owned()
            },
        );
    let (_, printed) = check("ferrule_test_broken", &[config, "--records".into(), records]);
    assert!(printed.contains("ok      test.Needy redelivery: 1 records, twice"), "{printed}");

    let (code, printed) = check("missing", &[]);
    assert!(code == 1 && printed.contains("cannot read"), "{printed}");
}
