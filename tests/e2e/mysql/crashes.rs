//! Random writes and DDL through `kill -9` and a restart of the database, into PostgreSQL. And the example.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [the_target_ends_equal_to_the_source]);

fn random_change(random: &mut fastrand::Rng, columns: &mut Vec<String>) -> String {
    let id = random.u32(..12_000);
    let value = random.u32(..1_000_000);
    let column = columns[random.usize(..columns.len())].clone();
    match random.u8(..40) {
        0 => format!("ALTER TABLE t ADD {} INT FIRST", columns.push_mut(format!("c{}", columns.len()))),
        1 => format!("ALTER TABLE t MODIFY {column} INT AFTER id"),
        2 => "CREATE TABLE shadow LIKE t; INSERT INTO shadow SELECT * FROM t; RENAME TABLE t TO old, shadow TO t; DROP TABLE old".into(),
        3..10 => format!("DELETE FROM t WHERE id BETWEEN {id} AND {id} + 30"),
        10..14 => format!("UPDATE IGNORE t SET id = id + 12001 WHERE id BETWEEN {id} AND {id} + 10"),
        14..16 => format!("BEGIN; UPDATE t SET {column} = 0; ROLLBACK"),
        16..26 => format!("REPLACE INTO t (id, {column}, note) VALUES ({id}, {value}, 'é{value}')"),
        _ => format!("BEGIN; UPDATE t SET {column} = {value} WHERE id BETWEEN {id} AND {id} + 500; UPDATE t SET note = 'x' WHERE id = {id}; COMMIT"),
    }
}

fn the_target_ends_equal_to_the_source(engine: Engine) {
    let flags: &[_] = match engine {
        Engine::MySql => {
            &["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--loose-binlog-transaction-compression=ON"]
        }
        _ => &["--log-bin-compress=ON", "--log-bin-compress-min-len=20"],
    };
    let mut server = Database::start(engine, flags);
    let target = Schema::shared(Engine::Postgres, "");
    server.sql("", &format!("CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY, c0 INT, note TEXT); INSERT INTO t SELECT n, n, 'a' FROM {}", numbers()));
    let mut worker = ferrule(&[]).started();
    worker.create(
        "source",
        source(
            &server,
            "p",
            merged(
                json_converters(true),
                json!({ "table.include.list": "d.t", "rate.limit.records.per.second": 15_000 }),
            ),
        ),
    );
    worker.create(
        "sink",
        target.sink(JDBC_SINK, "p.d.t", upserting(json!({ "exactly.once.enabled": engine == Engine::MySql }))),
    );
    let mut random = fastrand::Rng::with_seed(7);
    let mut columns = vec!["c0".to_owned()];
    for round in 0..if is_full_run() { 24 } else { 6 } {
        let is_over = AtomicBool::new(false);
        let changes = AtomicU32::new(0);
        let goal = random.u64(1..4000);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !is_over.load(SeqCst) || changes.load(SeqCst) < 10 {
                    server.sql("d", &random_change(&mut random, &mut columns));
                    changes.fetch_add(1, SeqCst);
                }
            });
            let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                wait_until("some records", || counter(&worker, "source", "records_read") >= goal)
            }));
            is_over.store(true, SeqCst);
            assert!(read.is_ok(), "{}", worker.status("source"));
            if round % 6 != 3 {
                worker.start();
            }
        });
        if round % 6 == 3 {
            server.stop();
            server.start_again();
        }
    }
    server.sql("d", "INSERT INTO t (id) VALUES (-1)");
    let query = |table: &str| format!("SELECT id, note, {} FROM {table} ORDER BY id", columns.join(", "));
    let expected = server.sql("d", &query("t"));
    wait_until("the last row", || {
        assert!(
            ["source", "sink"].iter().all(|name| worker.status(name)["tasks"][0]["state"] != "FAILED"),
            "{}",
            worker.get("/connectors?expand=status")
        );
        target.server.try_sql(&target.name, &query("p_d_t")).is_ok_and(|rows| rows.starts_with("-1\t"))
    });
    wait_eq(
        || {
            target
                .sql(&query("p_d_t"))
                .lines()
                .zip(expected.lines())
                .find(|(a, b)| a != b)
                .map(|(a, b)| format!("{a} / {b}"))
        },
        None::<String>,
    );
    assert_eq!(target.sql("SELECT count(*) FROM p_d_t"), expected.lines().count().to_string());
}

#[test]
fn the_example_replicates_mysql_to_postgres_with_no_broker() {
    let [mysql, postgres] = [Engine::MySql, Engine::Postgres].map(|engine| Schema::shared(engine, ""));
    mysql.sql("CREATE TABLE orders (id INT PRIMARY KEY, total DECIMAL(5,2), note VARCHAR(9) DEFAULT 'none'); INSERT INTO orders VALUES (1, 1.5, 'a'), (2, 2, NULL)");
    let mut worker = ferrule(&[]);
    let file = |name: &str| format!("{}/examples/mysql-to-postgres/{name}.properties", env!("CARGO_MANIFEST_DIR"));
    worker.append("worker", std::fs::read_to_string(file("worker")).unwrap().replace("8083", &worker.port.to_string()));
    let user = Database::USER;
    let password = Database::PASSWORD;
    let variables = format!(
        "env MYSQL_HOST=localhost MYSQL_PORT={} MYSQL_DATABASE={} MYSQL_USER={user} MYSQL_PASSWORD={password} POSTGRES_URL={} POSTGRES_USER={user} POSTGRES_PASSWORD={password}",
        mysql.server.port,
        mysql.name,
        postgres.server.url(&postgres.name)
    );
    (worker.wrapper, worker.arguments) =
        (variables.split(' ').map(Into::into).collect(), vec![file("source"), file("sink")]);
    worker.spawn_with("worker");
    postgres.await_rows("SELECT * FROM orders ORDER BY id", "1|1.50|a;2|2.00|NULL");
    mysql.sql("DELETE FROM orders WHERE id = 1; ALTER TABLE orders ADD day DATE; UPDATE orders SET day = '2024-02-29'");
    postgres.await_rows("SELECT * FROM orders", "2|2.00|NULL|2024-02-29");
    mysql.sql("TRUNCATE orders; CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (7)");
    postgres.await_rows("SELECT (SELECT count(*) FROM orders), id FROM later", "0|7");
}
