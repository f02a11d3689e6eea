//! Builds the bundled plugins and gathers the SDKs, which the binary includes.

mod listing;
#[cfg(feature = "precompiled")]
mod precompile;
#[cfg(not(feature = "precompiled"))]
mod precompile {
    pub fn precompile(_wasm: &std::path::Path, _out_dir: &std::path::Path) -> Option<std::path::PathBuf> {
        None
    }
}

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() {
    let out_dir = PathBuf::from(env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut plugins = plugin_names().expect("plugins/ can be read");
    // `make run` bundles only the plugins of its example.
    println!("cargo::rerun-if-env-changed=FERRULE_BUNDLE");
    if let Ok(chosen) = env::var("FERRULE_BUNDLE") {
        plugins.retain(|name| chosen.split(',').any(|one| one == name));
    }
    // One test puts each of these through the conformance kit.
    println!("cargo::rustc-env=BUNDLED_PLUGINS={}", plugins.join(","));
    // Clippy makes no binary, so it need not wait for the plugins.
    let components = if cfg!(clippy) { Vec::new() } else { build_plugins(&plugins, &out_dir) };
    let includes: Vec<_> = components.iter().map(|wasm| bundled_expression(wasm, &out_dir)).collect();
    fs::write(out_dir.join("bundled.rs"), format!("&[{}]", includes.join(", "))).expect("OUT_DIR is writable");
    gather_scaffold(&out_dir.join("scaffold")).expect("the SDKs can be copied to OUT_DIR");
}

fn bundled_expression(wasm: &Path, out_dir: &Path) -> String {
    let precompiled = match precompile::precompile(wasm, out_dir) {
        Some(path) => format!("Some(include_bytes!({path:?}))"),
        None => "None".into(),
    };
    let listing = listing::read(wasm);
    format!("Bundled {{ listing: {listing:?}, wasm: include_bytes!({wasm:?}), precompiled: {precompiled} }}")
}

/// Each folder in `plugins/` is a bundled plugin, but for the libraries.
fn plugin_names() -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir("plugins")? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with("lib-") && entry.path().join("Cargo.toml").exists() {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

/// Returns the paths of the bundled plugins' components.
fn build_plugins(names: &[String], out_dir: &Path) -> Vec<PathBuf> {
    for input in ["plugins", "scripts/guest-cargo"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // OUT_DIR is <target>/<profile>/build/<package>/out.
    let guest_dir = out_dir.ancestors().nth(4).expect("OUT_DIR is in a target folder").join("guest");
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let profile = if is_release { "guest" } else { "guest-dev" };
    let status = Command::new("scripts/guest-cargo")
        .arg("build")
        .args(names.iter().map(|name| format!("--package=ferrule-plugin-{name}")))
        .env("FERRULE_GUEST_DIR", &guest_dir)
        .env("FERRULE_GUEST_PROFILE", profile)
        .status()
        .expect("scripts/guest-cargo needs bash");
    assert!(status.success(), "the bundled plugins did not build");
    let built = guest_dir.join("wasm32-unknown-unknown").join(profile);
    names.iter().map(|name| built.join(format!("ferrule_plugin_{}.wasm", name.replace('-', "_")))).collect()
}

/// Copies what `ferrule plugin new` hands out, since `include_dir!` can leave nothing out of a folder.
fn gather_scaffold(to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    let sdks = ["model", "sdk/rust", "sdk/js/ferrule", "sdk/python/ferrule", "sdk/world.wit", "wit", "LICENSE"];
    let versions = ["Cargo.lock", "Cargo.toml", "scripts/requirements.txt"];
    for input in sdks.iter().chain(&versions).chain(&["sdk/templates"]) {
        println!("cargo::rerun-if-changed={input}");
        copy_sources(Path::new(input), to)?;
    }
    Ok(())
}

/// Copies only source files, and nothing that a tool or an editor has left in a folder.
fn copy_sources(path: &Path, to: &Path) -> io::Result<()> {
    const EXTENSIONS: [&str; 10] = ["in", "js", "md", "properties", "py", "rs", "toml", "ts", "txt", "wit"];
    if path.is_file() {
        fs::create_dir_all(to.join(path).with_file_name(""))?;
        return fs::copy(path, to.join(path)).map(drop);
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_source = if path.is_dir() {
            !name.starts_with('.') && !["__pycache__", "node_modules", "target"].contains(&name.as_str())
        } else {
            path.is_file() && name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        };
        if is_source {
            copy_sources(&path, to)?;
        }
    }
    Ok(())
}
