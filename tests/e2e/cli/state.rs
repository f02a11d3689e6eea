//! `ferrule state export` and `import`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::cluster::{member, new_group};
use crate::support::databases::stop;
use crate::support::*;

#[track_caller]
fn state(worker: &Worker, arguments: &[&str], code: i32, words: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    let output = command.arg("state").args(arguments).args(["--url", &worker.id()]).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.code() == Some(code) && printed.contains(words), "{printed}");
}

#[test]
fn connectors_go_from_one_worker_to_a_cluster_and_back_with_their_state() {
    let mut single = Bed::new(Some(Kafka::shared()), 1, &[]);
    let cluster = with_probe(member(&new_group(), &[])).started();
    let file = single.path("backup.json").display().to_string();
    let source = single.source.clone();
    let sink = single.sink.clone();
    single.scripted_source(lines(&["a", "b"]), json!({}));
    single.file_sink(json!({ "file": single.path("out") }));
    wait_eq(|| single.read("out"), "a\nb\n");
    [&source, &sink].iter().for_each(|name| stop(&single, name));
    state(&single, &["export", &file], 0, "2 connectors exported");
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    state(&cluster, &["import", &file], 0, "imported");
    cluster.await_states(&source, &["STOPPED"]);
    state(&cluster, &["import", &file, "--resume"], 0, "imported");
    cluster.await_log("started at 2 with 2 state entries, stale false");
    state(&cluster, &["import", &file, &source], 1, "It exists already");
    cluster.on("PATCH", &source, "/config", json!({ "records": lines(&["a", "b", "c"]).to_string() })).expect(200);
    wait_eq(|| (single.read("out"), cluster.offsets(&source)), ("a\nb\nc\n".into(), vec![json!({ "sent": 3 })]));

    state(&cluster, &["export", &file, &source], 0, "1 connectors exported");
    state(&single, &["import", &file], 0, "imported");
    single.await_log("started at 3 with 3 state entries, stale false");
    single.kill();

    let embedded = Bed::new(None, 1, &[]);
    state(&embedded, &["import", &file], 1, "--other-topics");
    state(&embedded, &["import", &file, "--other-topics"], 0, "imported");
    embedded.await_log("started at 3 with 3 state entries, stale false");
}

#[test]
fn stale_state_stays_stale_and_a_damaged_file_changes_nothing() {
    let bed = Bed::new(None, 1, &[]);
    let file = bed.path("backup.json").display().to_string();
    let path = format!("/ferrule/v1/connectors/{}/state", bed.source);
    bed.scripted_source(lines(&["a", "b"]), json!({}));
    wait_eq(|| bed.offsets(&bed.source), [json!({ "sent": 2 })]);
    stop(&bed, &bed.source);
    bed.on(
        "PATCH",
        &bed.source,
        "/offsets",
        json!({ "offsets": [{ "partition": { "script": 0 }, "offset": { "sent": 1 } }] }),
    )
    .expect(200);
    state(&bed, &["export", &file], 0, "exported");
    let before = bed.get(&path);
    let text = bed.read("backup.json");
    assert_eq!(before["partitions"][0]["stale"], true);
    for (damaged, words) in [
        (text[..text.len() / 2].into(), "cannot be used"),
        (text.replace("\"format\": 1", "\"format\": 2"), "format 1"),
        (text.replace("cw==", "?"), "not Base64"),
    ] {
        std::fs::write::<_, String>(&file, damaged).unwrap();
        state(&bed, &["import", &file], 1, words);
        assert_eq!(bed.get(&path), before);
    }
    bed.on("DELETE", &bed.source, "/offsets", NONE).expect(200);
    std::fs::write(&file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    state(&bed, &["import", &file], 0, "imported");
    assert_eq!(bed.get(&path), before);
}
