//! Runs a command, and turns its result into an exit code.

use std::process::{ExitCode, Termination};

/// The error is a message for the user.
pub type Result<T, E = String> = std::result::Result<T, E>;

pub fn exit_code(result: Result<impl Termination>) -> ExitCode {
    match result {
        Ok(output) => output.report(),
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

pub fn block_on(command: impl Future<Output = Result<impl Termination>>) -> ExitCode {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| error.to_string());
    exit_code(runtime.and_then(|runtime| {
        let result = runtime.block_on(command);
        runtime.shutdown_background();
        result
    }))
}
