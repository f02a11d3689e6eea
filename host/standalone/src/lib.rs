//! The control plane of a worker that runs alone, and keeps its connectors and offsets on the local disk.

mod changes;
mod control_plane;
mod java_offsets;
mod lifecycle;
mod membership;
mod positions;
mod registry;
mod task_host;

pub use crate::control_plane::{Standalone, load_connectors};
