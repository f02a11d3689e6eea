//! Resolves host names for the imports that open connections.

use std::net::SocketAddr;

use super::io::{IoError, IoErrorKind, IoResult};
use crate::grants::Grants;

/// Fails unless the host is granted, and the worker's policy allows every one of its addresses.
pub async fn resolve(grants: &Grants, host: &str, port: u16) -> IoResult<Vec<SocketAddr>> {
    grants.check_host(host, port).map_err(IoError::denied)?;
    let addresses: Vec<_> = tokio::net::lookup_host((without_brackets(host), port))
        .await
        .map_err(|error| IoError::new(IoErrorKind::Unavailable, format!("{host}: {error}")))?
        .collect();
    for address in &addresses {
        grants.policy.check_address(*address).map_err(IoError::denied)?;
    }
    Ok(addresses)
}

/// URLs put an IPv6 address in brackets.
pub fn without_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}
