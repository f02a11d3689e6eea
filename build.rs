//! Builds the bundled plugins, which the binary includes.

use std::env;
use std::path::Path;
use std::process::Command;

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
    std::fs::write(Path::new(&out_dir).join("bundled.rs"), format!("&[{}]", includes.join(", ")))
        .expect("OUT_DIR is writable");
}
