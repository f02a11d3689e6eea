//! Black-box tests that drive the built binary.

mod comparison;
mod crashes;
mod embedded;
mod files;
mod kafka;
mod plugins;
mod rest_comparison;
mod sandbox;
mod sinks;
mod sources;
mod startup;
mod support;
mod sync_order;
