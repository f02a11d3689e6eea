//! The JDBC source, beside Ferrule's own snapshot of the same table.

use ferrule_testkit::{Database, Engine, Kafka};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::databases::{ROWS, converters, fill, server, source, topic, with};
use crate::report::Report;
use crate::rounds::{end_offset, fastest, measure, reader, require_share};

pub fn jdbc_source(kafka: &Kafka, report: &mut Report) {
    let server = server(Engine::Postgres);
    fill(&server, ROWS);
    let mut worker = Contender::Ferrule.worker(Some(kafka)).started();
    let mut run = |name: &str, topic: &str, config: Value| {
        kafka.create_topic(topic, 1);
        let reader = reader(kafka);
        let round = measure(&mut worker, name, config, ROWS, ROWS, |_| end_offset(&reader, topic));
        assert_eq!(end_offset(&reader, topic), ROWS);
        drop(reader);
        kafka.delete_topic(topic);
        round
    };
    let snapshot = fastest(|name| run(name, &topic(&server, name), source(Contender::Ferrule, kafka, &server, name)));
    let polling = fastest(|round| {
        let name = format!("jdbc-{round}-");
        let config = json!({
            "connector.class": "io.confluent.connect.jdbc.JdbcSourceConnector", "connection.url": server.url("shop"),
            "connection.user": Database::USER, "connection.password": Database::PASSWORD, "topic.prefix": name,
            "mode": "incrementing", "incrementing.column.name": "id", "table.whitelist": "orders",
        });
        run(&name, &format!("{name}orders"), with(config, converters(false)))
    });
    require_share(report, 0.8, ("the JDBC source", polling), ("postgres-snapshot", snapshot));
}
