//! Black-box tests that drive the built binary.

mod avro;
mod comparison;
mod conformance;
mod crashes;
mod data_cases;
mod data_comparison;
mod dead_letters;
mod embedded;
mod errors;
mod files;
mod kafka;
mod plugins;
mod preview;
mod progress;
mod providers;
mod rest_comparison;
mod sandbox;
mod secured_kafka;
mod secured_rest;
mod sinks;
mod sources;
mod startup;
mod support;
mod sync_order;
mod topic_creation;
