//! A real OpenSearch server.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::geteuid;
use serde_json::{Value, json};

use crate::database::NOBODY;
use crate::folders::scratch_for_any_user;
use crate::vectors::serve;
use crate::{Process, Rest, free_port, output_of, tool, wait_until};

pub struct OpenSearch {
    pub rest: Rest,
    _process: Process,
    _dir: tempfile::TempDir,
}

impl OpenSearch {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<OpenSearch> = OnceLock::new();
        SHARED.get_or_init(|| Self::start("-Xms512m -Xmx512m -XX:TieredStopAtLevel=1"))
    }

    pub fn start(jvm_flags: &str) -> Self {
        let dir = scratch_for_any_user();
        let port = free_port();
        let root = tool("opensearch").canonicalize().unwrap();
        // The server writes into its home, so it gets one of its own.
        let script = "mkdir -p home/plugins home/logs && cp -r \"$0\"/bin \"$0\"/config \"$0\"/agent home/ && cp -r \"$0\"/lib home/ && cp -r \"$0\"/modules home/";
        output_of(Command::new("sh").args(["-c", script]).arg(root.join("libexec/opensearch")).current_dir(&dir));
        let mut command = Command::new(dir.path().join("home/bin/opensearch"));
        // It refuses to run as root.
        if geteuid().is_root() {
            output_of(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(dir.path()));
            command.uid(NOBODY).gid(NOBODY);
        }
        let settings = [
            format!("http.port={port}"),
            format!("transport.port={}", free_port()),
            "network.host=127.0.0.1".into(),
            "discovery.type=single-node".into(),
            "cluster.routing.allocation.disk.threshold_enabled=false".into(),
        ];
        command.args(settings.map(|setting| format!("-E{setting}")));
        command
            .env("OPENSEARCH_JAVA_HOME", root.join("lib/jvm"))
            .env("OPENSEARCH_JAVA_OPTS", jvm_flags)
            .env("OPENSEARCH_TMPDIR", dir.path());
        let server = Self { _process: serve(command, &dir, port), rest: Rest::new(port), _dir: dir };
        let is_ready =
            || server.rest.try_send("GET", "/_cluster/health", &[], b"").is_ok_and(|answer| answer.status == 200);
        wait_until("OpenSearch", is_ready);
        server
    }

    /// Returns the config of a sink for this topic.
    pub fn sink(&self, topic: &str) -> Value {
        let class = "io.confluent.connect.elasticsearch.ElasticsearchSinkConnector";
        json!({ "connector.class": class, "topics": topic, "connection.url": format!("http://127.0.0.1:{}", self.rest.port) })
    }

    /// Gives each document under its id.
    pub fn documents(&self, index: &str) -> Value {
        self.rest.send("POST", &format!("/{index}/_refresh"), Value::Null);
        let answer = self.rest.send("GET", &format!("/{index}/_search?size=10000"), Value::Null).body;
        let hits = answer["hits"]["hits"].as_array().into_iter().flatten();
        hits.map(|hit| (hit["_id"].as_str().unwrap(), hit["_source"].clone())).collect()
    }
}
