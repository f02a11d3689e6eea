//! Plugins go through a real OCI registry that wants a login.

use std::process::Command;

use crate::support::*;

/// This is the password `registry-secret` of the user `ferrule`, as `htpasswd -B` writes it.
const PASSWORDS: &str = "ferrule:$2b$04$ksrK06kgGl58RwWyHwOQkuYERF0dMKqMTjlquO42nBXNbbIJbRBSa\n";

#[test]
fn a_pushed_plugin_is_pulled_by_tag_and_by_digest_and_a_worker_fetches_it_once() {
    let mut worker = ferrule(&[("cache.dir", "cache")]);
    let host = format!("127.0.0.1:{}", free_port());
    let config = json!({
        "version": "0.1", "http": { "addr": host }, "storage": { "filesystem": { "rootdirectory": worker.path("storage") } },
        "auth": { "htpasswd": { "realm": "test", "path": "passwords" } },
    });
    worker.append("registry.yaml", config.to_string());
    worker.append("passwords", PASSWORDS);
    let mut serve = Command::new(tool("oci-registry/docker-registry"));
    serve.args(["serve", "registry.yaml"]).current_dir(worker.path(""));
    let registry = Process::spawn(serve, &worker.path("registry.log"));
    wait_until("the registry", || std::net::TcpStream::connect(&host).is_ok());
    worker.append("own.wasm", built_plugin("ferrule_test_probe"));
    let folder = worker.path("");
    let run = |program: &str, arguments: String| {
        let mut command = Command::new(program);
        let output = command
            .args(arguments.split(' '))
            .env("DOCKER_CONFIG", &folder)
            .env("no_proxy", "127.0.0.1")
            .current_dir(&folder)
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let plugin = |arguments: String| run(env!("CARGO_BIN_EXE_ferrule"), format!("plugin {arguments}"));

    let (is_pushed, refusal) = plugin(format!("push own.wasm {host}/team/probe:1.0"));
    assert!(!is_pushed && refusal.contains("docker login"), "{refusal}");
    worker.append(
        "config.json",
        json!({ "auths": { &host: { "auth": basic("ferrule:registry-secret")[6..] } } }).to_string(),
    );
    let (is_pushed, pinned) = plugin(format!("push own.wasm {host}/team/probe:1.0"));
    assert!(is_pushed && pinned.starts_with(&format!("{host}/team/probe@sha256:")), "{pinned}");

    // Another tool reads the artifact, and writes it under another name.
    let flags = "--insecure-policy copy --authfile=config.json --src-tls-verify=false --dest-tls-verify=false";
    let (is_copied, output) =
        run("skopeo", format!("{flags} docker://{host}/team/probe:1.0 docker://{host}/copy:latest"));
    assert!(is_copied, "{output}");
    let (is_written, shown) = plugin(format!("pull {host}/copy --to plugins"));
    assert!(!is_written && shown.contains("It asks to write the file in file.") && shown.contains("--yes"), "{shown}");
    assert_eq!(std::fs::read_dir(worker.path("plugins")).unwrap().count(), 0);
    assert!(plugin(format!("pull {} --yes", pinned.trim())).0);
    assert!(std::fs::read(worker.path("probe.wasm")).unwrap() == built_plugin("ferrule_test_probe"));

    worker.wrapper = ["env", "DOCKER_CONFIG=.", "no_proxy=127.0.0.1"].map(Into::into).into();
    worker.set("plugin.artifacts", pinned.trim());
    worker.start();
    worker
        .create("c", json!({ "connector.class": "test.Scripted", "topic": "t", "records": lines(&["a"]).to_string() }));
    wait_eq(|| worker.values("t"), ["a"]);
    drop(registry);
    worker.start();
    worker.await_states("c", &["RUNNING", "RUNNING"]);
}
