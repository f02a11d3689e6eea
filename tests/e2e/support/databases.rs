//! What the tests of the database connectors share.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

pub const JDBC_SINK: &str = "io.debezium.connector.jdbc.JdbcSinkConnector";
pub const CONFLUENT_SINK: &str = "io.confluent.connect.jdbc.JdbcSinkConnector";
pub const PROJECTION: &str = "ferrule.ProjectionSinkConnector";

pub fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(100);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One database on a server.
pub struct Schema<'a> {
    pub server: &'a Database,
    pub name: String,
}

impl<'a> Schema<'a> {
    pub fn new(server: &'a Database, script: &str) -> Self {
        let schema = Self { server, name: format!("db{}", next_number()) };
        server.sql("", &format!("CREATE DATABASE {}", schema.name));
        schema.sql(script);
        schema
    }

    pub fn shared(engine: Engine, script: &str) -> Self {
        Self::new(Database::shared(engine), script)
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.server.sql(&self.name, script)
    }

    /// `expected` has `|` between values, and `;` between rows.
    #[track_caller]
    pub fn await_rows(&self, query: &str, expected: &str) {
        wait_eq(
            || {
                self.server
                    .try_sql(&self.name, query)
                    .unwrap_or_else(|error| error)
                    .replace('\t', "|")
                    .replace('\n', ";")
            },
            expected,
        );
    }

    /// Returns the config of a source whose topic prefix is the database's name.
    pub fn source(&self, more: Value) -> Value {
        let key = if self.server.engine == Engine::Postgres { "database.dbname" } else { "database.include.list" };
        source(self.server, &self.name, merged(json!({ key: self.name }), more))
    }

    pub fn sink(&self, class: &str, topics: &str, more: Value) -> Value {
        let user = if class.starts_with("io.confluent") { "connection.user" } else { "connection.username" };
        let config = json!({
            "connector.class": class, "topics": topics, "connection.url": self.server.url(&self.name), user: Database::USER,
            "connection.password": Database::PASSWORD,
        });
        merged(merged(config, json_converters(true)), more)
    }

    /// Returns the table's name as include lists and signals write it.
    pub fn table(&self, table: &str) -> String {
        format!("{}.{table}", if self.server.engine == Engine::Postgres { "public" } else { &self.name })
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.{}", self.name, self.table(table))
    }
}

pub fn json_converters(with_schemas: bool) -> Value {
    let class = "org.apache.kafka.connect.json.JsonConverter";
    let settings = json!({ "": class, ".schemas.enable": with_schemas, ".replace.null.with.default": false });
    merged(prefixed("key.converter", settings.clone()), prefixed("value.converter", settings))
}

/// Returns the config of a source that writes JSON without schemas.
pub fn source(server: &Database, prefix: &str, more: Value) -> Value {
    let (class, own) = match server.engine {
        Engine::MySql => ("mysql.MySql", json!({ "database.server.id": next_number() })),
        Engine::MariaDb => ("mariadb.MariaDb", json!({ "database.server.id": next_number() })),
        Engine::Postgres => (
            "postgresql.Postgres",
            json!({ "plugin.name": "pgoutput", "slot.name": prefix, "publication.name": prefix }),
        ),
    };
    let config = json!({
        "connector.class": format!("io.debezium.connector.{class}Connector"), "topic.prefix": prefix, "database.hostname": "localhost",
        "database.port": server.port, "database.user": Database::USER, "database.password": Database::PASSWORD,
    });
    merged(merged(merged(config, own), json_converters(false)), more)
}

pub fn upserting(more: Value) -> Value {
    merged(
        json!({ "insert.mode": "upsert", "primary.key.mode": "record_key", "delete.enabled": true, "schema.evolution": "basic" }),
        more,
    )
}

pub fn parsed(text: &Value) -> Value {
    text.as_str().map_or(NONE, |text| serde_json::from_str(text).unwrap())
}

/// Returns the topic's values, with null for a tombstone.
pub fn events(worker: &Rest, topic: &str) -> Vec<Value> {
    worker.values(topic).iter().map(parsed).collect()
}

/// Fails at once if the connector does.
#[track_caller]
pub fn await_events(worker: &Rest, connector: &str, topic: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} records on {topic}"), || {
        let status = worker.status(connector);
        assert!(status["tasks"][0]["trace"].is_null(), "{status}");
        Some(events(worker, topic)).filter(|events| events.len() >= count)
    })
}

/// Summarises events by operation and `id`, as in `r1 c2 d1 -`. A hyphen is a tombstone.
pub fn story(events: &[Value]) -> String {
    let one = |event: &Value| match (
        event["op"].as_str(),
        [&event["after"]["id"], &event["before"]["id"]].into_iter().find(|id| !id.is_null()),
    ) {
        (Some(op), id) => op.to_owned() + &id.map(Value::to_string).unwrap_or_default(),
        (None, _) => "-".into(),
    };
    events.iter().map(one).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn await_streaming(worker: &Rest, connector: &str) {
    wait_eq(
        || Some(worker.progress(connector)).map(|task| (task["reported"]["phase"].clone(), task["state"] == "FAILED")),
        Some((json!("streaming"), false)),
    );
}

pub fn counter(worker: &Rest, connector: &str, name: &str) -> u64 {
    worker.progress(connector)["counters"][name].as_u64().unwrap_or(0)
}

pub fn stop(worker: &Rest, connector: &str) {
    worker.order(connector, "stop");
    worker.await_states(connector, &["STOPPED"]);
}

/// Changes some keys, and restarts the task even if it had failed.
#[track_caller]
pub fn reconfigure(worker: &Rest, connector: &str, changes: Value) {
    stop(worker, connector);
    worker.on("PATCH", connector, "/config", changes).expect(200);
    worker.order(connector, "resume");
}

/// Validates the config, and returns the errors of all keys.
pub fn objections(worker: &Rest, config: Value) -> String {
    let path = format!("/connector-plugins/{}/config/validate", config["connector.class"].as_str().unwrap());
    let answer = worker.send("PUT", &path, merged(config, json!({ "name": "n" }))).expect(200);
    let errors =
        answer["configs"].as_array().unwrap().iter().flat_map(|entry| entry["value"]["errors"].as_array().unwrap());
    errors.map(|error| error.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

/// Returns SQL for a table `numbers` whose column `n` runs from 1 to 10,000.
pub fn numbers() -> String {
    let digits =
        format!("({})", (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION "));
    format!(
        "(SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM {digits} a, {digits} b, {digits} c, {digits} e) numbers"
    )
}

/// Makes a module of each `fn(Engine)`, with one test for each engine.
macro_rules! on_engines {
    ($engines:tt [$($function:ident),* $(,)?]) => {
        $(on_engines!(@one $function $engines);)*
    };
    (@one $function:ident [$($test:ident $engine:ident),*]) => {
        mod $function {
            $(#[test] fn $test() { super::$function(ferrule_testkit::Engine::$engine) })*
        }
    };
}
pub(crate) use on_engines;
