//! A real Apicurio Registry, which also speaks the API of Confluent's.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::{Process, QUICK_JVM, Rest, free_port, scratch, tool, wait_until};

pub struct Apicurio {
    pub port: u16,
    _process: Process,
    _dir: tempfile::TempDir,
}

impl Apicurio {
    pub const CONFLUENT_PATH: &str = "/apis/ccompat/v6";
    pub const OWN_PATH: &str = "/apis/registry/v2";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Apicurio> = LazyLock::new(Apicurio::start);
        &SHARED
    }

    fn start() -> Self {
        let dir = scratch();
        let port = free_port();
        let mut java = Command::new("java");
        // Its database in memory gives two registrations at the same time one id, or lets them lock each other out.
        java.arg("-Dquarkus.thread-pool.max-threads=1");
        java.args(QUICK_JVM).args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
        java.arg(tool("registry/apicurio-registry-app-2.3.1.Final-runner.jar")).current_dir(&dir);
        let mut process = Process::spawn(java, &dir.path().join("log"));
        wait_until("the registry", || {
            process.assert_alive();
            let subjects = Rest::new(port).try_send("GET", &format!("{}/subjects", Self::CONFLUENT_PATH), &[], b"");
            subjects.is_ok_and(|answer| answer.status == 200)
        });
        Self { port, _process: process, _dir: dir }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Sends a request of Confluent's API, which must succeed.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let path = format!("{}{path}", Self::CONFLUENT_PATH);
        Rest::new(self.port).send(method, &path, body).expect(200)
    }
}
