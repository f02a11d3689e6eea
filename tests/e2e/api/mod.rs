//! The REST API and the web console.

mod comparison;
mod connect_client;
mod console;
mod dead_letters;
mod lag;
mod metrics;
mod operations;
mod preview;
mod progress;
mod providers;
mod reference;
mod security;
