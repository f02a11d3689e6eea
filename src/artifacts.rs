//! `ferrule plugin push` and `ferrule plugin pull`.

use std::io::Write;
use std::path::{Path, PathBuf};

use ferrule_artifacts::Registry;
use serde_json::json;

use crate::command::Result;
use crate::operate::{Consent, plugins, print};
use crate::remote::items;

#[derive(clap::Args)]
pub struct Push {
    /// The .wasm file.
    file: PathBuf,
    /// Such as registry.example.com/plugins/orders:1.0.
    reference: String,
}

#[derive(clap::Args)]
pub struct Pull {
    /// REGISTRY/NAME:TAG, or REGISTRY/NAME@sha256:DIGEST.
    reference: String,
    /// The folder that gets the file, such as one in a worker's plugin.path.
    #[arg(long, default_value = ".")]
    to: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

pub async fn push(Push { file, reference }: Push) -> Result<()> {
    let registry = Registry::new(&reference)?;
    let plugins = json!(ferrule_deploy::inspect(&file).await?);
    let imports = Vec::from_iter(items(&plugins[0]["imports"]).iter().map(|import| print::text(&import["name"])));
    let wasm = std::fs::read(&file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    print::line(registry.pinned(&registry.push(wasm, &imports).await?));
    Ok(())
}

/// A worker that watches the folder passes over a hidden file, and so never sees half of one.
fn write_hidden(folder: &Path, wasm: &[u8]) -> std::io::Result<tempfile::NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;
    let readable = std::fs::Permissions::from_mode(0o644);
    let mut file = tempfile::Builder::new().prefix(".pulled").permissions(readable).tempfile_in(folder)?;
    file.write_all(wasm)?;
    Ok(file)
}

pub async fn pull(Pull { reference, to, consent }: Pull) -> Result<()> {
    let registry = Registry::new(&reference)?;
    let artifact = registry.pull().await?;
    let cannot_write = |error: std::io::Error| format!("cannot write to {}: {error}", to.display());
    let hidden = write_hidden(&to, &artifact.wasm).map_err(cannot_write)?;
    plugins::describe(&json!(ferrule_deploy::inspect(hidden.path()).await?));
    print::line(format_args!("\nIn a worker's plugin.artifacts, it is {}", registry.pinned(&artifact)));
    let target = to.join(registry.file_name());
    let verb = if target.exists() { "Replace" } else { "Write" };
    consent.require(&format!("{verb} {}?", target.display()))?;
    hidden.persist(&target).map_err(|failure| cannot_write(failure.error))?;
    print::line(format_args!("Wrote {}", target.display()));
    Ok(())
}
