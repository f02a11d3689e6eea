//! Short class names, and classes that Ferrule lacks.

use crate::support::databases::objections;
use crate::support::*;

#[test]
fn a_missing_class_is_refused_with_the_nearest_and_a_short_name_follows_the_keys() {
    let worker = ferrule(&[]).started();
    let connectors = [
        (
            json!({ "connector.class": "DatagenConnector", "quickstart": "users", "kafka.topic": "t" }),
            "ferrule.DatagenConnector",
        ),
        (
            json!({ "connector.class": "HttpSinkConnector", "http.api.url": "http://127.0.0.1:1" }),
            "ferrule.HttpSinkConnector",
        ),
        (
            json!({ "connector.class": "io.aiven.connect.jdbc.JdbcSinkConnector" }),
            "io.confluent.connect.jdbc.JdbcSinkConnector",
        ),
        (
            json!({ "connector.class": "io.debezium.connector.postgres.PostgresConnector" }),
            "io.debezium.connector.postgresql.PostgresConnector",
        ),
        (
            json!({ "connector.class": "com.github.jcustenborder.kafka.connect.spooldir.SpoolDirCsvSourceConnector" }),
            "org.apache.kafka.connect.file.FileStreamSourceConnector",
        ),
    ];
    for (config, nearest) in connectors {
        worker
            .on("PUT", "n", "/config", config)
            .expect_error(400, &format!("The nearest that Ferrule has is {nearest}"));
    }
    let others = [
        (
            json!({ "value.converter": "ProtobufConverter", "value.converter.protoClassName": "a.B" }),
            "is io.confluent.connect.protobuf.ProtobufConverter",
        ),
        (json!({ "transforms": "t", "transforms.t.type": "org.apache.kafka.connect.transforms.Cast" }), "Cast$Key or"),
        (
            json!({ "transforms": "t", "transforms.t.type": "Filter", "transforms.t.language": "jsr223.groovy" }),
            "condition",
        ),
    ];
    for (settings, words) in others {
        let found = objections(&worker, merged(json!({ "connector.class": "Datagen", "topic": "t" }), settings));
        assert!(found.contains(words), "{found}");
    }
    for (key, class) in
        [("connection.user", "io.confluent.connect.jdbc"), ("connection.username", "io.debezium.connector.jdbc")]
    {
        let url = format!("jdbc:postgresql://127.0.0.1:{}/db", free_port());
        let config = json!({ "name": "n", "connector.class": "JdbcSinkConnector", "topics": "t", "connection.url": url, key: "me" });
        let plan = worker.send("POST", "/ferrule/v1/plan", json!({ "name": "n", "config": config })).expect(200);
        assert!(plan.to_string().contains(&format!("{class}.JdbcSinkConnector")), "{plan}");
    }
}
