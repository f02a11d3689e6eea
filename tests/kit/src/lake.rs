//! MinIO, Iceberg's REST catalog on it, and the readers in Java and Python. All have dummy keys.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Process, QUICK_JVM, Rest, free_port, output_of, scratch, tool, wait_until};

pub struct Lake {
    pub store_port: u16,
    pub catalog: Rest,
    _processes: [Process; 2],
    _dir: tempfile::TempDir,
}

/// Keeps AWS's libraries from looking for the machine's own identity.
pub fn without_aws_identity(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    let nothing = [("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")];
    command.envs(nothing).env("AWS_EC2_METADATA_DISABLED", "true")
}

fn test_file(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

impl Lake {
    pub const KEY: &str = "dummy-key";
    pub const SECRET: &str = "dummy-secret";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Lake> = LazyLock::new(Lake::start);
        &SHARED
    }

    fn start() -> Self {
        let dir = scratch();
        let store_port = free_port();
        let mut minio = Command::new(tool("minio/bin/minio"));
        minio.envs([
            ("MINIO_ROOT_USER", Self::KEY),
            ("MINIO_ROOT_PASSWORD", Self::SECRET),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        minio
            .args(["server", "store", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{store_port}")])
            .current_dir(&dir);
        let mut minio = Process::spawn(minio, &dir.path().join("minio.log"));
        wait_until("MinIO", || {
            minio.assert_alive();
            Rest::new(store_port)
                .try_send("GET", "/minio/health/cluster", &[], b"")
                .is_ok_and(|answer| answer.status == 200)
        });
        let catalog = Rest::new(free_port());
        let mut java = Command::new("java");
        without_aws_identity(&mut java)
            .args(QUICK_JVM)
            .arg("-cp")
            .arg(tool("iceberg").join("*"))
            .arg(test_file("java").join("Lake.java"));
        java.args([&catalog.port.to_string(), &format!("http://127.0.0.1:{store_port}"), Self::KEY, Self::SECRET])
            .current_dir(&dir);
        let mut java = Process::spawn(java, &dir.path().join("catalog.log"));
        wait_until("the catalog", || {
            java.assert_alive();
            catalog.try_send("GET", "/v1/config", &[], b"").is_ok_and(|answer| answer.status == 200)
        });
        Self { store_port, catalog, _processes: [minio, java], _dir: dir }
    }

    /// Asks `Lake.java` for one of its actions.
    #[track_caller]
    pub fn java(&self, action: &str, question: Value) -> Value {
        self.catalog.send("POST", &format!("/java/{action}"), question).expect(200)
    }

    /// Runs one of `lake.py`'s actions, and gives its result for each name.
    #[track_caller]
    pub fn python(&self, action: &str, names: &[impl AsRef<std::ffi::OsStr>]) -> Vec<Value> {
        let mut python = Command::new(tool("lake-python/bin/python"));
        without_aws_identity(&mut python).arg(test_file("python").join("lake.py"));
        python.args([self.catalog.port, self.store_port].map(|port| format!("http://127.0.0.1:{port}")));
        serde_json::from_str(&output_of(python.args([Self::KEY, Self::SECRET, action]).args(names))).unwrap()
    }

    /// Makes a bucket, and gives the keys with which an S3 sink writes to it through this port.
    pub fn s3_sink(&self, bucket: &str, port: u16) -> Value {
        self.java("create-bucket", json!({ "bucket": bucket }));
        json!({
            "connector.class": "io.confluent.connect.s3.S3SinkConnector", "storage.class": "io.confluent.connect.s3.storage.S3Storage",
            "format.class": "io.confluent.connect.s3.format.json.JsonFormat", "s3.bucket.name": bucket, "s3.region": "us-east-1",
            "store.url": format!("http://127.0.0.1:{port}"), "aws.access.key.id": Self::KEY, "aws.secret.access.key": Self::SECRET,
        })
    }

    /// Gives the keys with which an Iceberg sink reaches the catalog and the store through these ports.
    pub fn iceberg_sink(catalog_port: u16, store_port: u16) -> Value {
        json!({
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector", "iceberg.catalog.type": "rest",
            "iceberg.catalog.uri": format!("http://127.0.0.1:{catalog_port}"), "iceberg.catalog.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "iceberg.catalog.s3.endpoint": format!("http://127.0.0.1:{store_port}"), "iceberg.catalog.s3.path-style-access": true,
            "iceberg.catalog.client.region": "us-east-1", "iceberg.catalog.s3.access-key-id": Self::KEY, "iceberg.catalog.s3.secret-access-key": Self::SECRET,
            "iceberg.tables.auto-create-enabled": true,
        })
    }
}
