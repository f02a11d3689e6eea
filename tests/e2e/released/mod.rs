//! What each release has stored or built, kept in `tests/released/VERSION`. Every later build must open all of it.

mod cluster_state;
mod connectors;
mod data_dir;
mod offsets;
mod plugin;
mod scene;
mod tables;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const THIS_RELEASE: &str = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
/// Lists every file of every sample, in the format of `sha256sum`. Lines are only ever added.
const CHECKSUMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/SHA256SUMS");

/// One folder of one release.
struct Sample(PathBuf);

/// Opens each release's sample. Under `make samples` it writes this release's instead, unless that exists.
fn open_or_write(name: &str, write: impl FnOnce(&Sample), open: impl Fn(&Sample)) {
    let own = Path::new(RELEASES).join(THIS_RELEASE).join(name);
    if !is_writing_samples() {
        assert!(own.exists(), "{} is missing. 'make samples' writes it", own.display());
        let folders = fs::read_dir(RELEASES).unwrap().map(|release| release.unwrap().path().join(name));
        folders.filter(|folder| folder.exists()).map(Sample).for_each(|sample| open(&sample));
    } else if !own.exists() {
        let unfinished = scratch();
        write(&Sample(unfinished.path().into()));
        fs::create_dir_all(&own).unwrap();
        output_of(Command::new("cp").arg("-R").arg(unfinished.path().join(".")).arg(own));
        let mut list = fs::OpenOptions::new().append(true).open(CHECKSUMS).unwrap();
        list.write_all(checksums(&format!("{THIS_RELEASE}/{name}")).as_bytes()).unwrap();
    }
}

fn is_writing_samples() -> bool {
    std::env::var_os("FERRULE_WRITE_SAMPLES").is_some()
}

/// The lines that [`CHECKSUMS`] should have for the files under `folder`.
fn checksums(folder: &str) -> String {
    let mut find = Command::new("find");
    find.args([folder, "-type", "f", "!", "-name", "SHA256SUMS", "-exec", "sha256sum", "{}", "+"]);
    output_of(find.current_dir(RELEASES))
}

#[test]
fn no_sample_has_changed_since_it_was_written() {
    let listed = fs::read_to_string(CHECKSUMS).unwrap();
    let found = checksums(".").replace("  ./", "  ");
    for line in listed.lines() {
        assert!(found.contains(line), "a sample was changed or removed. Restore it, and fix the code instead: {line}");
    }
    // While samples are written, a file is there a moment before its line.
    for line in found.lines().filter(|_| !is_writing_samples()) {
        assert!(listed.contains(line), "this file was not written by 'make samples': {line}");
    }
}

impl Sample {
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.join(file), text).unwrap();
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    fn write_json(&self, file: &str, json: &Value) {
        self.write(file, &format!("{json:#}\n"));
    }

    /// Stores one of the worker's folders as `FOLDER.tar.gz`.
    fn pack(&self, worker: &Worker, folder: &str) {
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(self.0.join(format!("{folder}.tar.gz")));
        output_of(tar.arg(folder).current_dir(worker.path("")));
    }

    fn unpack(&self, worker: &Worker, folder: &str) {
        output_of(
            Command::new("tar").arg("-xzf").arg(self.0.join(format!("{folder}.tar.gz"))).current_dir(worker.path("")),
        );
    }

    /// Stores what `ferrule state export` writes, without the port and password of this run's database.
    fn export(&self, worker: &Worker) {
        state(worker, &["export", "export.json"]);
        let mut export = serde_json::from_str(&worker.read("export.json")).unwrap();
        set_access(&mut export, 0, "");
        self.write_json("export.json", &export);
    }

    fn import(&self, worker: &Worker, server: &Database, adjust: impl FnOnce(&mut Value)) {
        self.import_adjusted(worker, |export| {
            set_access(export, server.port, Database::PASSWORD);
            adjust(export);
        });
    }

    fn import_adjusted(&self, worker: &Worker, adjust: impl FnOnce(&mut Value)) {
        let mut export = self.json("export.json");
        adjust(&mut export);
        fs::write(worker.path("export.json"), export.to_string()).unwrap();
        state(worker, &["import", "export.json", "--resume"]);
    }
}

fn state(worker: &Worker, arguments: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    output_of(command.arg("state").args(arguments).args(["--url", &worker.id()]).current_dir(worker.path("")));
}

fn set_access(export: &mut Value, port: u16, password: &str) {
    for connector in export["connectors"].as_array_mut().unwrap() {
        for (key, value) in connector["config"].as_object_mut().unwrap() {
            *value = match key.as_str() {
                "database.port" => port.to_string(),
                "database.password" | "connection.password" => password.into(),
                "connection.url" => {
                    format!(
                        "jdbc:postgresql://localhost:{port}/{}",
                        value.as_str().unwrap().rsplit('/').next().unwrap()
                    )
                }
                _ => continue,
            }
            .into();
        }
    }
}

/// Leaves out the members that `old` lacks, since a later release may add some.
fn as_far_as(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => new
            .into_iter()
            .filter_map(|(key, value)| Some((as_far_as(old.get(&key)?, value), key)))
            .map(|(value, key)| (key, value))
            .collect(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).map(|(old, new)| as_far_as(old, new)).collect()
        }
        (_, new) => new,
    }
}

/// A sample fixes its database's name, so the previous release's database is dropped first.
fn new_database<'a>(server: &'a Database, name: &str, script: &str) -> crate::support::databases::Schema<'a> {
    let force = if server.engine == Engine::Postgres { "(FORCE)" } else { "" };
    wait_until("the last sample's connections to end", || {
        server.try_sql("", &format!("DROP DATABASE IF EXISTS {name} {force}")).is_ok()
    });
    server.sql("", &format!("CREATE DATABASE {name}"));
    server.sql(name, script);
    crate::support::databases::Schema { server, name: name.into() }
}
