//! Wires a worker together, and answers what operators ask of it.

pub mod api;
mod log_output;
mod secret_files;
mod startup;
pub mod verification;
mod worker;

pub use ferrule_sandbox::Bundled;

pub use crate::log_output::LogOutput;
pub use crate::startup::{StartError, lock_data_dir, open, run, shut_down};
pub use crate::worker::Worker;
