//! Black-box tests that drive the built binary.

mod comparison;
mod crashes;
mod data_cases;
mod data_comparison;
mod embedded;
mod errors;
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
