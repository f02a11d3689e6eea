//! The worker's standard input and output, if `sandbox.console` grants them.

use std::time::Duration;

use super::backend;
use super::types::{IoResult, millis, none_on_timeout};

/// Returns `None` if nothing came in time, and no bytes at the end of the input.
pub fn read(timeout: Duration) -> IoResult<Option<Vec<u8>>> {
    none_on_timeout(backend::console::read(millis(timeout)).map_err(Into::into))
}

pub fn write(data: &[u8]) -> IoResult<()> {
    backend::console::write(data).map_err(Into::into)
}
