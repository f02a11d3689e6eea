//! Implements the component's exports by calling the plugins that `export!` named.

mod common;
mod convert;
mod converters;
mod registry;
mod sinks;
mod sources;
mod tasks;
mod transforms;
mod verification;

pub use registry::{Component, Entry, Plugins, converter, sink, source, transform};
