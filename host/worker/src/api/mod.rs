//! What an operator can ask of a worker, with one module for each thing.
//!
//! Nothing here knows which control plane the worker has. A request that is one call of the control plane needs no
//! module.

pub mod active_topics;
pub mod configs;
pub mod connectors;
pub mod dead_letters;
pub mod decoding;
mod diff;
pub mod discard;
pub mod history;
pub mod leftovers;
pub mod migration;
pub mod offsets;
pub mod plan;
pub mod preview;
pub mod progress;
pub mod purge;
pub mod replay;
pub mod rewind;
pub mod signals;
pub(crate) mod sink_offsets;
pub mod skip;
pub mod state;
mod stopped;
pub mod task_calls;
