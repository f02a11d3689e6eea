//! Installs the chart on a real API server, and runs what it has rendered as a cluster.

use std::process::Command;

use super::kubernetes::{ApiServer, items};
use crate::support::databases::*;
use crate::support::*;

const NAME: &str = "shop-ferrule";

/// The Prometheus Operator's own definition cannot be had, so this one takes any content.
fn monitor_definition() -> Value {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "servicemonitors.monitoring.coreos.com" },
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": { "plural": "servicemonitors", "kind": "ServiceMonitor" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    })
}

fn install(api: &ApiServer, values: &Value) {
    std::fs::write(api.dir.path().join("values.json"), values.to_string()).unwrap();
    let chart = std::path::absolute("charts/ferrule").unwrap();
    // Helm would wait for the hook's pod.
    let mut helm = api.command("helm", "upgrade --install --no-hooks -f values.json shop");
    let output = helm.arg(chart).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("unknown field") && !errors.contains("violate"), "{errors}");
    std::fs::write(api.dir.path().join("hooks.yaml"), api.run("helm", "get hooks shop")).unwrap();
    api.run("kubectl", "create --dry-run=server --validate=strict --warnings-as-errors -f hooks.yaml");
}

/// Asks a pod under the service's name, and returns the status and the body.
fn ask(api: &ApiServer, address: &str, path: &str, more: &[&str]) -> (String, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "--noproxy",
        "*",
        "--cacert",
        "ca.crt",
        "-w",
        "\n%{http_code}",
        "--resolve",
        &format!("{NAME}:8083:{address}"),
    ]);
    let output = curl.args(more).arg(format!("https://{NAME}:8083{path}")).current_dir(&api.dir).output().unwrap();
    let (body, status) = str::from_utf8(&output.stdout).unwrap().rsplit_once('\n').unwrap();
    (status.into(), body.into())
}

#[test]
fn the_chart_installs_and_its_pods_make_a_cluster_that_runs_its_connectors() {
    let api = ApiServer::start();
    let kafka = Kafka::shared();
    let db =
        Schema::shared(Engine::Postgres, "CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)");
    std::fs::write(api.dir.path().join("monitors.json"), monitor_definition().to_string()).unwrap();
    api.run("kubectl", "apply -f monitors.json");
    api.run("kubectl", "wait --for=condition=established -f monitors.json");
    api.run("kubectl", "label namespace default pod-security.kubernetes.io/warn=restricted");
    api.run("kubectl", &format!("create secret generic database --from-literal=password={}", Database::PASSWORD));
    let replicas = ["config", "offset", "status"].map(|kind| (format!("{kind}.storage.replication.factor"), json!(1)));
    let mut values = json!({
        "bootstrapServers": kafka.address, "secrets": ["database"], "serviceMonitor": { "enabled": true }, "apply": { "prune": true },
        "config": merged(Value::from_iter(replicas), json!({ "sandbox.memory.bytes": 100_000_000, "topic.tracking.enable": false })),
        "connectors": {
            "shop": db.source(json!({ "database.password": "${dir:/etc/ferrule/secrets/database:password}", "table.include.list": r"public\.orders" })),
            "orders": { "connector.class": "Datagen", "topic": "chart", "count": 10_000_000, "tasks.max": 2 },
        },
    });
    install(&api, &values);
    assert_eq!(api.get("poddisruptionbudget", NAME)["spec"]["maxUnavailable"], 1);
    std::fs::write(api.dir.path().join("ca.crt"), api.secret(&format!("{NAME}-tls"), "ca.crt")).unwrap();

    let deployment = api.get("deployment", NAME)["spec"].take();
    let pod = &deployment["template"]["spec"];
    let own_network = format!("127.{}.{}", std::process::id() % 200 + 1, free_port() % 250);
    let addresses =
        Vec::from_iter((1..=deployment["replicas"].as_u64().unwrap()).map(|host| format!("{own_network}.{host}")));
    let containers = Vec::from_iter(addresses.iter().map(|address| api.container(pod, address)));
    let mut processes = Vec::from_iter(containers.iter().map(|container| container.start()));
    for (address, process) in addresses.iter().zip(&mut processes) {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            wait_until(probe, || {
                process.assert_alive();
                ask(&api, address, pod["containers"][0][probe]["httpGet"]["path"].as_str().unwrap(), &[])
                    == ("200".into(), "".into())
            });
        }
        assert_eq!(ask(&api, address, "/connectors", &[]).0, "401");
    }

    let apply = || {
        let job =
            api.get("cronjob", &format!("{NAME}-apply"))["spec"]["jobTemplate"]["spec"]["template"]["spec"].take();
        let mut container = api.container(&job, "");
        let hosts = container.dir.path().join("hosts");
        std::fs::write(&hosts, format!("{} {NAME}\n", addresses[1])).unwrap();
        container.mount(&hosts, "/etc/hosts");
        output_of(&mut container.command());
    };
    apply();
    let monitor = api.get("servicemonitor", NAME)["spec"]["endpoints"][0].take();
    let [user, password] = ["username", "password"].map(|part| {
        let selector = &monitor["basicAuth"][part];
        api.secret(selector["name"].as_str().unwrap(), selector["key"].as_str().unwrap())
    });
    let read = |path: &str| ask(&api, &addresses[0], path, &["-u", &format!("{user}:{password}")]).1;
    let running_on = || {
        let status = read("/connectors/orders/status").parse::<Value>().unwrap();
        let running = items(&status["tasks"]).iter().filter(|task| task["state"] == "RUNNING");
        std::collections::BTreeSet::from_iter(running.map(|task| task["worker_id"].to_string())).len()
    };
    wait_eq(running_on, 2);
    wait_until("the snapshot", || {
        read(&format!("/ferrule/v1/topics/{}/records", db.topic("orders"))).contains("after")
    });
    assert!(read(monitor["path"].as_str().unwrap()).contains("ferrule_worker_healthy 1"));

    // An upgrade keeps the passwords and the certificate, and the job removes what the values no longer have.
    values["connectors"].as_object_mut().unwrap().shift_remove("orders");
    install(&api, &values);
    apply();
    wait_eq(|| read("/connectors"), r#"["shop"]"#);
    install(
        &api,
        &merged(
            values,
            json!({ "tls": { "enabled": false }, "plugins": ["a/b@sha256:0"], "pluginPullSecret": "pull" }),
        ),
    );
}
