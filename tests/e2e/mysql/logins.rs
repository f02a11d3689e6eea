//! Logins, TLS, and what validation says of a server and a user.

use crate::support::databases::*;
use crate::support::*;

on_engines!([on_mysql MySql, on_mariadb MariaDb] [tls_is_verified_as_far_as_the_mode_says, validation_names_the_missing_grants_and_a_user_with_table_locks_is_enough]);

fn tls_is_verified_as_far_as_the_mode_says(engine: Engine) {
    let db = Schema::shared(engine, "");
    let worker = ferrule(&[]).started();
    let store = Pki::shared().java_store("ca", &format!("{}.jks", db.name), &["-storetype", "JKS"]);
    db.sql(&format!("CREATE USER {0} IDENTIFIED BY 'p' REQUIRE X509; GRANT ALL ON *.* TO {0}", db.name));
    let stores = json!({ "truststore": store, "truststore.password": Pki::PASSWORD, "keystore": Pki::shared().path("client.p12"), "keystore.password": Pki::PASSWORD });
    let secured =
        merged(prefixed("database.ssl.", stores), json!({ "database.user": db.name, "database.password": "p" }));
    let cases = [
        (json!({ "database.ssl.mode": "verify_identity" }), ""),
        (json!({ "database.ssl.mode": "verify-ca", "database.hostname": "127.0.0.1" }), ""),
        (json!({ "database.ssl.mode": "verify_identity", "database.hostname": "127.0.0.1" }), "not valid for name"),
        (json!({ "database.ssl.mode": "verify_ca", "database.ssl.truststore": "" }), "UnknownIssuer"),
        (json!({ "database.ssl.mode": "required", "database.ssl.keystore": "" }), "Access denied"),
        (json!({ "database.ssl.mode": "required", "database.ssl.keystore.password": "mistaken" }), "password is wrong"),
    ];
    for (settings, words) in cases {
        let errors = objections(&worker, db.source(merged(secured.clone(), settings.clone())));
        assert!(errors.contains(words) && errors.is_empty() == words.is_empty(), "{settings}: {errors}");
    }
}

#[test]
fn both_of_mysqls_logins_work_without_tls() {
    let db = Schema::shared(Engine::MySql, "");
    let worker = ferrule(&[]).started();
    let errors = |plugin: &str, password: &str, may_fetch_key: bool| {
        let user = format!("{}_{plugin}", db.name);
        db.sql(&format!(
            "CREATE USER IF NOT EXISTS {user} IDENTIFIED WITH {plugin} BY 'pä ss'; GRANT ALL ON *.* TO {user}"
        ));
        let settings = json!({ "user": user, "password": password, "ssl.mode": "disabled", "allowPublicKeyRetrieval": may_fetch_key });
        objections(&worker, db.source(prefixed("database.", settings)))
    };
    assert_eq!(errors("mysql_native_password", "pä ss", false), "");
    assert!(errors("mysql_native_password", "wrong", false).contains("Access denied"));
    assert!(errors("caching_sha2_password", "pä ss", false).contains("allowPublicKeyRetrieval"));
    assert_eq!(errors("caching_sha2_password", "pä ss", true), "");
    // The server has now cached the password.
    assert_eq!(errors("caching_sha2_password", "pä ss", false), "");
}

fn validation_names_the_missing_grants_and_a_user_with_table_locks_is_enough(engine: Engine) {
    let db = Schema::shared(engine, "CREATE TABLE t (id INT); INSERT INTO t VALUES (1)");
    let worker = ferrule(&[]).started();
    db.sql(&format!("CREATE USER {} IDENTIFIED BY 'p'", db.name));
    let config = db.source(json!({ "database.user": db.name, "database.password": "p" }));
    let errors = objections(&worker, merged(config.clone(), json!({ "database.server.id": 1 })));
    let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT, RELOAD ON *.* TO '{}'@'%'", db.name);
    assert!(errors.contains(&grant) && errors.contains("Choose another database.server.id"), "{errors}");

    db.sql(&format!(
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {0}; GRANT SELECT, LOCK TABLES ON {0}.* TO {0}",
        db.name
    ));
    worker.create("c", config);
    await_streaming(&worker, "c");
    db.sql("INSERT INTO t VALUES (2)");
    assert_eq!(story(&await_events(&worker, "c", &db.topic("t"), 2)), "r1 c2");
    assert!(worker.log().contains("the captured tables are locked instead"));
}

#[test]
fn a_login_works_while_another_statement_has_an_emoji() {
    let db = Schema::shared(Engine::MySql, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let worker = ferrule(&[]).started();
    let statement = format!("SELECT SLEEP(300) AS {}, '👋'", db.name);
    std::thread::scope(|threads| {
        let sleeper = threads.spawn(|| db.server.try_sql("", &statement));
        let line = || db.sql("SHOW FULL PROCESSLIST").lines().find(|line| line.contains(&statement)).map(String::from);
        wait_until("the statement", || line().is_some());
        let errors = objections(&worker, db.source(json!({})));
        let id: String = line().unwrap().chars().take_while(char::is_ascii_digit).collect();
        db.sql(&format!("KILL CONNECTION {id}"));
        assert!(sleeper.join().unwrap().is_err());
        assert_eq!(errors, "");
    });
}
