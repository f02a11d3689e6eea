//! The command line.

mod artifacts;
mod check;
mod command;
mod dev;
mod migrate;
mod operate;
mod ready;
mod remote;
mod run;
mod scaffold;
mod state;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ferrule_config::Level;

use crate::run::LogFormat;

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
        /// The level that all loggers start at, by default info. /admin/loggers changes them later.
        #[arg(long)]
        log_level: Option<Level>,
        /// Whether a log entry is a line of text or a JSON object.
        #[arg(long, value_enum, default_value = "text")]
        log_format: LogFormat,
    },
    /// Exits with 0 if a worker is ready, and otherwise with 1. It needs no login.
    Ready(ready::Arguments),
    #[command(flatten)]
    Operate(operate::Command),
    /// Reports what of a Connect cluster would run on Ferrule, and moves connectors in either direction.
    ///
    /// Exits with 1 if a cluster cannot be read, or if --apply did not move every connector.
    Migrate(migrate::Arguments),
    /// Moves connectors, offsets and plugin state as JSON: a backup, and the way from one worker to a cluster.
    #[command(subcommand)]
    State(state::Command),
    /// Works with plugins.
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Prints the script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum PluginCommand {
    /// Lists a worker's connectors, and every plugin that it has from a file.
    List(operate::WithSession<operate::plugins::List>),
    /// Shows the plugins that a file holds, their keys, and the access that they ask for.
    Inspect(operate::plugins::Inspect),
    /// Writes a project for a new plugin, which builds with one command.
    New(scaffold::Arguments),
    /// Checks a component's plugins against the contract, with no broker.
    ///
    /// Exits with 1 if a check fails, and with 2 if one could not be run.
    Check(check::Arguments),
    /// Builds a project whenever a file is saved, runs its connector files, and prints their records.
    Dev(dev::Arguments),
    /// Uploads a plugin to an OCI registry, and prints its reference with the digest.
    Push(artifacts::Push),
    /// Downloads a plugin from an OCI registry, after showing what it may be granted.
    Pull(artifacts::Pull),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run { files, log_level, log_format } => run::run(&files, log_level, log_format),
        Command::Ready(arguments) => command::block_on(ready::run(arguments)),
        Command::Migrate(arguments) => command::block_on(migrate::run(&arguments)),
        Command::State(state) => command::block_on(state.run()),
        Command::Operate(operation) => operation.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ferrule", &mut script);
            operate::print::line(String::from_utf8_lossy(&script));
            ExitCode::SUCCESS
        }
        Command::Plugin(PluginCommand::List(arguments)) => arguments.run(operate::plugins::list),
        Command::Plugin(PluginCommand::Inspect(arguments)) => command::block_on(operate::plugins::inspect(arguments)),
        Command::Plugin(PluginCommand::New(arguments)) => command::exit_code(scaffold::run(&arguments)),
        Command::Plugin(PluginCommand::Check(arguments)) => command::block_on(check::run(arguments)),
        Command::Plugin(PluginCommand::Dev(arguments)) => command::block_on(dev::run(arguments)),
        Command::Plugin(PluginCommand::Push(arguments)) => command::block_on(artifacts::push(arguments)),
        Command::Plugin(PluginCommand::Pull(arguments)) => command::block_on(artifacts::pull(arguments)),
    }
}
