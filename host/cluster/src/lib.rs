//! The control plane of a cluster of workers, with Kafka as the only coordinator.
//!
//! Every worker reads four compacted topics into memory (`log`, `state`), and is a member of a consumer group
//! (`group`). The `leader` writes configs and assignments to those topics. Each worker runs what its assignment says
//! (`runners`), and writes back its statuses (`reporter`). `participation` ties these together, and `plane` answers
//! requests.

mod cluster;
mod committer;
mod dead_letters;
mod group;
mod leader;
mod log;
mod participation;
mod peers;
mod plane;
mod positions;
mod record;
mod reporter;
mod runner;
mod runners;
mod signature;
mod state;
mod task_host;

pub use crate::plane::ClusterControlPlane;
