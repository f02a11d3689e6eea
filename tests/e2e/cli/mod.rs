//! The `ferrule` command.

mod commands;
mod environment;
mod migrate;
mod startup;
mod state;
