//! The `ferrule` command.

mod commands;
mod environment;
pub mod migrate;
mod startup;
mod state;
