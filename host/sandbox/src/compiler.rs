//! Compiles components to native code, which is cached on disk.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::engine_config::engine_config;
use crate::memory::{EagerRelease, release_free_memory};

const MAX_CACHE_BYTES: u64 = 2 << 30;
const CACHE_EXTENSION: &str = "cwasm";

pub fn new_engine() -> wasmtime::Result<Engine> {
    Engine::new(&engine_config())
}

/// A component that is part of the program.
#[derive(Clone, Copy)]
pub struct Bundled {
    /// This is the text of its [`ferrule_model::plugin::LISTING_SECTION`].
    pub listing: &'static str,
    pub wasm: &'static [u8],
    /// This must be what wasmtime has made of `wasm`, since it runs unchecked.
    pub precompiled: Option<&'static [u8]>,
}

impl Bundled {
    /// Gives `None` if the build has not compiled it, or if this processor lacks instructions that the code uses.
    pub(crate) fn deserialize(&self, engine: &Engine) -> Option<Component> {
        // SAFETY: the bytes are wasmtime's output, and are as trusted as the rest of the program.
        let component = unsafe { Component::deserialize(engine, self.precompiled?) };
        component.inspect_err(|error| tracing::info!("a bundled plugin must be compiled here: {error:#}")).ok()
    }
}

/// Where compiled components are kept.
#[derive(Clone)]
pub struct CacheDirs {
    pub own: PathBuf,
    /// This one is only read.
    pub shared: Option<PathBuf>,
}

impl From<PathBuf> for CacheDirs {
    fn from(own: PathBuf) -> Self {
        Self { own, shared: None }
    }
}

/// This call blocks, for seconds if the component is large and not yet in a cache.
pub fn compile(
    engine: &Engine,
    CacheDirs { own: cache_dir, shared }: &CacheDirs,
    wasm: &[u8],
) -> wasmtime::Result<Component> {
    let name = cache_name(engine, wasm);
    let path = cache_dir.join(&name);
    // SAFETY: the file is this engine's output, renamed into place whole and never changed. No
    // plugin is granted these folders, which the operator must guard like the binary.
    let read_from = |folder: &Path| unsafe { Component::deserialize_file(engine, folder.join(&name)) };
    let read_cache = || read_from(cache_dir);
    if let Some(component) = read_cache().ok().or_else(|| read_from(shared.as_ref()?).ok()) {
        return Ok(component);
    }
    let compiled = precompile(wasm)?;
    let cached = write_cache(cache_dir, &path, &compiled).map_err(Into::into).and_then(|()| read_cache());
    let component = cached.or_else(|error| {
        tracing::warn!("cannot use cache.dir {}, so plugins compile at every start: {error}", cache_dir.display());
        // SAFETY: an engine with the same settings has just produced these bytes.
        unsafe { Component::deserialize(engine, &compiled) }
    });
    drop(compiled);
    release_free_memory();
    component
}

/// Each compilation gets its own engine and threads, because both keep their buffers for as long as they live.
fn precompile(wasm: &[u8]) -> wasmtime::Result<Vec<u8>> {
    release_free_memory();
    let _eager_release = EagerRelease::begin();
    let compile = |pool: &rayon::ThreadPool| pool.install(|| new_engine()?.precompile_component(wasm));
    rayon::ThreadPoolBuilder::new()
        .thread_name(|_| "compiler".into())
        .build_scoped(rayon::ThreadBuilder::run, compile)?
}

fn cache_name(engine: &Engine, wasm: &[u8]) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let content = hex::encode(Sha256::digest(wasm));
    format!("{content}-{:016x}.{CACHE_EXTENSION}", settings.finish())
}

fn write_cache(cache_dir: &Path, path: &Path, compiled: &[u8]) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(cache_dir)?;
    evict(cache_dir, MAX_CACHE_BYTES.saturating_sub(compiled.len() as u64))?;
    let mut file = tempfile::NamedTempFile::new_in(cache_dir)?;
    file.write_all(compiled)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Keeps the newest files that fit in `room` bytes, and removes the others.
fn evict(cache_dir: &Path, mut room: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(cache_dir)?.flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|extension| extension == CACHE_EXTENSION)
            && let Ok(metadata) = entry.metadata()
        {
            files.push((metadata.modified().ok(), metadata.len(), path));
        }
    }
    files.sort();
    for (_, len, path) in files.into_iter().rev() {
        match room.checked_sub(len) {
            Some(left) => room = left,
            None => fs::remove_file(path)?,
        }
    }
    Ok(())
}
