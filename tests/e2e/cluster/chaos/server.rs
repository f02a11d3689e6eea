//! A database that the workers reach through a relay, and that can fail over.

use std::sync::RwLock;

use crate::support::databases::*;
use crate::support::*;

pub struct Server {
    pub engine: Engine,
    /// The name of both the database and the source connector.
    pub name: String,
    pub topic: String,
    pub relay: Relay,
    /// A failover holds this lock, so that no write goes to a primary that is being replaced.
    primary: RwLock<Database>,
}

impl Server {
    pub fn start(engine: Engine) -> Self {
        let flags: &[&str] = match engine {
            Engine::Postgres => &["--sync_replication_slots=on"],
            _ => &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
        };
        let primary = Database::start(engine, flags);
        let schema = Schema::new(&primary, "CREATE TABLE t (id INT PRIMARY KEY, n INT)");
        let topic = schema.topic("t");
        let name = schema.name;
        Self { engine, name, topic, relay: Relay::to(primary.port), primary: primary.into() }
    }

    pub fn with_schema<T>(&self, use_schema: impl FnOnce(&Schema<'_>) -> T) -> T {
        use_schema(&Schema { server: &self.primary.read().unwrap(), name: self.name.clone() })
    }

    pub fn source(&self) -> Value {
        self.with_schema(|schema| {
            let mut more = json!({ "database.port": self.relay.port, "table.include.list": schema.table("t") });
            if self.engine == Engine::Postgres {
                more["slot.failover"] = true.into();
            }
            schema.source(merged(json_converters(true), more))
        })
    }

    /// Returns the config of a sink that writes the table `target`.
    pub fn sink(&self, topic: &str, exactly_once: bool) -> Value {
        self.with_schema(|schema| {
            let url = schema.server.url(&self.name).replace(&schema.server.port.to_string(), &self.relay.port.to_string());
            let more = json!({ "connection.url": url, "collection.name.format": "target", "exactly.once.enabled": exactly_once });
            schema.sink(JDBC_SINK, topic, upserting(more))
        })
    }

    pub fn newest_row_in_target(&self) -> u64 {
        let newest = self.primary.read().unwrap().try_sql(&self.name, "SELECT max(id) FROM target");
        newest.ok().and_then(|id| id.parse().ok()).unwrap_or(0)
    }

    /// Promotes a standby that has every commit, as after synchronous replication. The workers see a crash.
    pub fn fail_over(&self) {
        let standby = self.primary.read().unwrap().standby();
        if self.engine == Engine::Postgres {
            // A copied slot is usable once the primary's has moved past a snapshot that the standby has seen.
            wait_until("the standby's copy of the slot", || {
                self.primary.read().unwrap().sql("", "SELECT pg_log_standby_snapshot()");
                standby.sql("", "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == "1"
            });
        }
        let mut primary = self.primary.write().unwrap();
        self.relay.cut();
        let sessions = match self.engine {
            Engine::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE usename = 'ferrule' AND xact_start IS NOT NULL"
            }
            _ => "SELECT count(*) FROM information_schema.processlist WHERE user = 'ferrule' AND command = 'Query'",
        };
        wait_until("the last commit of a sink", || primary.sql("", sessions) == "0");
        standby.catch_up_with(&primary);
        primary.kill();
        standby.promote();
        self.relay.redirect(standby.port);
        self.relay.mend();
        *primary = standby;
    }
}
