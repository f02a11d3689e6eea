//! The TLS client that the `tcp` and `http` imports use.

use std::sync::Arc;

use ferrule_credentials::{Certificates, Identity, tls};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::addresses::without_brackets;
use super::io::{IoError, IoResult, blocking};
use crate::bindings::host::tcp::{TlsOptions, Verification};
use crate::resources::Stream;

pub async fn handshake(plain: Box<dyn Stream>, host: &str, options: TlsOptions) -> IoResult<Box<dyn Stream>> {
    let name = ServerName::try_from(without_brackets(host).to_owned()).map_err(unusable_settings)?;
    let connector = TlsConnector::from(Arc::new(client_config(options).await?));
    match connector.connect(name, plain).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(IoError::from_os(format_args!("TLS with {host}"), &error)),
    }
}

pub async fn client_config(TlsOptions { verification, roots, identity }: TlsOptions) -> IoResult<ClientConfig> {
    let verification = match verification {
        Verification::Nothing => tls::Verification::Nothing,
        Verification::Chain => tls::Verification::Chain,
        Verification::Full => tls::Verification::Full,
    };
    // The guest's PEM holds both the chain and the key.
    let identity = identity.map(|pem| Identity { chain: pem.clone(), key: pem });
    blocking(move || Certificates { roots, identity }.client_config(verification).map_err(unusable_settings)).await
}

fn unusable_settings(error: impl std::fmt::Display) -> IoError {
    IoError::other(format!("the TLS settings cannot be used: {error}"))
}
