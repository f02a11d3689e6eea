//! MySQL through Kafka into a projection in PostgreSQL: snapshot, replay, bindings, a crash, a backlog, DDL and a rebuild.
//! The numbers are those of the 22 checks in the lab of `github.com/Aias00/cdc-data-pipeline-book`.

use crate::support::databases::*;
use crate::support::*;

const OVERRIDE: &str = "SELECT * FROM inventory.products WHERE SLEEP(0.003) = 0";
const TOPIC: &str = "book.inventory.products";

struct Lab {
    mysql: Database,
    postgres: Schema<'static>,
    worker: Worker,
}

impl Lab {
    fn capture(&self, name: &str, prefix: &str, more: Value) {
        let config = json!({
            "database.user": "cdc", "database.include.list": "inventory", "table.include.list": "inventory.products",
            "schema.history.internal.kafka.bootstrap.servers": Kafka::shared().address, "schema.history.internal.kafka.topic": format!("{prefix}-history"),
            "include.schema.changes": false, "heartbeat.interval.ms": 1000, "topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 1,
        });
        self.worker.create(name, source(&self.mysql, prefix, merged(config, more)));
    }

    fn project(&self, name: &str, generation: &str, topic: &str, more: Value) {
        let config = merged(json_converters(false), json!({ "projection.generation": generation }));
        self.worker.create(name, self.postgres.sink(PROJECTION, topic, merged(config, more)));
    }

    fn documents(&self, generation: &str) -> Vec<Value> {
        let sql = format!(
            "SELECT document FROM ferrule_projection WHERE generation = '{generation}' AND NOT deleted ORDER BY id::bigint"
        );
        self.postgres.sql(&sql).lines().map(|line| line.parse().unwrap()).collect()
    }

    fn rows(&self) -> Vec<Value> {
        let members = self.mysql.sql("", "SELECT GROUP_CONCAT(QUOTE(column_name), ',', column_name) FROM information_schema.columns WHERE table_schema = 'inventory'");
        self.mysql
            .sql("inventory", &format!("SELECT JSON_OBJECT({members}) FROM products ORDER BY id"))
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    }

    fn position_query(name: &str) -> String {
        format!("SELECT next_offset FROM ferrule_positions WHERE consumer_group = 'connect-{name}'")
    }

    #[track_caller]
    fn reconciles(&self, name: &str, generation: &str, records: usize) {
        self.postgres.await_rows(&Self::position_query(name), &records.to_string());
        assert!(self.documents(generation) == self.rows(), "{generation} differs from the source");
    }

    fn all_tables(&self) -> String {
        ["ferrule_projection", "ferrule_projection_bindings", "ferrule_positions"]
            .map(|table| {
                self.postgres.sql(&format!("SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t"))
            })
            .concat()
    }
}

fn count(events: &[Value], op: &str) -> usize {
    events.iter().filter(|event| event["op"] == op).count()
}

#[test]
fn all_22_checks_of_the_lab_pass() {
    let mysql = Database::start(Engine::MySql, &[]);
    let postgres = Schema::shared(Engine::Postgres, "");
    mysql.sql("", &format!(
        "CREATE USER cdc IDENTIFIED BY '{}'; GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT, LOCK TABLES ON *.* TO cdc;
         CREATE DATABASE inventory; USE inventory;
         CREATE TABLE products (id BIGINT PRIMARY KEY, sku VARCHAR(64), price_cents INT, active TINYINT, revision INT);
         INSERT INTO products SELECT n, CONCAT('SKU-', n), 100 + n, 1, 0 FROM {} WHERE n <= 2000", Database::PASSWORD, numbers()));
    let settings = [
        ("bootstrap.servers", &*Kafka::shared().address),
        ("consumer.session.timeout.ms", "4000"),
        ("consumer.heartbeat.interval.ms", "200"),
    ];
    let mut lab = Lab { mysql, postgres, worker: ferrule(&settings).started() };
    assert!(lab.worker.get("/connector-plugins").to_string().contains("MySqlConnector"));

    // 1
    lab.capture(
        "book-source",
        "book",
        prefixed(
            "snapshot.select.statement.overrides",
            json!({ "": "inventory.products", ".inventory.products": OVERRIDE }),
        ),
    );
    let scanning = || {
        lab.mysql
            .sql("", "SHOW FULL PROCESSLIST")
            .lines()
            .find(|line| line.ends_with(OVERRIDE))
            .map(|line| line.split('\t').next().unwrap().to_owned())
    };
    let connection = wait_for("the snapshot's query", scanning);
    lab.mysql.sql("inventory", "INSERT INTO products VALUES (3001, 'NEW', 1, 1, 0); UPDATE products SET revision = 1 WHERE id = 1; DELETE FROM products WHERE id = 2");
    assert_eq!(scanning(), Some(connection));
    // 2, 3
    let first = await_events(&lab.worker, "book-source", TOPIC, 2004);
    assert_eq!((count(&first, "r"), story(&first[2000..])), (2000, "c3001 u1 d2 -".into()));
    assert!(first[0]["source"]["file"].is_string() && first[0]["source"]["pos"].as_u64() > Some(0));
    // 4
    lab.project("live", "live", TOPIC, json!({}));
    lab.reconciles("live", "live", 2004);
    // 5, 6
    stop(&lab.worker, "live");
    let before = lab.all_tables();
    lab.worker.on("DELETE", "live", "/offsets", NONE).expect(200);
    lab.worker.order("live", "resume");
    wait_eq(|| counter(&lab.worker, "live", "records_read"), 2004);
    lab.reconciles("live", "live", 2004);
    assert_eq!(lab.all_tables(), before);
    // 7
    stop(&lab.worker, "live");
    for (name, generation, group, topic) in [
        ("generation", "new", "connect-live", TOPIC),
        ("group", "live", "other", TOPIC),
        ("topic", "live", "connect-live", "other"),
    ] {
        lab.project(name, generation, topic, json!({ "consumer.override.group.id": group }));
        lab.worker.await_failure(name, "the binding does not match");
        lab.worker.on("DELETE", name, "", NONE).expect(204);
    }
    assert_eq!(lab.all_tables(), before);
    // 8, 9, 10: the database holds up every record after the first.
    lab.postgres.sql("CREATE FUNCTION hold() RETURNS trigger AS $$ BEGIN RAISE lock_not_available; END $$ LANGUAGE plpgsql;
         CREATE TRIGGER hold BEFORE INSERT ON ferrule_projection FOR EACH ROW WHEN (NEW.source_offset > 0) EXECUTE FUNCTION hold()");
    lab.project("crash", "crash", TOPIC, json!({ "consumer.override.max.poll.records": 1 }));
    wait_eq(|| lab.worker.progress("crash")["waiting_on"].clone(), "retry");
    assert_eq!((lab.postgres.sql(&Lab::position_query("crash")), lab.documents("crash").len()), ("1".into(), 1));
    assert_eq!(lab.worker.offsets("crash"), [NONE; 0]);
    lab.worker.process().signal(Signal::KILL);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&lab.worker.process().wait()), Some(9));
    // 11, 12
    lab.postgres.sql("DROP TRIGGER hold ON ferrule_projection");
    lab.worker.start();
    lab.reconciles("crash", "crash", 2004);
    wait_eq(|| counter(&lab.worker, "crash", "records_read"), 2003);
    lab.worker.on("DELETE", "crash", "", NONE).expect(204);
    // 13
    lab.mysql.sql("inventory", "UPDATE products SET revision = 5 WHERE id BETWEEN 101 AND 200; DELETE FROM products WHERE id = 3; INSERT INTO products VALUES (3002, 'LATE', 1, 0, 0)");
    let backlog = await_events(&lab.worker, "book-source", TOPIC, 2107).split_off(2004);
    assert_ne!(lab.documents("live"), lab.rows());
    // 14, 15
    assert_eq!((count(&backlog, "u"), count(&backlog, "d")), (100, 1));
    lab.worker.order("live", "resume");
    lab.reconciles("live", "live", 2107);
    wait_eq(|| counter(&lab.worker, "live", "records_read"), 103);
    // 16, 17, 18: ALTER sends no rows, so the old documents get the column by hand.
    lab.postgres
        .sql(r#"UPDATE ferrule_projection SET document = document || '{"note": null}' WHERE generation = 'live'"#);
    lab.mysql.sql(
        "inventory",
        "ALTER TABLE products ADD note VARCHAR(80); UPDATE products SET note = 'evolved' WHERE id = 1",
    );
    assert_eq!(story(&await_events(&lab.worker, "book-source", TOPIC, 2108)[2107..]), "u1");
    lab.reconciles("live", "live", 2108);
    assert_eq!(lab.documents("live")[0]["note"], "evolved");
    // 19, 20, 21
    lab.capture("book-rebuild", "rebuild", json!({}));
    assert_eq!(
        count(&await_events(&lab.worker, "book-rebuild", "rebuild.inventory.products", 2000), "r"),
        lab.rows().len()
    );
    lab.project("rebuilt", "rebuilt", "rebuild.inventory.products", json!({}));
    lab.reconciles("rebuilt", "rebuilt", 2000);
    assert!(lab.documents("live") == lab.documents("rebuilt"));
    // 22
    ["book-source", "book-rebuild"]
        .into_iter()
        .for_each(|name| assert_eq!(lab.worker.states(name), ["RUNNING", "RUNNING"]));
}
