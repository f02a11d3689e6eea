//! Kafka's file connectors: lines of a file to a topic, and topics to lines of a file.

mod bookmark;
mod lines;
mod sink;
mod source;
mod tail;
#[cfg(test)]
mod tests;

/// The Kafka release whose connectors these stand in for, so that configs which pin it keep working.
const VERSION: &str = "4.3.1";

ferrule_sdk::export!(source source::FileSource, sink sink::FileSink);
