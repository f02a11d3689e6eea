//! A worker that has only the variables of Confluent's or Debezium's image, and its probes.

use std::process::Command;

use crate::cluster::new_group;
use crate::support::*;

struct Started {
    rest: Rest,
    process: Process,
    _dir: tempfile::TempDir,
}

/// `port_variable` gets a free port.
fn start(port_variable: &str, variables: Value) -> Started {
    let dir = scratch();
    let port = free_port();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.arg("run").current_dir(&dir).env_clear().env(port_variable, port.to_string());
    command.envs(variables.as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
    Started { rest: Rest::new(port), process: Process::spawn(command, &dir.path().join("log")), _dir: dir }
}

impl Started {
    /// Asks from another address than 127.0.0.1, as another container would. Returns the body and then the status.
    fn ask_from_outside(&self, path: &str) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "--interface",
            "127.0.0.2",
            "-H",
            "Host: connect:8083",
            "-w",
            "%{http_code}",
        ]);
        String::from_utf8(curl.arg(format!("http://127.0.0.1:{}{path}", self.rest.port)).output().unwrap().stdout)
            .unwrap()
    }

    fn await_probe(&mut self, probe: &str, status: &str) {
        wait_until(probe, || {
            self.process.assert_alive();
            self.ask_from_outside(&format!("/ferrule/v1/{probe}")) == status
        });
    }
}

#[test]
fn the_variables_of_both_images_make_one_cluster_which_one_variable_opens() {
    let brokers = &Kafka::shared().address;
    let group = new_group();
    let common = json!({
        "BOOTSTRAP_SERVERS": brokers, "GROUP_ID": group, "REST_HOST_NAME": "127.0.0.1", "VALUE_CONVERTER": "org.apache.kafka.connect.json.JsonConverter",
        "CONFIG_STORAGE_TOPIC": format!("{group}-c"), "OFFSET_STORAGE_TOPIC": format!("{group}-o"), "STATUS_STORAGE_TOPIC": format!("{group}-s"),
    });
    let own = json!({ "HEAP_OPTS": "-Xmx2G", "JMXPORT": "9012", "CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE": "false", "CONNECT_PORT": "tcp://10.0.0.1:8083" });
    let mut debeziums = start("REST_PORT", merged(common.clone(), own));
    debeziums.await_probe("ready", "200");
    let refusal = debeziums.ask_from_outside("/connectors");
    assert!(refusal.contains("CONNECT_REST_ALLOW_UNAUTHENTICATED=true") && refusal.ends_with("403"), "{refusal}");
    let log = debeziums.process.log();
    assert!(
        log.contains("have no effect: HEAP_OPTS, JMXPORT\n") && log.contains("CONNECT_REST_ALLOW_UNAUTHENTICATED"),
        "{log}"
    );

    let own = json!({
        "CONNECT_REST_ALLOW_UNAUTHENTICATED": "true", "CONNECT_REST_ADVERTISED_HOST_NAME": "localhost", "CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE": "false",
        "CONNECT_PLUGIN_PATH": "share/java,share/confluent-hub-components", "CONNECT_INTERNAL_KEY_CONVERTER": "org.apache.kafka.connect.json.JsonConverter",
        "CONNECT_ZOOKEEPER_CONNECT": "zookeeper:2181", "CONNECT_LOG4J_ROOT_LOGLEVEL": "WARN", "CONNECT_LOG4J_LOGGERS": "org.reflections=ERROR",
        "CONNECT_PRODUCER_INTERCEPTOR_CLASSES": "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor",
    });
    let mut confluents = start("CONNECT_REST_PORT", merged(prefixed("CONNECT_", common), own));
    confluents.await_probe("ready", "200");
    assert_eq!(confluents.ask_from_outside("/connectors"), "[]200");
    confluents.rest.create("g", json!({ "connector.class": "Datagen", "topic": group, "count": 2, "tasks.max": 2 }));
    wait_eq(
        || debeziums.rest.values(&group).iter().filter(|value| value.as_str().unwrap().starts_with("{\"id\"")).count(),
        2,
    );
    assert_eq!(debeziums.rest.get("/ferrule/v1/workers")["workers"].as_array().unwrap().len(), 2);
    assert!(!confluents.process.log().contains(" INFO "));
}

#[test]
fn probes_need_no_login_and_an_outage_of_kafka_fails_only_readiness() {
    let kafka = Kafka::with_routes(QUICK_JVM, 1, &[Route::default()], &[]);
    let relay = &kafka.routes[0][0];
    let users = scratch();
    std::fs::write(users.path().join("admins"), "admin=secret").unwrap();
    let variables = json!({
        "BOOTSTRAP_SERVERS": kafka.address_by_route(0), "CONFIG_STORAGE_TOPIC": "c", "OFFSET_STORAGE_TOPIC": "o", "REST_HOST_NAME": "127.0.0.1",
        "CONNECT_REST_AUTH_ADMIN_FILE": users.path().join("admins"), "CONNECT_SESSION_TIMEOUT_MS": "3000", "CONNECT_OFFSET_STORAGE_PARTITIONS": "1",
    });
    relay.cut();
    let mut worker = start("REST_PORT", variables);
    let ready = |worker: &Started| {
        Command::new(env!("CARGO_BIN_EXE_ferrule"))
            .args(["ready", &format!("http://127.0.0.1:{}", worker.rest.port)])
            .output()
            .unwrap()
            .status
            .success()
    };
    for _ in 0..2 {
        worker.await_probe("ready", "503");
        assert!(worker.ask_from_outside("/ferrule/v1/live") == "200" && !ready(&worker));
        relay.mend();
        worker.await_probe("ready", "200");
        assert!(worker.ask_from_outside("/connectors").ends_with("401") && ready(&worker));
        relay.cut();
    }
}
