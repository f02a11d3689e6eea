//! The SQL sinks.

mod comparison;
mod evolution;
mod failures;
mod keyless_json;
mod names;
mod positions;
mod projection;
mod silence;
mod values;
mod writes;

use crate::support::databases::*;
use crate::support::*;

/// A worker on the shared broker, a database, and a topic that is named after the database.
pub struct Rig<'a> {
    pub db: Schema<'a>,
    pub worker: Worker,
}

impl<'a> Rig<'a> {
    pub fn new(server: &'a Database, script: &str) -> Self {
        let db = Schema::new(server, script);
        let kafka = Kafka::shared();
        kafka.create_topic(&db.name, 1);
        Self { db, worker: ferrule(&[("bootstrap.servers", &kafka.address)]).started() }
    }

    /// Starts a sink that writes the table `t`, and is named after the database.
    pub fn start(&self, class: &str, more: Value) {
        self.worker.create(
            &self.db.name,
            self.db.sink(class, &self.db.name, merged(json!({ "table.name.format": "t" }), more)),
        );
    }

    pub fn send(&self, records: &[(Value, Value)]) {
        Kafka::shared().produce(&self.db.name, 0, records);
    }

    pub fn counter(&self, name: &str) -> u64 {
        counter(&self.worker, &self.db.name, name)
    }

    #[track_caller]
    pub fn await_offset(&self, offset: u64) {
        wait_eq(|| self.worker.offsets(&self.db.name), [json!({ "kafka_offset": offset })]);
    }
}

/// Adds a schema in which integers are required, and all other fields are optional strings.
pub fn typed(payload: Value) -> Value {
    let field = |(name, value): (_, &Value)| json!({ "field": name, "type": if value.is_i64() { "int32" } else { "string" }, "optional": !value.is_i64() });
    let fields: Vec<_> = payload.as_object().unwrap().iter().map(field).collect();
    json!({ "schema": { "type": "struct", "fields": fields }, "payload": payload })
}

pub fn row(id: i32, name: &str) -> (Value, Value) {
    (typed(json!({ "id": id })), typed(json!({ "id": id, "name": name })))
}

pub fn tombstone(id: i32) -> (Value, Value) {
    (typed(json!({ "id": id })), NONE)
}
