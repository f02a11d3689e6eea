//! `ferrule plugin new`, and the SDKs that it hands out.

mod probes;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const KINDS: [&str; 4] = ["source", "sink", "transform", "converter"];
/// Each language is paired with the kind of plugin that a quick run builds in it.
const LANGUAGES: [(&str, &str); 3] = [("rust", "transform"), ("python", "sink"), ("js", "source")];

fn plugin_command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.current_dir(folder).arg("plugin");
    command
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

struct Project {
    language: &'static str,
    kind: &'static str,
    name: String,
    folder: PathBuf,
}

impl Project {
    fn new(parent: &Path, language: &'static str, kind: &'static str) -> Self {
        let name = format!("3rd-{language}_{}", kind.to_uppercase());
        output_of(plugin_command(parent).args(["new", &name, "--lang", language, "--kind", kind]));
        Self { language, kind, folder: parent.join(&name), name }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    /// The probes go into the project's own component, because building and compiling one takes most of the time.
    fn add_probes(&self) {
        let (extension, main) = match self.language {
            "python" => ("py", self.read("plugin.py") + "import probe\n"),
            _ => {
                let main = self.read("plugin.js").replace("= component(", "= component(...probes, ");
                ("js", format!("import probes from './probe.js';\n{main}"))
            }
        };
        let probe = format!("probe.{extension}");
        fs::copy(repository(&format!("sdk/{}/tests/{probe}", self.language)), self.folder.join(probe)).unwrap();
        fs::write(self.folder.join(format!("plugin.{extension}")), main).unwrap();
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("CARGO_TARGET_DIR", target_dir().join("scaffold"));
        command
    }

    fn build_and_check(&self) {
        let mut build = self.command(self.folder.join("build"));
        let target = ["--print", "target-libdir", "--target", "wasm32-unknown-unknown"];
        if self.language == "rust" && !Path::new(output_of(Command::new("rustc").args(target)).trim()).exists() {
            build.env("RUSTC", tool("rust-wasm/bin/rustc"));
        }
        output_of(&mut build);
        let report = output_of(plugin_command(&self.folder).args(["check", &format!("{}.wasm", self.name)]));
        assert!(report.contains("ok      example.3rd"), "{report}");
        if self.language == "rust" && is_full_run() {
            output_of(self.command("cargo").args(["clippy", "--all-targets", "--", "-D", "warnings"]));
            output_of(self.command("cargo").arg("test"));
        }
    }

    fn drop_into(&self, worker: &Worker) {
        let path = format!("plugins/{}.wasm", self.name);
        fs::copy(self.folder.join(format!("{}.wasm", self.name)), worker.path(&path)).unwrap();
        wait_until("the plugin to load", || {
            let files = worker.get("/ferrule/v1/plugin-files");
            files.as_array().unwrap().iter().any(|file| file["path"] == path && file["state"] == "loaded")
        });
    }

    /// Posts one of the project's connector files. Its paths are relative to the project, and the worker's are not.
    fn create(&self, worker: &Worker, file: &str) {
        let text = self.read(file);
        let mut config: Value = text.lines().filter_map(|line| line.split_once('=')).collect();
        config["file"] = self.folder.join(config["file"].as_str().unwrap()).to_str().into();
        worker.create(config["name"].clone().as_str().unwrap(), config);
    }

    fn output(&self, worker: &Worker) -> Vec<Value> {
        if self.kind == "converter" {
            let unprefixed = |value: &Value| value.as_str().unwrap().strip_prefix("v1:").unwrap().into();
            return worker.values(&self.name).iter().map(unprefixed).collect();
        }
        if self.kind != "sink" {
            return worker.values(&self.name);
        }
        let lines = fs::read_to_string(self.folder.join("output.jsonl")).unwrap_or_default();
        lines.lines().map(|line| line.parse().unwrap_or_default()).collect()
    }

    /// Checks what the project's README promises, and that a restarted task repeats nothing.
    fn run_on(&self, worker: &Worker) {
        self.create(worker, "connector.properties");
        if self.kind == "sink" {
            self.create(worker, "feed.properties");
        }
        let second = if self.kind == "transform" { "the *** is out" } else { "the secret is out" };
        wait_eq(|| self.output(worker), ["a first line", second]);
        worker.on("POST", &self.name, "/tasks/0/restart", NONE).expect(204);
        worker.append(self.folder.join("input.txt").to_str().unwrap(), "caf\u{e9} \"\u{1f980}\"\nunfinished");
        wait_eq(|| self.output(worker), ["a first line", second, "caf\u{e9} \"\u{1f980}\""]);
        worker.await_states(&self.name, &["RUNNING", "RUNNING"]);
    }
}

#[test]
fn a_new_plugin_in_each_language_builds_passes_the_check_and_runs_on_a_worker_that_is_never_restarted() {
    // The project is outside the repository, so that its build finds nothing in parent folders.
    let outside = tempfile::Builder::new().prefix("my plugins ").tempdir().unwrap();
    let worker = ferrule(&[]).started();
    let try_language = |language, quick_kind| {
        for kind in KINDS
            .into_iter()
            .filter(|kind| *kind == quick_kind || is_full_run() || (language, *kind) == ("rust", "converter"))
        {
            let project = Project::new(outside.path(), language, kind);
            let has_probes = language != "rust" && kind == quick_kind;
            if has_probes {
                project.add_probes();
            }
            project.build_and_check();
            project.drop_into(&worker);
            project.run_on(&worker);
            if has_probes {
                values::cross_unchanged(&worker, language);
                values::are_plain(&worker, language);
                probes::source_resumes(&worker, language);
                probes::sink_retries_and_rejects(&worker, language);
                probes::sink_knows_its_group_and_leftovers(&worker, language);
            }
        }
    };
    std::thread::scope(|scope| {
        for (language, quick_kind) in LANGUAGES {
            scope.spawn(move || try_language(language, quick_kind));
        }
    });
}

#[test]
fn a_name_makes_a_class_or_gets_a_remedy_and_nothing_is_overwritten() {
    let dir = scratch();
    let new = |name: &str| {
        let output = plugin_command(dir.path()).args(["new", "--lang=js", "--kind=sink", "--", name]).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    fs::create_dir(dir.path().join("empty")).unwrap();
    for (name, class) in [("class", "Class"), ("a b/HTTP_2-sink/", "HTTP2"), ("7up", "7up"), ("empty", "Empty")] {
        assert_eq!(new(name), (0, String::new()));
        let config = fs::read_to_string(dir.path().join(name).join("connector.properties")).unwrap();
        assert!(config.contains(&format!("connector.class=example.{class}SinkConnector\n")), "{config}");
    }

    fs::write(dir.path().join("class/plugin.js"), "mine").unwrap();
    fs::write(dir.path().join("file"), "mine").unwrap();
    let refusals = [
        ("class", "class is not empty. Choose another name"),
        ("file", "cannot use file as a folder"),
        ("file/below", "cannot use file/below as a folder"),
        ("my $(plugin)", "such as 'my-plugin'"),
        ("-x.y", "such as 'x-y'"),
        (".", "cannot name a plugin"),
        ("\u{65e5}\u{672c}", "ASCII letters"),
        (&"n".repeat(65), "up to 64"),
    ];
    for (name, words) in refusals {
        let (code, message) = new(name);
        assert!(code == 1 && message.contains(words), "{name}: {message}");
    }
    assert_eq!(fs::read_to_string(dir.path().join("class/plugin.js")).unwrap(), "mine");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 5);
}
