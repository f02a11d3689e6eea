//! `odbc-sys` links against a library named odbc. It gets an empty one, since `src/manager.rs` has the functions.

fn main() {
    let out_dir = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    std::fs::write(format!("{out_dir}/libodbc.a"), "!<arch>\n").expect("OUT_DIR is writable");
    println!("cargo::rustc-link-search=native={out_dir}");
    println!("cargo::rerun-if-changed=build.rs");
}
