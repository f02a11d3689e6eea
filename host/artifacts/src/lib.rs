//! Moves plugins to and from OCI registries, in the CNCF's format for WebAssembly artifacts.

mod artifact;
mod cache;
mod registry;

pub use artifact::Artifact;
pub use cache::fetch_all;
pub use registry::Registry;
