//! Measures how much of the binlog is yet to be read.

use ferrule_lib_sql::{Client, SqlResult};
use ferrule_sdk::prelude::*;

use crate::offset::Coordinates;
use crate::server::Server;

pub const MEASURING_INTERVAL: Duration = Duration::from_secs(5);

pub fn report(bytes: u64) {
    runtime::set_gauge("backlog_bytes", "", bytes as f64);
}

/// Returns `None` if the server no longer has the file.
pub fn bytes_after(server: &mut Server, at: &Coordinates) -> SqlResult<Option<u64>> {
    let files = server.client.rows("SHOW BINARY LOGS")?;
    let Some(first) = files.iter().position(|[file, _]| **file == *at.file) else { return Ok(None) };
    let total: u64 = files[first..].iter().map(|[_, size]| size.parse().unwrap_or(0)).sum();
    Ok(Some(total.saturating_sub(at.position)))
}
