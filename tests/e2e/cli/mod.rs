//! The `ferrule` command.

mod commands;
mod migrate;
mod startup;
mod state;
