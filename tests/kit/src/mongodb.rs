//! A real MongoDB server, and enough of a client to send it commands.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::OnceLock;

use ferrule_lib_bson::{Document, JsonWriter, Layout, Mode, Raw, parse_document};
use serde_json::{Value, json};

use crate::vectors::serve;
use crate::{Pki, Process, free_port, scratch, tool, wait_until};

/// It takes logins and TLS, and asks for neither.
pub struct MongoDb {
    pub port: u16,
    arguments: Vec<String>,
    program: &'static str,
    process: Option<Process>,
    dir: tempfile::TempDir,
}

impl MongoDb {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<MongoDb> = OnceLock::new();
        SHARED.get_or_init(|| Self::replica_set::<1>("rs", &[]).into_iter().next().unwrap())
    }

    /// The first member is the primary.
    pub fn replica_set<const N: usize>(name: &str, flags: &[&str]) -> [Self; N] {
        let own = [
            "--dbpath",
            ".",
            "--replSet",
            name,
            "--wiredTigerCacheSizeGB",
            "0.5",
            "--setParameter",
            "periodicNoopIntervalSecs=1",
        ];
        let members = std::array::from_fn(|_| Self::start("mongod", &[&own, flags].concat()));
        let listed =
            members.iter().enumerate().map(|(id, member): (_, &Self)| json!({ "_id": id, "host": member.address() }));
        let config = json!({ "_id": name, "members": Value::from_iter(listed), "settings": { "electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500 } });
        members[0].run("admin", json!({ "replSetInitiate": config }));
        wait_until("a primary", || {
            members[0].is_primary()
                || members[0].try_run("admin", json!({ "replSetStepUp": 1 })).is_ok() && members[0].is_primary()
        });
        members
    }

    /// Returns a `mongos`, its two shards and its config server.
    pub fn sharded() -> [Self; 4] {
        let [config] = Self::replica_set("config", &["--configsvr"]);
        let router = Self::start("mongos", &["--configdb", &format!("config/{}", config.address())]);
        let [one, two] = ["one", "two"].map(|name| {
            let [shard] = Self::replica_set(name, &["--shardsvr"]);
            router.run("admin", json!({ "addShard": format!("{name}/{}", shard.address()) }));
            shard
        });
        [router, one, two, config]
    }

    fn start(program: &'static str, flags: &[&str]) -> Self {
        let [key, authority] = ["server.pem", "ca.pem"].map(|name| Pki::shared().path(name));
        let tls = [
            "--tlsMode",
            "allowTLS",
            "--tlsCertificateKeyFile",
            &key,
            "--tlsCAFile",
            &authority,
            "--tlsAllowConnectionsWithoutCertificates",
        ];
        let arguments = flags.iter().chain(&tls).map(ToString::to_string).collect();
        let mut server = Self { port: free_port(), arguments, program, process: None, dir: scratch() };
        server.start_again();
        server
    }

    pub fn start_again(&mut self) {
        let mut command = Command::new(tool("mongodb").join("bin").join(self.program));
        command
            .args(["--bind_ip", "127.0.0.1", "--nounixsocket", "--port", &self.port.to_string()])
            .args(&self.arguments);
        self.process = Some(serve(command, &self.dir, self.port));
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn address(&self) -> String {
        format!("localhost:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("mongodb://{}/", self.address())
    }

    pub fn is_primary(&self) -> bool {
        self.try_run("admin", json!({ "isMaster": 1 })).is_ok_and(|answer| answer["ismaster"] == true)
    }

    /// The command and its answer are Extended JSON. The answer keeps its types only with `Mode::Canonical`.
    fn send(&self, database: &str, command: &Value, mode: Mode) -> std::io::Result<Value> {
        let body = parse_document(&command.to_string()).unwrap().with("$db", database).to_bytes().unwrap();
        let header = [21 + body.len() as u32, 0, 0, 2013, 0].map(u32::to_le_bytes).concat();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.write_all(&[&header[..], &[0], &body].concat())?;
        let mut header = [0; 21];
        stream.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_le_bytes(*header.first_chunk().unwrap()) as usize - header.len()];
        stream.read_exact(&mut body)?;
        let answer = Document::read(Raw::new(&body).unwrap()).unwrap();
        let json = JsonWriter { mode, layout: Layout::Compact, has_java_faults: false }.to_text(&answer.into());
        Ok(serde_json::from_str(&json.unwrap())?)
    }

    pub fn try_run(&self, database: &str, command: Value) -> Result<Value, String> {
        match self.send(database, &command, Mode::Relaxed) {
            Ok(answer)
                if answer["ok"] == 1.0 && answer["writeErrors"].is_null() && answer["writeConcernError"].is_null() =>
            {
                Ok(answer)
            }
            other => Err(format!("{other:.2000?}")),
        }
    }

    #[track_caller]
    pub fn run(&self, database: &str, command: Value) -> Value {
        self.try_run(database, command).unwrap()
    }

    #[track_caller]
    pub fn insert(&self, database: &str, collection: &str, documents: impl IntoIterator<Item = Value>) {
        self.run(database, json!({ "insert": collection, "documents": Value::from_iter(documents) }));
    }

    #[track_caller]
    pub fn update(&self, database: &str, collection: &str, id: Value, update: Value) {
        self.run(database, json!({ "update": collection, "updates": [{ "q": { "_id": id }, "u": update }] }));
    }

    #[track_caller]
    pub fn delete(&self, database: &str, collection: &str, id: Value) {
        self.run(database, json!({ "delete": collection, "deletes": [{ "q": { "_id": id }, "limit": 1 }] }));
    }

    /// Gives the documents in the order of their ids, as canonical Extended JSON.
    pub fn documents(&self, database: &str, collection: &str) -> Vec<Value> {
        let find = json!({ "find": collection, "sort": { "_id": 1 }, "batchSize": 1_000_000 });
        self.send(database, &find, Mode::Canonical).unwrap()["cursor"]["firstBatch"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }
}
