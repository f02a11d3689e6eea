//! TCP to hosts that the connector's config grants. The worker does TLS.

use std::time::Duration;

use super::{IoResult, backend, millis, unless_quiet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verification {
    /// Encrypt only.
    Nothing,
    /// The certificate must lead to a trusted root.
    Chain,
    /// It must also name the host.
    #[default]
    Full,
}

#[derive(Clone, Default)]
pub struct TlsOptions {
    pub verification: Verification,
    /// PEM. Without it, the system's roots are trusted.
    pub roots: Option<String>,
    /// PEM: a certificate chain and its private key.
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

    /// At any point in the stream. Native tests have no TLS.
    pub fn start_tls(&mut self, options: TlsOptions, timeout: Duration) -> IoResult<()> {
        self.0.start_tls(&options.into(), millis(timeout)).map_err(Into::into)
    }

    /// `None` if nothing came before the time limit or the worker's news, and empty when the peer has closed.
    pub fn read(&mut self, len: u32, timeout: Duration) -> IoResult<Option<Vec<u8>>> {
        unless_quiet(self.0.read(len, millis(timeout)).map_err(Into::into))
    }

    /// Writes everything. After an error the connection is closed.
    pub fn write(&mut self, data: &[u8], timeout: Duration) -> IoResult<()> {
        self.0.write(data, millis(timeout)).map_err(Into::into)
    }
}
