//! Runs a page's commands where they can reach only the test's own workers and files.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::pages::{self, Step};
use crate::support::*;

/// The only programs on a page's `PATH`, so that its commands cannot install or change anything on the machine.
const PROGRAMS: [&str; 8] = ["cat", "curl", "grep", "head", "mkdir", "sed", "setpriv", "sleep"];

pub struct Shell {
    page: &'static str,
    /// Pairs of an address in the page and the test's own address that replaces it.
    addresses: Vec<(String, String)>,
    variables: Vec<(&'static str, String)>,
    dir: tempfile::TempDir,
}

impl Shell {
    pub fn new(page: &'static str) -> Self {
        let shell = Self { page, addresses: Vec::new(), variables: Vec::new(), dir: scratch() };
        fs::create_dir(shell.path("bin")).unwrap();
        let find = |name: &str| {
            let path = env::var_os("PATH").unwrap();
            env::split_paths(&path).map(|dir| dir.join(name)).find(|program| program.exists()).expect(name)
        };
        for program in PROGRAMS.map(find).into_iter().chain([env!("CARGO_BIN_EXE_ferrule").into()]) {
            std::os::unix::fs::symlink(&program, shell.path("bin").join(program.file_name().unwrap())).unwrap();
        }
        shell
    }

    /// Points `host:8083` at this worker. The worker at `localhost` is also the command line's default.
    pub fn with(self, host: &str, worker: &Worker) -> Self {
        self.with_address(host, worker.id())
    }

    /// Points `localhost:8083` at a free port, for a page that starts that worker itself.
    pub fn with_free_localhost(self) -> Self {
        self.with_address("localhost", format!("127.0.0.1:{}", free_port()))
    }

    fn with_address(mut self, host: &str, address: String) -> Self {
        self.addresses.push((format!("{host}:8083"), address.clone()));
        if host == "localhost" {
            self.addresses.push(("127.0.0.1:8083".into(), address));
        }
        self
    }

    /// Provides `psql`, and points the `PG` variables at this server.
    pub fn with_postgres(mut self, server: &Database) -> Self {
        std::os::unix::fs::symlink(tool("postgres").join("bin/psql"), self.path("bin/psql")).unwrap();
        self.variables.extend([
            ("PGHOST", "127.0.0.1".into()),
            ("PGPORT", server.port.to_string()),
            ("PGUSER", Database::USER.into()),
            ("PGPASSWORD", Database::PASSWORD.into()),
        ]);
        // A URL that is made of those variables leads to this server, so it stays as it is written.
        let address = "${env:PGHOST}:${env:PGPORT}";
        self.addresses.push((address.into(), address.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn with_own_addresses(&self, text: &str) -> String {
        self.addresses.iter().fold(text.into(), |text, (written, own)| text.replace(written, own))
    }

    #[track_caller]
    fn assert_stays_inside(&self, command: &str) {
        let is_own = |rest: &str| self.addresses.iter().any(|(_, own)| rest.starts_with(own));
        let has_foreign_port = command.replace(char::is_whitespace, "").contains(":8083");
        assert!(!has_foreign_port && command.split("://").skip(1).all(is_own), "no worker stands in for: {command}");
        let mut words = command.split(|letter: char| letter.is_whitespace() || "<>".contains(letter));
        assert!(words.all(|word| !word.starts_with('/') || word == "/dev/null"), "it leaves its folder: {command}");
    }

    #[track_caller]
    fn script_line(&self, step: Step) -> String {
        let command = self.with_own_addresses(&step.command);
        self.assert_stays_inside(&command);
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        match step.output {
            Some(output) => format!("await_output {} {}", quoted(&command), quoted(&output)),
            None => command,
        }
    }

    /// Runs the page's commands, which must all succeed, and returns what they printed.
    #[track_caller]
    pub fn run(&self) -> String {
        let steps = pages::steps(self.page).into_iter();
        let steps = steps.filter(|step| !super::is_run_elsewhere(self.page, &step.command));
        let commands = Vec::from_iter(steps.map(|step| self.script_line(step)));
        self.write(
            "script",
            format!("export PATH=$HOME/bin\n{}\n{}\n", include_str!("prelude.sh"), commands.join("\n")),
        );

        // Nothing listens there, so an address that was missed above leads nowhere.
        let nowhere = format!("127.0.0.1:{}", free_port());
        let default = self.addresses.iter().find(|(written, _)| written == "localhost:8083");
        let mut bash = Command::new("/bin/bash");
        bash.arg("script").current_dir(&self.dir).env_clear().env("HOME", self.dir.path());
        bash.env("FERRULE_URL", format!("http://{}", default.map_or(&nowhere, |(_, own)| own)));
        bash.env("all_proxy", format!("http://{nowhere}")).env("no_proxy", "127.0.0.1");
        bash.envs(self.variables.clone());
        bash.envs(env::vars().map(|(name, value)| (format!("OUTER_{name}"), value)));
        let mut process = Process::spawn(bash, &self.path("printed"));
        // A page may build a plugin from nothing, or wait for another test's build, so each step gets the full patience.
        while process.child.try_wait().unwrap().is_none() {
            let printed = process.log();
            wait_until("the next command", || process.log() != printed || process.child.try_wait().unwrap().is_some());
        }
        assert!(process.wait().success(), "a command of {} fails:\n{}", self.page, process.log());
        process.log()
    }
}
