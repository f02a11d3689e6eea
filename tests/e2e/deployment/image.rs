//! The image that `make image` makes, and the files that describe it to others.

use std::process::Command;

use super::container::{Container, Image, texts};
use crate::support::databases::*;
use crate::support::*;

#[test]
fn the_tutorials_compose_file_captures_a_table_in_the_image_within_its_memory() {
    let mut compose = Command::new(tool("kubernetes/bin/docker-compose"));
    compose.args(["-f", "examples/tutorial/compose.yaml", "config", "--format", "json"]);
    let service = output_of(&mut compose).parse::<Value>().unwrap()["services"]["ferrule"].take();
    assert_eq!(service["image"], concat!("ferrule:", env!("CARGO_PKG_VERSION")));
    let db =
        Schema::shared(Engine::Postgres, "CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)");
    let port = free_port();
    let mut container = Container::new();
    for (name, value) in service["environment"].as_object().unwrap() {
        container.set(name, value.as_str().unwrap());
    }
    container.set("PGHOST", "localhost");
    container.set("PGPASSWORD", Database::PASSWORD);
    container.set("CONNECT_REST_HOST_NAME", "127.0.0.1");
    container.set("CONNECT_REST_PORT", port);
    let data = container.volume(service["volumes"][0]["target"].as_str().unwrap());
    let groups = container.volume("/sys/fs/cgroup");
    std::fs::write(groups.join("memory.max"), "268435456\n").unwrap();
    let mut process = container.start();

    container.arguments = texts(&service["healthcheck"]["test"]).split_off(2);
    wait_until("the health check", || {
        process.assert_alive();
        container.command().output().unwrap().status.success()
    });
    let worker = Rest::new(port);
    worker.create(
        "shop",
        db.source(json!({ "database.hostname": "${env:PGHOST}", "database.password": "${env:PGPASSWORD}" })),
    );
    await_streaming(&worker, "shop");
    db.sql("INSERT INTO orders VALUES (2)");
    assert_eq!(story(&await_events(&worker, "shop", &db.topic("orders"), 2)), "r1 c2");
    assert!(process.log().contains("memory is limited to 256 MiB, of which a task's plugin may have 128 MiB"));
    assert!(
        data.join("ferrule-data/store").exists() && !data.join("ferrule-data/cache").exists(),
        "a plugin was compiled"
    );
}

#[test]
fn a_clusters_worker_needs_no_writable_folder_and_has_what_old_key_stores_need() {
    let kafka = Kafka::shared();
    let pki = Pki::shared();
    let old_ciphers =
        pki.java_store("client", "image.p12", &["-J-Dkeystore.pkcs12.legacy", "-deststoretype", "PKCS12"]);
    let port = free_port();
    let mut container = Container::new();
    container.mount(std::path::Path::new(&old_ciphers).parent().unwrap(), "/etc/ferrule/stores");
    let variables = json!({
        "BOOTSTRAP_SERVERS": kafka.address, "GROUP_ID": "image", "CONFIG_STORAGE_TOPIC": "image-configs", "OFFSET_STORAGE_TOPIC": "image-offsets",
        "STATUS_STORAGE_TOPIC": "image-statuses", "REST_HOST_NAME": "127.0.0.1", "REST_PORT": port.to_string(),
        "CONNECT_PRODUCER_BOOTSTRAP_SERVERS": format!("localhost:{}", kafka.secured.unwrap()[0]), "CONNECT_PRODUCER_SECURITY_PROTOCOL": "SSL",
        "CONNECT_PRODUCER_SSL_KEYSTORE_LOCATION": "/etc/ferrule/stores/image.p12", "CONNECT_PRODUCER_SSL_KEYSTORE_PASSWORD": Pki::PASSWORD,
        "CONNECT_PRODUCER_SSL_TRUSTSTORE_LOCATION": "/etc/ferrule/stores/ca.pem", "CONNECT_PRODUCER_SSL_TRUSTSTORE_TYPE": "PEM",
    });
    variables.as_object().unwrap().iter().for_each(|(name, value)| container.set(name, value.as_str().unwrap()));
    let mut process = container.start();
    let worker = Rest::new(port);
    wait_until("the worker", || {
        process.assert_alive();
        worker.try_send("GET", "/ferrule/v1/ready", &[], b"").is_ok_and(|answer| answer.status == 200)
    });
    worker.create("orders", json!({ "connector.class": "Datagen", "topic": "image", "count": 3 }));
    wait_eq(|| worker.records("image").len(), 3);
}

#[test]
fn the_dockerfiles_last_stage_gives_the_same_settings_and_the_workflow_is_valid() {
    let image = Image::shared();
    let dir = scratch();
    let text = std::fs::read_to_string("Dockerfile").unwrap();
    // The first stage needs a base image, so its result is supplied.
    let last_stage = text[text.find("FROM scratch").unwrap()..].replace("--from=build /image/", "rootfs/");
    std::fs::write(dir.path().join("Dockerfile"), last_stage).unwrap();
    let mut buildah = Command::new("buildah");
    buildah.args(["--storage-driver", "vfs", "--root", "storage", "--runroot", "run", "bud", "--isolation", "chroot"]);
    output_of(buildah.args(["-f", "Dockerfile", "-t", "oci:built"]).arg(image.path("bundle")).current_dir(&dir));
    let inspected = output_of(Command::new("skopeo").args(["inspect", "--config", "oci:built"]).current_dir(&dir));
    let mut built = inspected.parse::<Value>().unwrap()["config"].take();
    built["Labels"] = image.config["Labels"].clone();
    assert_eq!(built, image.config);
    assert_eq!(built["User"], "10001:10001");
    let as_docker_reads_it = format!("docker-archive:{}", image.path("image.tar").display());
    output_of(
        Command::new("skopeo").args(["copy", "--insecure-policy", &as_docker_reads_it, "oci:copy"]).current_dir(&dir),
    );
    output_of(Command::new(tool("kubernetes/bin/actionlint")).arg(".github/workflows/release.yml"));
}
