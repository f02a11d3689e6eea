//! The references that are generated: OpenAPI, and `docs/reference/keys.md`.

use std::collections::BTreeSet;
use std::fmt::Write;

use ferrule_deploy::ShownKey;

use crate::support::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/keys.md");

fn table(keys: &[Value]) -> String {
    if keys.is_empty() {
        return "It has no keys.\n".into();
    }
    let mut table = String::from("| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for key in keys {
        let text = |name: &str| key[name].as_str().unwrap_or_default().replace('|', "\\|").replace('\n', " ");
        let default = match text("default_value") {
            _ if key["required"] == true => "required".into(),
            none if none.is_empty() => none,
            value => format!("`{value}`"),
        };
        let choices = key["choices"].as_array().unwrap().iter().filter_map(Value::as_str).filter(|one| !one.is_empty());
        let choices = Vec::from_iter(choices.map(|choice| format!("`{choice}`"))).join(", ");
        let about = text("documentation").replace('*', "\\*").replace('<', "\\<");
        assert!(!about.is_empty(), "{key} is not documented");
        let choices = if choices.is_empty() { choices } else { format!(" Takes {choices}.") };
        let grant = if key["grant"].is_null() { String::new() } else { format!(" Grants: {}.", text("grant")) };
        writeln!(
            table,
            "| `{}` | {} | {default} | {about}{choices}{grant} |",
            text("name"),
            text("type").to_lowercase()
        )
        .unwrap();
    }
    table
}

fn page(worker: &Worker) -> String {
    let keys = |class: &str, own: bool| {
        let mut definition = worker.get(&format!("/ferrule/v1/plugins/{class}"));
        let mut keys = std::mem::take(definition["keys"].as_array_mut().unwrap());
        keys.retain(|key| key["own"] == own && key["name"] != "connector.plugin.version");
        keys
    };
    let mut of_worker =
        Vec::from_iter(ferrule_config::worker_keys().into_iter().map(|key| json!(ShownKey::of_worker(key))));
    of_worker.sort_by_key(|key| key["name"].to_string());
    let source = keys("FileStreamSource", false);
    let sink = keys("FileStreamSink", false);
    let (common, of_source): (Vec<_>, Vec<_>) = source.into_iter().partition(|key| sink.contains(key));
    let of_sink = Vec::from_iter(sink.into_iter().filter(|key| !common.contains(key)));
    let mut sections = Vec::from(
        [("Worker", of_worker), ("Every connector", common), ("Every source", of_source), ("Every sink", of_sink)]
            .map(|(title, keys)| (vec![title.to_owned()], table(&keys))),
    );
    let mut seen = BTreeSet::new();
    for plugin in worker.get("/connector-plugins?connectorsOnly=false").as_array().unwrap() {
        let class = plugin["class"].as_str().unwrap();
        let title = format!("`{class}`");
        let keys = table(&keys(class, true));
        match sections.last_mut().unwrap() {
            _ if !seen.insert(title.clone()) => {}
            (titles, same) if *same == keys => titles.push(title),
            _ => sections.push((vec![title], keys)),
        }
    }
    let head = "# Configuration reference\n\n`make reference` generates this page from the definitions that validate configs. \
        Keys under a prefix, such as a Kafka\nclient's, are in [Configuration](configuration.md) and on each connector's page.\n";
    sections.iter().fold(head.into(), |page, (titles, keys)| format!("{page}\n## {}\n\n{keys}", titles.join(", ")))
}

#[test]
fn the_configuration_reference_is_that_of_the_definitions() {
    let page = page(&ferrule(&[]).started());
    if std::env::var_os("FERRULE_WRITE_REFERENCE").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page,
        "docs/reference/keys.md is out of date. Run 'make reference'"
    );
}

#[test]
fn the_openapi_document_is_valid_and_answers_fit_it() {
    let bed = Bed::new(None, 1, &[]);
    bed.scripted_source(json!([{ "value": "bad", "headers": [{ "key": "h", "value": "v" }] }]), json!({}));
    bed.recording_sink(json!({ "reject": "bad", "errors.deadletterqueue.topic.name": "dead" }));
    bed.await_failure(&bed.sink, "does not like it");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/openapi.py");
    let mut python = std::process::Command::new(tool("python").join("bin/python"));
    let checked = output_of(python.args([script, &bed.id(), &bed.sink, &bed.topic]));
    assert!(checked.lines().filter(|line| line.starts_with("200 ")).count() >= 25, "{checked}");
}
