//! Where side inputs are saved: a folder for each connector, with a file for each transform and task.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Worker;

/// Names may hold any character.
fn digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..12])
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The files that any task of this transform has on this worker, with `own` first. Blocks.
pub fn with_siblings(own: &Path) -> Vec<PathBuf> {
    let alias = |path: &Path| Some(path.file_name()?.to_str()?.split_once('-')?.0.to_owned());
    let mut files = own.parent().map(entries).unwrap_or_default();
    files.retain(|path| path.extension().is_none() && alias(path) == alias(own));
    files.sort_by_key(|path| path != own);
    files
}

impl Worker {
    /// Workers of several clusters may share a `data.dir`.
    fn side_inputs(&self) -> PathBuf {
        let owner = self.cluster().map_or("standalone".into(), |cluster| digest(&cluster.config.group));
        self.config.data_dir.join("side-inputs").join(owner)
    }

    pub(super) fn side_input_file(&self, connector: &str, prefix: &str, task: usize) -> PathBuf {
        self.side_inputs().join(digest(connector)).join(format!("{}-{task}", digest(prefix)))
    }

    /// Removes what deleted connectors have left.
    pub(crate) async fn sweep_side_inputs(&self) {
        let root = self.side_inputs();
        // Listed before the names, so that a new connector's folder is safe.
        let mut folders = tokio::task::spawn_blocking(move || entries(&root)).await.unwrap_or_default();
        if folders.is_empty() {
            return;
        }
        let in_use =
            BTreeSet::from_iter(self.connector_names().iter().map(|name| self.side_inputs().join(digest(name))));
        folders.retain(|folder| !in_use.contains(folder));
        let remove = |folder: PathBuf| match fs::remove_dir_all(&folder) {
            Err(error) if folder.exists() => tracing::warn!("cannot remove {}: {error}", folder.display()),
            _ => {}
        };
        let _ = tokio::task::spawn_blocking(move || folders.into_iter().for_each(remove)).await;
    }
}
