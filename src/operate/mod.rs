//! The commands that operate a running worker.

mod apply;
mod delete;
mod history;
pub mod plugins;
pub mod print;
mod rewind;
mod session;
mod skip;
mod status;
mod tail;

use std::process::ExitCode;

pub use self::session::WithSession;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows each task's state, rate and lag, and what it waits on.
    ///
    /// Exits with 3 if a connector or task has failed, is restarting, or waits out an error.
    Status(WithSession<status::Arguments>),
    /// Creates or updates connectors from files. One that is as its file says is left alone.
    ///
    /// If any file is refused, nothing is changed.
    Apply(WithSession<apply::Arguments>),
    /// Deletes connectors, and names what they leave on their servers. Their offsets stay.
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
            Self::Apply(arguments) => arguments.run(apply::run),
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
