//! Validation tells of the foreign keys that will stop the stream.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [validation_warns_of_each_key_that_may_cascade_into_a_captured_table]);

const KEY: &str = "unlogged.changes.handling.mode";

fn validation_warns_of_each_key_that_may_cascade_into_a_captured_table(engine: Engine) {
    let db = Schema::shared(
        engine,
        "CREATE TABLE top (id INT PRIMARY KEY);
         CREATE TABLE middle (id INT PRIMARY KEY, CONSTRAINT indirect FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
         CREATE TABLE other (id INT PRIMARY KEY, CONSTRAINT elsewhere FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
         CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT,
           CONSTRAINT deleting FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE,
           CONSTRAINT nulling FOREIGN KEY (a) REFERENCES top (id) ON UPDATE SET NULL,
           CONSTRAINT harmless FOREIGN KEY (b) REFERENCES top (id))",
    );
    let worker = ferrule(&[]).started();
    let config = db.source(json!({ "table.include.list": db.table("t") }));
    for (mode, outcome) in [("fail", "the task will stop"), ("skip", "get no events")] {
        let plan = json!({ "name": "n", "config": merged(config.clone(), json!({ KEY: mode })) });
        let plan = worker.send("POST", "/ferrule/v1/plan", plan).expect(200);
        assert_eq!(plan["errors"], json!([]));
        let warnings = |name: &str| {
            let is_about = |warning: &&Value| {
                let message = warning["message"].as_str().unwrap();
                warning["key"] == KEY
                    && message.contains(&format!("the foreign key {name} "))
                    && message.contains(outcome)
            };
            plan["warnings"].as_array().unwrap().iter().filter(is_about).count()
        };
        assert_eq!(
            ["deleting", "nulling", "indirect", "harmless", "elsewhere"].map(warnings),
            [1, 1, 1, 0, 0],
            "{plan}"
        );
    }
}
