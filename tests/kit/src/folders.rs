//! Temporary folders, which are removed when the test program ends, even those of shared servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// A server that is still ending may write a last file, so the removal is tried twice.
const REMOVE_AT_END_OF_INPUT: &str = r#"cat; rm -rf "$1" || { sleep 5; rm -rf "$1"; }"#;

/// Statics are never dropped, so a shell removes the folder once this program's end of its pipe closes.
struct Root {
    path: PathBuf,
    _remover: Child,
}

impl Root {
    fn within(parent: &Path) -> Self {
        fs::create_dir_all(parent).unwrap();
        let path = TempDir::with_prefix_in("ferrule-tests-", parent).unwrap().keep();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", REMOVE_AT_END_OF_INPUT, "sh"]).arg(&path);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a process group of its own, the shell survives Ctrl-C.
        command.process_group(0);
        Self { path, _remover: command.spawn().unwrap() }
    }
}

/// Gives Cargo's target folder.
pub fn target_dir() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(3).unwrap().into()
}

pub fn scratch() -> TempDir {
    static ROOT: LazyLock<Root> = LazyLock::new(|| Root::within(&target_dir().join("tmp")));
    TempDir::with_prefix_in("run-", &ROOT.path).unwrap()
}

/// This folder is for a server that runs as another user, who may be unable to reach the target folder.
pub fn scratch_for_any_user() -> TempDir {
    static ROOT: LazyLock<Root> = LazyLock::new(|| Root::within(&std::env::temp_dir()));
    TempDir::new_in(&ROOT.path).unwrap()
}
