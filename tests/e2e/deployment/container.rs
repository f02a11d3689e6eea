//! Runs the unpacked image as a container engine would: with its user, on a read-only root, with nothing of this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

pub struct Image {
    /// The image's own settings, such as `Entrypoint`.
    pub config: Value,
    dir: tempfile::TempDir,
}

pub fn texts(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

impl Image {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Image> = LazyLock::new(Image::build);
        &SHARED
    }

    fn build() -> Self {
        let dir = scratch();
        output_of(Command::new("scripts/image").arg(env!("CARGO_BIN_EXE_ferrule")).arg(dir.path().join("image.tar")));
        let run = |words: &str| output_of(Command::new("sh").args(["-c", words]).current_dir(&dir));
        // Debian's umoci cannot read Zstandard.
        run("skopeo copy --insecure-policy --dest-decompress oci-archive:image.tar dir:plain");
        run("skopeo copy --insecure-policy --dest-oci-accept-uncompressed-layers dir:plain oci:layout:it");
        run("umoci unpack --rootless --image layout:it bundle");
        let config = run("skopeo inspect --config oci:layout:it").parse::<Value>().unwrap()["config"].take();
        // An engine adds this file.
        std::fs::write(dir.path().join("bundle/rootfs/etc/hosts"), "127.0.0.1 localhost\n").unwrap();
        Self { config, dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

pub struct Container {
    pub environment: BTreeMap<String, String>,
    /// The image's own command applies if this is empty.
    pub arguments: Vec<String>,
    mounts: Vec<(PathBuf, String)>,
    pub dir: tempfile::TempDir,
}

impl Container {
    pub fn new() -> Self {
        let own = texts(&Image::shared().config["Env"]);
        let environment =
            own.iter().filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into()));
        Self { environment: environment.collect(), arguments: Vec::new(), mounts: Vec::new(), dir: scratch() }
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.environment.insert(name.into(), value.to_string());
    }

    /// Returns the new folder that the container sees at this path.
    pub fn volume(&mut self, path: &str) -> PathBuf {
        let folder = self.dir.path().join(self.mounts.len().to_string());
        std::fs::create_dir(&folder).unwrap();
        self.mount(&folder, path);
        folder
    }

    pub fn mount(&mut self, own: &Path, path: &str) {
        self.mounts.push((own.into(), path.into()));
    }

    pub fn command(&self) -> Command {
        let image = Image::shared();
        let (user, group) = image.config["User"].as_str().unwrap().split_once(':').unwrap();
        let mut command = Command::new("bwrap");
        command.args(["--unshare-user", "--uid", user, "--gid", group, "--die-with-parent", "--clearenv"]);
        command.arg("--ro-bind").arg(image.path("bundle/rootfs")).args([
            "/",
            "--dev",
            "/dev",
            "--ro-bind",
            "/proc",
            "/proc",
        ]);
        // The folders of mounts are made in these.
        command.args(["--tmpfs", "/etc/ferrule", "--tmpfs", "/sys"]);
        for (own, path) in &self.mounts {
            command.arg("--bind").arg(own).arg(path);
        }
        for (name, value) in &self.environment {
            command.args(["--setenv", name, value]);
        }
        command
            .args(["--chdir", image.config["WorkingDir"].as_str().unwrap()])
            .args(texts(&image.config["Entrypoint"]));
        command.args(if self.arguments.is_empty() { texts(&image.config["Cmd"]) } else { self.arguments.clone() });
        command
    }

    pub fn start(&self) -> Process {
        Process::spawn(self.command(), &self.dir.path().join("log"))
    }
}
