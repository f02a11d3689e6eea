//! `ferrule plugin new`, and the SDKs that it hands out.

mod dev;
mod probes;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const KINDS: [&str; 5] = ["source", "http-source", "sink", "transform", "converter"];
/// Each language is paired with the kind of plugin that a quick run builds in it.
const LANGUAGES: [(&str, &str); 3] = [("rust", "transform"), ("python", "sink"), ("js", "source")];

fn user_cache() -> PathBuf {
    target_dir().join("tmp/user-cache")
}

fn plugin_command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    command.current_dir(folder).env("XDG_CACHE_HOME", user_cache()).arg("plugin");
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
        let builds_wasm = program.as_ref() != "cargo";
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("CARGO_TARGET_DIR", target_dir().join("scaffold"));
        let target = ["--print", "target-libdir", "--target", "wasm32-unknown-unknown"];
        if builds_wasm
            && self.language == "rust"
            && !Path::new(output_of(Command::new("rustc").args(target)).trim()).exists()
        {
            command.env("RUSTC", tool("rust-wasm/bin/rustc"));
        }
        command
    }

    /// Starts the project's example API, and points its connector at that.
    fn serve_api(&self) -> Process {
        let port = free_port();
        fs::write(
            self.folder.join("connector.properties"),
            self.read("connector.properties").replace("8090", &port.to_string()),
        )
        .unwrap();
        let mut python = self.command("python3");
        python.args(["api.py", &port.to_string()]);
        let api = Process::spawn(python, &self.folder.join("api.log"));
        wait_until("the API", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        api
    }

    fn build_and_check(&self) {
        output_of(&mut self.command(self.folder.join("build")));
        let mut check = plugin_command(&self.folder);
        check
            .args(["check", &format!("{}.wasm", self.name)])
            .args((self.kind == "http-source").then_some("connector.properties"));
        let report = output_of(&mut check);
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
        if let Some(file) = config.get_mut("file") {
            *file = self.folder.join(file.as_str().unwrap()).to_str().into();
        }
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
    let mut worker = ferrule(&[]);
    worker.settings.retain(|(key, _)| key != "cache.dir");
    worker.wrapper = vec!["env".into(), format!("XDG_CACHE_HOME={}", user_cache().display())];
    worker.start();
    let try_language = |language, quick_kind| {
        for kind in KINDS.into_iter().filter(|kind| {
            *kind == quick_kind || is_full_run() || (language == "rust" && ["converter", "http-source"].contains(kind))
        }) {
            let project = Project::new(outside.path(), language, kind);
            let has_probes = language != "rust" && kind == quick_kind;
            if has_probes {
                project.add_probes();
            }
            let _api = (kind == "http-source").then(|| project.serve_api());
            project.build_and_check();
            project.drop_into(&worker);
            project.run_on(&worker);
            if kind == "http-source" {
                worker.await_log(&format!("[{}|task-0] trying again in 1000 ms: the API answers 429", project.name));
            }
            if (language, kind) == ("rust", "transform") {
                dev::rebuilds_on_save_and_shows_the_records(&project);
            }
            if has_probes && language == "python" {
                probes::pythons_library_is_whole(&worker);
            }
            if has_probes {
                probes::an_exception_names_its_record_and_its_line(&worker, language);
                values::cross_unchanged(&worker, language);
                values::are_plain(&worker, language);
                probes::source_resumes(&worker, language);
                probes::sink_retries_and_rejects(&worker, language);
                probes::sink_uploads_from_a_scratch_file(&worker, language);
                probes::sink_knows_its_group_and_leftovers(&worker, language);
            }
        }
    };
    std::thread::scope(|scope| {
        for (language, quick_kind) in LANGUAGES {
            scope.spawn(move || try_language(language, quick_kind));
        }
    });
    assert!(!worker.path("data/cache").exists(), "the worker has compiled what the check had");
    let listed = output_of(plugin_command(outside.path()).arg("list").env("FERRULE_URL", worker.id()));
    assert!(listed.contains("example.3rdRustTRANSFORM") && !listed.contains("RegexRouter"), "{listed}");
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
