//! A real Chroma server, and an embeddings endpoint.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::sync::OnceLock;

use crate::{Process, Rest, free_port, scratch, tool, wait_until};

pub(crate) fn serve(mut command: Command, dir: &tempfile::TempDir, port: u16) -> Process {
    command.current_dir(dir);
    let mut process = Process::spawn(command, &dir.path().join("log"));
    wait_until("a server's port", || {
        process.assert_alive();
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    process
}

pub struct Chroma {
    pub rest: Rest,
    _process: Process,
    _dir: tempfile::TempDir,
}

impl Chroma {
    pub const COLLECTIONS: &str = "/api/v2/tenants/default_tenant/databases/default_database/collections";

    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Chroma> = OnceLock::new();
        SHARED.get_or_init(|| {
            let dir = scratch();
            let port = free_port();
            let mut command = Command::new(tool("vectors/bin/chroma"));
            command.args(["run", "--path", "data", "--host", "127.0.0.1", "--port", &port.to_string()]);
            Self { _process: serve(command, &dir, port), rest: Rest::new(port), _dir: dir }
        })
    }
}

/// This runs `tests/python/embedder.py`.
pub struct Embedder {
    pub url: String,
    _process: Process,
    dir: tempfile::TempDir,
}

impl Embedder {
    pub const KEY: &str = "embedding-secret";
    pub const MODEL: &str = "all-MiniLM-L6-v2";

    /// This one is for tests that neither disturb it nor count its texts.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Embedder> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(false))
    }

    pub fn start(with_model: bool) -> Self {
        let dir = scratch();
        let port = free_port();
        let mut command = Command::new(tool("vectors/bin/python"));
        command.arg(std::path::absolute("tests/python/embedder.py").unwrap()).arg(port.to_string());
        command.args(with_model.then(|| tool("model")));
        Self { url: format!("http://127.0.0.1:{port}/v1"), _process: serve(command, &dir, port), dir }
    }

    /// Writes one of the files that the script obeys.
    pub fn set(&self, file: &str, content: &str) {
        fs::write(self.dir.path().join(file), content).unwrap();
    }

    pub fn embedded(&self) -> Vec<String> {
        let log = fs::read_to_string(self.dir.path().join("embedded")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
