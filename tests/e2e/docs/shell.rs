//! Runs a page's commands where they can reach only the test's own workers and files.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::support::*;

/// A command that needs another fails, so that none can install or change anything on the machine.
const PROGRAMS: [&str; 8] = ["cat", "curl", "grep", "head", "mkdir", "sed", "setpriv", "sleep"];

pub struct Shell {
    page: &'static str,
    /// Each address in the page, with the one that stands for it.
    addresses: Vec<(String, String)>,
    dir: tempfile::TempDir,
}

impl Shell {
    pub fn new(page: &'static str) -> Self {
        let shell = Self { page, addresses: Vec::new(), dir: scratch() };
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

    /// Makes `host:8083` this worker. `localhost` is also the one that the command line asks by default.
    pub fn with(self, host: &str, worker: &Worker) -> Self {
        self.with_address(host, worker.id())
    }

    /// For a page that starts the worker at `localhost:8083` itself.
    pub fn with_free_localhost(self) -> Self {
        self.with_address("localhost", format!("127.0.0.1:{}", free_port()))
    }

    fn with_address(mut self, host: &str, address: String) -> Self {
        self.addresses.push((format!("{host}:8083"), address.clone()));
        self.addresses.extend((host == "localhost").then(|| ("127.0.0.1:8083".into(), address)));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn mapped(&self, text: &str) -> String {
        self.addresses.iter().fold(text.into(), |text, (written, own)| text.replace(written, own))
    }

    #[track_caller]
    fn check_reach(&self, command: &str) {
        let is_own = |rest: &str| self.addresses.iter().any(|(_, own)| rest.starts_with(own));
        let has_foreign_port = command.replace(char::is_whitespace, "").contains(":8083");
        assert!(!has_foreign_port && command.split("://").skip(1).all(is_own), "no worker stands in for: {command}");
        let mut words = command.split(|letter: char| letter.is_whitespace() || "<>".contains(letter));
        assert!(words.all(|word| !word.starts_with('/') || word == "/dev/null"), "it leaves its folder: {command}");
    }

    /// All that the commands print. Each must succeed.
    #[track_caller]
    pub fn run(&self) -> String {
        let commands = super::pages::commands(self.page).into_iter();
        let commands = commands.filter(|command| !super::is_run_elsewhere(self.page, command));
        let commands = Vec::from_iter(commands.map(|command| self.mapped(&command)));
        commands.iter().for_each(|command| self.check_reach(command));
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
        bash.envs(env::vars().map(|(name, value)| (format!("OUTER_{name}"), value)));
        let mut process = Process::spawn(bash, &self.path("printed"));
        assert!(process.wait().success(), "a command of {} fails:\n{}", self.page, process.log());
        process.log()
    }
}
