//! The commands that operate a running worker.

mod apply;
mod confirm;
mod dead_letters;
mod delete;
mod files;
mod history;
mod lifecycle;
mod offsets;
pub mod plugins;
mod preview;
pub mod print;
mod purge;
mod rewind;
mod session;
mod signal;
mod skip;
mod status;
mod tail;
mod verify;

use std::process::ExitCode;

use self::lifecycle::change_state;
pub use self::session::WithSession;
pub use confirm::Consent;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows each task's state, rate and lag, and what it waits on.
    ///
    /// Exits with 3 if a connector or task has failed, is restarting, or waits out an error.
    Status(WithSession<status::Arguments>),
    /// Creates or updates connectors from files. One that is as its file says is left alone.
    ///
    /// If any file is refused, nothing is changed.
    Apply(WithSession<apply::Apply>),
    /// Checks connector files, and changes nothing.
    Validate(WithSession<apply::Paths>),
    /// Shows what a connector's converters and transforms make of sample records.
    Preview(WithSession<preview::Preview>),
    /// Pauses connectors. Their tasks keep their connections.
    Pause(WithSession<lifecycle::Connectors>),
    /// Lets paused or stopped connectors run.
    Resume(WithSession<lifecycle::Connectors>),
    /// Ends connectors' tasks, so that their offsets can be changed.
    Stop(WithSession<lifecycle::Connectors>),
    /// Restarts connectors and their tasks.
    Restart(WithSession<lifecycle::Restart>),
    /// Shows, sets or resets a connector's offsets.
    Offsets(WithSession<offsets::Offsets>),
    /// Sends a source a signal, such as to take a snapshot.
    Signal(WithSession<signal::Signal>),
    /// Compares a source's tables with their copies in a SQL sink, while both connectors run.
    ///
    /// Exits with 3 if differences are left, and otherwise with 5 if a table could not be verified in full.
    Verify(WithSession<verify::Verify>),
    /// Lists, shows, replays or discards a connector's dead letters.
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Deletes connectors, and names what they leave on their servers. Their offsets stay, unless they are purged.
    Delete(WithSession<delete::Delete>),
    /// Shows or removes what deleted connectors have left on their servers, such as a replication slot.
    Leftovers(WithSession<delete::Leftovers>),
    /// Prints the last records of a topic.
    Tail(WithSession<tail::Arguments>),
    /// Lets a connector go on past the record that it has failed on, which is kept as a dead letter.
    Skip(WithSession<skip::Skip>),
    /// Sets a sink back to a time, so that it writes the records from then on again.
    Rewind(WithSession<rewind::Rewind>),
    /// Shows who has changed what in a connector's config.
    History(WithSession<history::History>),
    /// Gives a connector an earlier config again.
    Rollback(WithSession<history::Rollback>),
}

impl Command {
    pub fn run(self) -> ExitCode {
        match self {
            Self::Status(arguments) => arguments.run(status::run),
            Self::Apply(arguments) => arguments.run(apply::apply),
            Self::Validate(arguments) => arguments.run(apply::validate),
            Self::Preview(arguments) => arguments.run(preview::run),
            Self::Pause(arguments) => {
                arguments.run(async |session, named| change_state(session, named, "PAUSED").await)
            }
            Self::Resume(arguments) => {
                arguments.run(async |session, named| change_state(session, named, "RUNNING").await)
            }
            Self::Stop(arguments) => {
                arguments.run(async |session, named| change_state(session, named, "STOPPED").await)
            }
            Self::Restart(arguments) => arguments.run(lifecycle::restart),
            Self::Offsets(arguments) => arguments.run(offsets::run),
            Self::Signal(arguments) => arguments.run(signal::run),
            Self::Verify(arguments) => arguments.run(verify::run),
            Self::DeadLetters(command) => command.run(),
            Self::Delete(arguments) => arguments.run(delete::delete),
            Self::Leftovers(arguments) => arguments.run(delete::leftovers),
            Self::Tail(arguments) => arguments.run(tail::run),
            Self::Skip(arguments) => arguments.run(skip::run),
            Self::Rewind(arguments) => arguments.run(rewind::run),
            Self::History(arguments) => arguments.run(history::history),
            Self::Rollback(arguments) => arguments.run(history::roll_back),
        }
    }
}
