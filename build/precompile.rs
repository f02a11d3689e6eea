//! Compiles a bundled plugin to native code, so that no worker has to.

#[path = "../host/sandbox/src/engine_config.rs"]
mod engine_config;

use std::path::{Path, PathBuf};
use std::{env, fs};

use wasmtime::Engine;

/// Returns the compiled file. A build for another platform gets none, since wasmtime has only this one's code generator.
pub fn precompile(wasm: &Path, out_dir: &Path) -> Option<PathBuf> {
    let target = env::var("TARGET").ok().filter(|target| env::var("HOST").as_ref() == Ok(target))?;
    let compiled = out_dir.join(wasm.with_extension("cwasm").file_name()?);
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    let this_script = env::current_exe().expect("the build script has a path");
    if modified(&compiled) <= modified(wasm).max(modified(&this_script)) {
        let component = fs::read(wasm).expect("the plugin was built");
        let code = engine(&target).and_then(|engine| engine.precompile_component(&component));
        let partial = compiled.with_extension("partial");
        fs::write(&partial, code.expect("a bundled plugin compiles")).expect("OUT_DIR is writable");
        fs::rename(partial, &compiled).expect("OUT_DIR is writable");
    }
    Some(compiled)
}

/// With a target named, the code does not depend on the processor of the machine that builds it.
fn engine(target: &str) -> wasmtime::Result<Engine> {
    let mut config = engine_config::engine_config();
    config.target(target)?;
    if target.starts_with("x86_64") {
        // SAFETY: a worker checks that its processor has these instructions, as servers have had since 2013.
        unsafe { config.cranelift_flag_enable("x86-64-v3") };
    }
    Engine::new(&config)
}
