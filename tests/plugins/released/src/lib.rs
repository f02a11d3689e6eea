//! Plugins that call every import and have every export. `make samples` keeps a build of them for each release.
//!
//! The same test runs all those builds, so what they do under a config may be added to but not changed.

mod converter;
mod imports;
mod newer_imports;
mod sink;
mod source;
mod transform;

const VERSION: &str = env!("CARGO_PKG_VERSION");

ferrule_sdk::export!(source source::Reporter, sink sink::Writer, transform transform::Tagger, converter converter::Labeller);
