//! TCP to hosts that the connector's config grants. The worker does TLS.

use std::time::Duration;

use super::backend;
use super::types::{IoResult, millis, none_on_timeout};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verification {
    /// The connection is encrypted, but the certificate is not checked.
    Nothing,
    /// The certificate must lead to a trusted root.
    Chain,
    /// The certificate must also name the host.
    #[default]
    Full,
}

#[derive(Clone, Default)]
pub struct TlsOptions {
    pub verification: Verification,
    /// The certificates to trust, in PEM. Without them, the system's are trusted.
    pub roots: Option<String>,
    /// The client's certificate chain and its private key, in PEM.
    pub identity: Option<String>,
}

/// Turns a JKS or PKCS#12 store into PEM: with `identity` its key and chain, and otherwise its certificates.
pub fn read_key_store(store: &[u8], password: Option<&str>, identity: bool) -> IoResult<String> {
    Ok(backend::read_key_store(store, password, identity)?)
}

pub struct Connection(backend::Connection);

impl Connection {
    pub fn connect(host: &str, port: u16, timeout: Duration) -> IoResult<Self> {
        Ok(Self(backend::Connection::connect(host, port, millis(timeout))?))
    }

    /// TLS may start at any point in the stream. Native tests have no TLS.
    pub fn start_tls(&mut self, options: TlsOptions, timeout: Duration) -> IoResult<()> {
        self.0.start_tls(&options.into(), millis(timeout)).map_err(Into::into)
    }

    /// Returns `None` on a timeout or an interrupt, and no bytes once the peer has closed.
    pub fn read(&mut self, len: u32, timeout: Duration) -> IoResult<Option<Vec<u8>>> {
        none_on_timeout(self.0.read(len, millis(timeout)).map_err(Into::into))
    }

    /// Writes everything. After an error the connection is closed.
    pub fn write(&mut self, data: &[u8], timeout: Duration) -> IoResult<()> {
        self.0.write(data, millis(timeout)).map_err(Into::into)
    }
}
