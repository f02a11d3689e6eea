//! Writes the same captured events with Debezium's sink and with Ferrule's.

use std::collections::BTreeMap;

use crate::mysql::comparison::SCRIPTS;
use crate::support::comparison::{Answers, assert_agree, real_debezium, recorded};
use crate::support::databases::*;
use crate::support::*;

const TABLES: [&str; 3] = ["types", "defaults", "pairs"];
/// Debezium's sink fails on these columns.
const UNWRITABLE: &str = "shape,spot,clock,bit9,zoned,zoned3,huge";
const PREFIXES: [&str; 2] = ["plain", "propagated"];

/// Returns each column's definition and values, by engine, table and column.
fn write_all(worker: &Worker, origin: &Schema<'_>) -> Answers {
    let mut answers = Answers::new();
    for engine in [Engine::Postgres, Engine::MySql, Engine::MariaDb] {
        let db = Schema::shared(engine, "");
        let topics = PREFIXES.map(|prefix| TABLES.map(|table| format!("{prefix}.{}.{table}", origin.name))).concat();
        let unwritable = if engine == Engine::MariaDb { format!("{UNWRITABLE},doc") } else { UNWRITABLE.into() };
        let settings = json!({ "collection.name.format": "${source.name}_${source.table}", "quote.identifiers": true, "field.exclude.list": unwritable, "errors.strict": false });
        worker.create(&db.name, db.sink(JDBC_SINK, &topics.join(","), upserting(settings)));
        wait_until("every record", || {
            assert!(worker.status(&db.name)["tasks"][0]["trace"].is_null(), "{}", worker.status(&db.name));
            worker.offsets(&db.name).iter().filter_map(|offset| offset["kafka_offset"].as_u64()).sum::<u64>()
                == 2 * (5 + 1 + 2)
        });
        worker.on("DELETE", &db.name, "", NONE).expect(204);
        let columns = match engine {
            Engine::Postgres => {
                "SELECT relname, attname, attnum, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid), attnum = ANY (indkey) \
                 FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid JOIN pg_index ON indrelid = attrelid \
                 LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE relnamespace = 'public'::regnamespace AND attnum > 0"
            }
            _ => {
                "SELECT table_name, column_name, ordinal_position, column_type, is_nullable, column_default, column_key FROM information_schema.columns WHERE table_schema = DATABASE()"
            }
        };
        for line in db.sql(columns).lines().filter(|line| !line.starts_with("ferrule_")) {
            let [table, column, definition] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let is_binary = ["binary", "blob", "bit", "point"].iter().any(|word| definition.contains(word));
            let value = if engine == Engine::Postgres {
                format!("\"{column}\"")
            } else if is_binary {
                format!("HEX(`{column}`)")
            } else {
                format!("`{column}`")
            };
            let values = db.sql(&format!(
                "SELECT {value} FROM {table} ORDER BY {}",
                if table.ends_with("pairs") { "a" } else { "id" }
            ));
            answers.insert(format!("{engine:?} {table} {column}"), json!([definition.replace('\t', " "), values]));
        }
    }
    answers
}

#[test]
fn the_tables_agree_with_those_of_debeziums_sink() {
    let origin = Schema::shared(Engine::MySql, SCRIPTS[0].split_once("USE shop;").unwrap().1);
    let ours = ferrule(&[("bootstrap.servers", &Kafka::shared().address)]).started();
    for prefix in PREFIXES {
        let settings = json!({ "topic.prefix": prefix, "snapshot.mode": "initial_only", "column.propagate.source.type": if prefix == "plain" { "" } else { ".*" },
            "errors.strict": false, "enable.time.adjuster": true, "bigint.unsigned.handling.mode": "long" });
        ours.create(prefix, origin.source(merged(json_converters(true), settings)));
        await_events(&ours, prefix, &format!("{prefix}.{}.types", origin.name), 5);
    }
    let theirs = recorded("jdbc", || write_all(&real_debezium(), &origin));
    let is_bits = |label: &&String| label.ends_with("bit12") || label.ends_with("bit64");
    let differences: BTreeMap<_, _> =
        theirs.keys().filter(is_bits).map(|label| (label.clone(), "bit-order".into())).collect();
    assert_agree(&theirs, &write_all(&ours, &origin), &differences);

    // The columns that the comparison omits must arrive unchanged.
    let fields = "id,shape,spot,clock,bit9,bit12,bit64,zoned,huge,doc";
    let topics = ["types", "defaults"].map(|table| format!("plain.{}.{table}", origin.name)).join(",");
    let [mysql, mariadb, postgres] = [Engine::MySql, Engine::MariaDb, Engine::Postgres].map(|engine| {
        let db = Schema::shared(engine, "");
        let fields = if engine == Engine::Postgres { fields.replace("shape,", "") } else { fields.into() };
        ours.create(
            &db.name,
            db.sink(
                JDBC_SINK,
                &topics,
                upserting(json!({ "collection.name.format": "${source.table}", "field.include.list": fields, "errors.strict": false })),
            ),
        );
        db
    });
    let query = "SELECT HEX(shape), HEX(spot), clock + 0e0, bit12 + 0, HEX(bit64), FLOOR(UNIX_TIMESTAMP(zoned)), huge, doc FROM types WHERE id < 3 ORDER BY id; \
                 SELECT bit9 + 0, clock + 0e0 FROM defaults";
    let expected = origin.sql(query).replace('\t', "|").replace('\n', ";");
    [mysql, mariadb].iter().for_each(|db| db.await_rows(query, &expected));
    postgres.await_rows(
        "SELECT spot, clock, bit12, zoned, huge FROM types WHERE id = 2",
        "(1.5,-2)|23:59:59|101000000001|2038-01-19 03:14:07+00|12345678901234567890.000000000000000000000000000001",
    );
}
