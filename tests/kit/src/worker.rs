//! A Ferrule or Kafka Connect worker in a folder of its own.

use std::fs;
use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;

use crate::{Kafka, Process, Rest, free_port, java, pairs, scratch, target_dir, tool, wait_until, write_properties};

#[derive(Clone)]
pub enum Program {
    Ferrule(PathBuf),
    Connect { java: PathBuf, flags: &'static [&'static str] },
}

pub struct Worker {
    program: Program,
    pub settings: Vec<(String, String)>,
    /// These connector files follow the worker's own.
    pub arguments: Vec<String>,
    /// The worker runs under this command.
    pub wrapper: Vec<String>,
    rest: Rest,
    process: Option<Process>,
    dir: tempfile::TempDir,
}

impl Deref for Worker {
    type Target = Rest;

    fn deref(&self) -> &Rest {
        &self.rest
    }
}

impl Worker {
    /// The worker is not yet started. It runs in its folder, so paths in configs can be plain names.
    pub fn new(program: Program, settings: &[(&str, &str)]) -> Self {
        let dir = scratch();
        let port = free_port();
        fs::create_dir(dir.path().join("plugins")).unwrap();
        let mut all = pairs(&[
            ("listeners", &format!("http://127.0.0.1:{port}")),
            ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
            ("value.converter", "org.apache.kafka.connect.storage.StringConverter"),
        ]);
        all.extend(match program {
            Program::Ferrule(_) => pairs(&[
                ("data.dir", "data"),
                ("cache.dir", target_dir().join("tmp/cache").to_str().unwrap()),
                ("plugin.path", "plugins"),
            ]),
            Program::Connect { .. } => pairs(&[
                ("offset.storage.file.filename", "offsets"),
                ("plugin.path", tool("connect-plugins").to_str().unwrap()),
                ("plugin.discovery", "service_load"),
            ]),
        });
        all.extend(pairs(settings));
        Self {
            program,
            settings: all,
            arguments: Vec::new(),
            wrapper: Vec::new(),
            rest: Rest::new(port),
            process: None,
            dir,
        }
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.settings.push((key.into(), value.into()));
    }

    pub fn log_in(&mut self, login: &str) {
        self.rest.log_in(login);
    }

    /// Sets the keys of Kafka's `connect-distributed.properties`, and topics that are named after the group.
    pub fn in_cluster(mut self, kafka: &Kafka, group: &str) -> Self {
        self.set("bootstrap.servers", &kafka.address);
        self.set("group.id", group);
        self.settings.retain(|(key, _)| key != "offset.storage.file.filename");
        for kind in ["config", "offset", "status"] {
            self.set(&format!("{kind}.storage.topic"), &format!("{group}-{kind}"));
            self.set(&format!("{kind}.storage.replication.factor"), &kafka.brokers.len().to_string());
        }
        self
    }

    /// Gives the worker's id as statuses do.
    pub fn id(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Starts the process, and waits for nothing.
    pub fn spawn(&mut self) {
        write_properties(&self.path("worker.properties"), &self.settings);
        self.spawn_with("worker.properties");
    }

    pub fn spawn_with(&mut self, worker_file: &str) {
        self.process = None;
        let mut command = match (&self.program, &self.wrapper[..]) {
            (Program::Connect { java: program, flags }, _) => {
                let mode =
                    if self.settings.iter().any(|(key, _)| key == "group.id") { "Distributed" } else { "Standalone" };
                java(program, flags, &format!("org.apache.kafka.connect.cli.Connect{mode}"))
            }
            (Program::Ferrule(binary), wrapper) => {
                let mut words = wrapper.iter().map(String::as_str).chain([binary.to_str().unwrap(), "run"]);
                let mut command = Command::new(words.next().unwrap());
                command.args(words);
                command
            }
        };
        crate::without_aws_identity(&mut command).current_dir(&self.dir).arg(worker_file).args(&self.arguments);
        self.process = Some(Process::spawn(command, &self.path("worker.log")));
    }

    /// Kills the process that runs, if any, and starts another.
    pub fn start(&mut self) {
        self.spawn();
        self.await_health();
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn is_healthy(&self) -> bool {
        self.rest.try_send("GET", "/health", &[], b"").is_ok_and(|answer| answer.status == 200)
    }

    pub fn await_health(&mut self) {
        wait_until("the worker's health", || {
            self.process().assert_alive();
            self.is_healthy()
        });
    }

    /// Starts a worker that must end by itself, with this code and these words.
    #[track_caller]
    pub fn expect_refusal(&mut self, code: i32, words: &str) {
        let _ = fs::remove_file(self.path("worker.log"));
        self.spawn();
        assert_eq!(self.process().wait().code(), Some(code), "{}", self.log());
        assert!(self.log().contains(words), "{}", self.log());
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the worker was started")
    }

    /// Ends the worker as `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.process().signal(Signal::TERM);
        self.process().wait()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The text is empty while the file does not exist.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub fn size(&self, name: &str) -> u64 {
        fs::metadata(self.path(name)).map_or(0, |metadata| metadata.len())
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
    }

    pub fn log(&self) -> String {
        self.read("worker.log")
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        wait_until(&format!("{words:?} in the log"), || self.log().contains(words));
    }
}
