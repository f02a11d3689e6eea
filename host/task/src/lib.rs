//! The source and sink loops. A [`Task`] runs one [`Deployment`](ferrule_deploy::Deployment), and reaches the worker
//! around it only through its [`Environment`].

mod backoff;
mod bad_records;
mod bottleneck;
pub mod checkpoints;
mod context;
mod convert;
mod converter_plugin;
pub mod dead_letters;
mod error;
mod failpoints;
#[cfg(test)]
mod fakes;
pub mod flat_json;
mod handle;
mod host;
mod monitor;
mod registry;
pub mod samples;
mod side_input;
mod signal_channels;
mod signals;
mod sink;
mod sink_handle;
mod sink_lag;
mod skips;
mod source;
mod status;
mod supervisor;
mod transforms;

pub use backoff::{Backoff, sleep_until};
pub use bottleneck::Bottleneck;
pub use checkpoints::PositionUpdates;
pub use convert::Conversion;
pub use error::{ConvertError, TaskError};
pub use handle::Task;
pub use host::{
    Environment, OffsetReader, OffsetStore, OffsetWriter, OtherConnector, TRANSACTION_TIMEOUT, TaskHost,
    TransactionStarter, Transactions,
};
pub use monitor::{Counter, Monitor, Wait};
pub use side_input::sweep_side_inputs;
pub use signals::{MAX_SIGNAL_BYTES, Signal};
pub use sink_handle::SinkHandle;
pub use sink_lag::SinkLag;
pub use skips::Failure;
pub use status::{Command, State, Status};
pub use transforms::TransformChain;
