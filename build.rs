//! Builds the bundled plugins and gathers the SDKs, which the binary includes.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const BUNDLED: [&str; 11] =
    ["datagen", "db2", "debezium", "documents", "file", "http", "join", "mysql", "postgres", "sql", "triggers"];

fn main() {
    for input in ["plugins", "model", "wit", "scripts/guest-cargo", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // For the test that puts each of them through the conformance kit.
    println!("cargo::rustc-env=BUNDLED_PLUGINS={}", BUNDLED.join(","));
    let out_dir = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    // OUT_DIR is <target>/<profile>/build/<package>/out, and all profiles share one guest build.
    let guest_dir = Path::new(&out_dir).ancestors().nth(4).expect("OUT_DIR is in a target folder").join("guest");
    let status = Command::new("scripts/guest-cargo")
        .arg("build")
        .args(BUNDLED.map(|name| format!("--package=ferrule-plugin-{name}")))
        .env("FERRULE_GUEST_DIR", &guest_dir)
        .status()
        .expect("scripts/guest-cargo needs bash");
    assert!(status.success(), "the bundled plugins did not build");

    let built = guest_dir.join("wasm32-unknown-unknown/guest");
    let includes =
        BUNDLED.map(|name| format!("include_bytes!({:?})", built.join(format!("ferrule_plugin_{name}.wasm"))));
    fs::write(Path::new(&out_dir).join("bundled.rs"), format!("&[{}]", includes.join(", ")))
        .expect("OUT_DIR is writable");
    gather_scaffold(&Path::new(&out_dir).join("scaffold")).expect("the SDKs can be copied to OUT_DIR");
}

/// Copies what `ferrule plugin new` hands out, since `include_dir!` can leave nothing out of a folder.
fn gather_scaffold(to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    let sdks = ["model", "plugins/sdk", "sdk/js/ferrule", "sdk/python/ferrule", "sdk/world.wit", "wit", "LICENSE"];
    let versions = ["Cargo.lock", "Cargo.toml", "scripts/requirements.txt"];
    for input in sdks.iter().chain(&versions).chain(&["sdk/templates"]) {
        println!("cargo::rerun-if-changed={input}");
        copy_sources(Path::new(input), to)?;
    }
    Ok(())
}

/// Of a folder it takes only source files, and nothing that a tool or an editor has left there.
fn copy_sources(path: &Path, to: &Path) -> io::Result<()> {
    const EXTENSIONS: [&str; 10] = ["in", "js", "md", "properties", "py", "rs", "toml", "ts", "txt", "wit"];
    if path.is_file() {
        fs::create_dir_all(to.join(path).with_file_name(""))?;
        return fs::copy(path, to.join(path)).map(drop);
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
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
