//! Kafka 2.8 has no transactions without ZooKeeper, so that is how its users run it.

use std::net::TcpStream;
use std::path::Path;

use crate::{Process, QUICK_JVM, chosen_version, free_port, java, pairs, scratch, wait_until, write_properties};

pub fn is_needed() -> bool {
    chosen_version("kafka").is_some_and(|version| version.starts_with("2."))
}

pub struct ZooKeeper {
    pub address: String,
    _process: Process,
    _dir: tempfile::TempDir,
}

impl ZooKeeper {
    pub fn start() -> Self {
        let dir = scratch();
        let port = free_port();
        let settings = pairs(&[
            ("clientPortAddress", "127.0.0.1"),
            ("clientPort", &port.to_string()),
            ("dataDir", "./data"),
            ("admin.enableServer", "false"),
        ]);
        write_properties(&dir.path().join("zookeeper.properties"), &settings);
        let mut command = java(Path::new("java"), QUICK_JVM, "org.apache.zookeeper.server.ZooKeeperServerMain");
        command.current_dir(&dir).arg("./zookeeper.properties");
        let mut process = Process::spawn(command, &dir.path().join("zookeeper.log"));
        let address = format!("127.0.0.1:{port}");
        wait_until("ZooKeeper", || {
            process.assert_alive();
            TcpStream::connect(&address).is_ok()
        });
        Self { address, _process: process, _dir: dir }
    }
}
