//! What a filter or a mask hides must not leak by another route.

use crate::support::databases::*;
use crate::support::*;

const TABLES: &str = "CREATE TABLE people (id INT PRIMARY KEY, ssn VARCHAR(20) DEFAULT 'secret default', town TEXT);
                      CREATE TABLE payroll (note VARCHAR(20) DEFAULT 'secret table')";

#[test]
fn the_schema_change_topic_and_queries_leave_out_what_is_hidden() {
    let db = Schema::shared(Engine::MariaDb, TABLES);
    let worker = ferrule(&[]).started();
    let settings = json!({ "table.include.list": db.table("people"), "column.exclude.list": r".*\.ssn" });
    let errors = objections(&worker, db.source(merged(settings.clone(), json!({ "include.query": true }))));
    assert!(errors.contains("Remove include.query"), "{errors}");
    worker.create("c", db.source(settings));
    await_streaming(&worker, "c");
    db.sql(
        "ALTER TABLE payroll ADD n INT COMMENT 'secret'; ALTER TABLE people ALTER ssn SET DEFAULT 'secret too';
         ALTER TABLE people ADD age INT; RENAME TABLE people TO former",
    );
    let changes = || events(&worker, &db.name);
    wait_eq(|| changes().pop().unwrap_or_default()["ddl"].clone(), "RENAME TABLE people TO former");
    let text = Value::from(changes()).to_string();
    assert!(text.contains("ADD age INT") && text.contains("town"), "{text}");
    assert!(["secret", "payroll"].iter().all(|word| !text.contains(word)), "{text}");
}

#[test]
fn a_hidden_column_under_a_new_name_stops_the_task() {
    let db = Schema::shared(Engine::MySql, TABLES);
    let worker = ferrule(&[]).started();
    let mut masked = db.table("people.ssn");
    worker.create("c", db.source(json!({ "column.mask.with.3.chars": masked })));
    await_streaming(&worker, "c");
    let steps = [
        ("CREATE TABLE ghost LIKE people", "ghost", "ssn"),
        ("RENAME TABLE people TO persons", "persons", "ssn"),
        ("ALTER TABLE persons CHANGE ssn tax_id VARCHAR(30)", "persons", "tax_id"),
    ];
    for (id, (ddl, table, column)) in steps.into_iter().enumerate() {
        db.sql(&format!("{ddl}; INSERT INTO {table} VALUES ({id}, 'secret', 'Oslo')"));
        let name = db.table(&format!("{table}.{column}"));
        worker.await_failure("c", &format!("Add {name} to that mask"));
        masked = format!("{masked},{name}");
        reconfigure(&worker, "c", json!({ "column.mask.with.3.chars": masked }));
        let expected = json!({ "id": id, column: "***", "town": "Oslo" });
        wait_until("the row", || events(&worker, &db.topic(table)).iter().any(|event| event["after"] == expected));
        assert!(events(&worker, &db.topic(table)).iter().all(|event| !event["after"].to_string().contains("secret")));
    }
}

#[test]
fn tables_whose_names_differ_only_in_case_or_in_forbidden_characters_keep_their_own_topics() {
    let tables = ["Orders", "orders", "用户", "订单"];
    let for_each = |sql: &str| String::from_iter(tables.map(|table| sql.replace('@', table)));
    let db =
        Schema::shared(Engine::MySql, &for_each("CREATE TABLE `@` (id INT PRIMARY KEY); INSERT INTO `@` VALUES (1);"));
    let worker = ferrule(&[]).started();
    worker.create("c", db.source(json!({ "snapshot.max.threads": 2 })));
    await_streaming(&worker, "c");
    db.sql(&for_each("INSERT INTO `@` VALUES (2);"));
    let origins = || {
        let topics = worker.get("/ferrule/v1/topics");
        let names = topics.as_array().unwrap().iter().filter_map(|topic| topic["name"].as_str());
        let of_topic =
            |name| Value::from_iter(events(&worker, name).iter().map(|event| event["source"]["table"].clone()));
        let mut origins = Vec::from_iter(names.filter(|name| name.starts_with(&db.topic(""))).map(of_topic));
        origins.sort_by_key(Value::to_string);
        origins
    };
    wait_eq(origins, tables.map(|table| json!([table, table])));
}
