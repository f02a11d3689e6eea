//! Plugins that do, and report, what a test asks of them.

mod echo;
mod recording;
mod rogue;
mod scripted;
mod splitter;
mod tenant;

/// Tests replace these bytes to get another version.
const VERSION: &str = "1.0.0-probe";

ferrule_sdk::export!(
    source rogue::Rogue,
    source scripted::Scripted,
    sink recording::Recording,
    transform splitter::Splitter,
    source echo::EchoSource,
    sink echo::EchoSink,
    source tenant::Tenant,
);
