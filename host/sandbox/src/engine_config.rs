//! The settings that compiled code depends on. `build/precompile.rs` includes this file, to compile the bundled plugins.

use wasmtime::Config;

pub fn engine_config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true);
    // Our traces name only functions, and wasmtime walks the stack by frame pointers. So the address map and the
    // unwind tables would only make the code larger.
    config.generate_address_map(false).native_unwind_info(false);
    config
}
