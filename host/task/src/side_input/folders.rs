//! Where side inputs are saved: a folder for each connector, with a file for each transform and task.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ferrule_config::WorkerConfig;
use sha2::{Digest, Sha256};

/// Names may hold any character, so paths have their hashes.
fn digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..12])
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Workers of several clusters may share a `data.dir`, so each cluster has its own folder.
fn root(worker: &WorkerConfig) -> PathBuf {
    let owner = worker.cluster.as_ref().map_or("standalone".into(), |cluster| digest(&cluster.group));
    worker.data_dir.join("side-inputs").join(owner)
}

pub fn file(worker: &WorkerConfig, connector: &str, transform_prefix: &str, task: usize) -> PathBuf {
    root(worker).join(digest(connector)).join(format!("{}-{task}", digest(transform_prefix)))
}

/// Lists the files that any task has saved for the same transform as `own`, with `own` first. This blocks.
pub fn files_of_all_tasks(own: &Path) -> Vec<PathBuf> {
    let transform = |path: &Path| Some(path.file_name()?.to_str()?.split_once('-')?.0.to_owned());
    let mut files = own.parent().map(entries).unwrap_or_default();
    files.retain(|path| path.extension().is_none() && transform(path) == transform(own));
    files.sort_by_key(|path| path != own);
    files
}

/// Removes the saved side inputs of every connector that `connector_names` does not list.
pub async fn sweep_side_inputs(worker: &WorkerConfig, connector_names: impl FnOnce() -> Vec<String>) {
    let root = root(worker);
    // The folders are listed before the names, so that a new connector's folder is never removed.
    let listed = root.clone();
    let mut folders = tokio::task::spawn_blocking(move || entries(&listed)).await.unwrap_or_default();
    if folders.is_empty() {
        return;
    }
    let in_use = BTreeSet::from_iter(connector_names().iter().map(|name| root.join(digest(name))));
    folders.retain(|folder| !in_use.contains(folder));
    let remove_all = move || {
        for folder in folders {
            if let Err(error) = fs::remove_dir_all(&folder)
                && folder.exists()
            {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
        }
    };
    let _ = tokio::task::spawn_blocking(remove_all).await;
}
