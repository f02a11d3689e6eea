//! The worker's standard input and output, if `sandbox.console` grants them.

use std::time::Duration;

use super::{IoResult, backend, millis, unless_quiet};

/// `None` if nothing came in time, and empty at the end of the input.
pub fn read(timeout: Duration) -> IoResult<Option<Vec<u8>>> {
    unless_quiet(backend::console::read(millis(timeout)).map_err(Into::into))
}

pub fn write(data: &[u8]) -> IoResult<()> {
    backend::console::write(data).map_err(Into::into)
}
