//! MirrorMaker 2's three connectors, with its topics, offsets and formats. They reach Kafka through the worker's client.

mod checkpoints;
mod clusters;
mod formats;
mod heartbeats;
mod policy;
mod settings;
mod source;
mod translation;

ferrule_sdk::export!(source source::MirrorSource, source checkpoints::MirrorCheckpoint, source heartbeats::MirrorHeartbeat);
