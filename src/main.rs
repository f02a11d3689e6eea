//! The command line.

mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ferrule_worker::Level;

/// A Kafka Connect worker whose connectors are sandboxed WebAssembly components.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a worker. Without bootstrap.servers it keeps its topics on the local disk.
    #[command(override_usage = "ferrule run [OPTIONS] [WORKER.properties] [CONNECTOR_FILE]...")]
    Run {
        /// The worker's properties, then connector files: properties or JSON. A connector file
        /// replaces the stored config of its name.
        files: Vec<PathBuf>,
        /// The level that all loggers start at. /admin/loggers changes them later.
        #[arg(long, default_value = "info")]
        log_level: Level,
    },
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run { files, log_level } => run::run(&files, log_level),
    }
}
