//! The DNS records in which a service lists its servers. The name, without labels such as `_service._tcp`, must be granted.

use std::time::Duration;

use super::backend;
use super::types::{IoResult, millis};

/// Gives the host and the port of each SRV record. A connection to one needs a grant of its own.
pub fn services(name: &str, timeout: Duration) -> IoResult<Vec<(String, u16)>> {
    backend::dns::services(name, millis(timeout)).map_err(Into::into)
}

/// Gives the text of each TXT record.
pub fn texts(name: &str, timeout: Duration) -> IoResult<Vec<String>> {
    backend::dns::texts(name, millis(timeout)).map_err(Into::into)
}
