//! The console's files are included in the library, and cargo would not notice a new one.

fn main() {
    println!("cargo::rerun-if-changed=ui");
}
