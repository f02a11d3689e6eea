//! A sink that sends records to an HTTP endpoint, in order and at least once.

mod body;
mod endpoint;
mod settings;
mod target;
mod task;
#[cfg(test)]
mod tests;
mod writer;

ferrule_sdk::export!(sink task::HttpSink);
