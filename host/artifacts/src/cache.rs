//! Keeps the plugins that a worker lists by digest, so that a restart needs no registry.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::artifact::Artifact;
use crate::registry::{Registry, parse_reference};

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

async fn fetch(reference: &str, folder: &Path) -> Result<PathBuf, String> {
    let parsed = parse_reference(reference)?;
    let no_digest = || {
        format!(
            "{reference} has no digest, so it could change unseen. 'ferrule plugin pull' prints the reference to use"
        )
    };
    let digest = parsed.digest().ok_or_else(no_digest)?;
    let wasm_file = folder.join(digest.replace(':', "-")).with_extension("wasm");
    let manifest_file = wasm_file.with_extension("json");
    let kept = fs::read(&manifest_file).ok().zip(fs::read(&wasm_file).ok());
    if kept.is_none_or(|(manifest, wasm)| Artifact::verified(manifest, wasm, digest).is_err()) {
        let Artifact { manifest, wasm } = Registry::new(reference)?.pull().await?;
        let written = write(&wasm_file, &wasm).and_then(|()| write(&manifest_file, &manifest));
        written.map_err(|error| {
            format!("cannot write to {}: {error}. Set cache.dir to a writable folder", folder.display())
        })?;
        tracing::info!("fetched {reference}");
    }
    Ok(wasm_file)
}

/// Returns the plugins' files, which are in `folder`. Those that are no longer listed are removed from it.
pub async fn fetch_all(references: &[String], folder: &Path) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for reference in references {
        files.push(fetch(reference, folder).await?);
    }
    if !files.is_empty() {
        let kept = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        kept.filter(|path| !files.contains(&path.with_extension("wasm"))).for_each(|path| drop(fs::remove_file(path)));
    }
    Ok(files)
}
