//! TLS on behalf of guests.

use std::sync::Arc;

use ferrule_credentials::{Certificates, Identity, tls};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::tcp::Stream;
use super::{IoError, IoErrorKind, IoResult, blocking};
use crate::bindings::host::tcp::{TlsOptions, Verification};

pub async fn handshake(plain: Box<dyn Stream>, host: &str, options: TlsOptions) -> IoResult<Box<dyn Stream>> {
    let name = ServerName::try_from(host.trim_start_matches('[').trim_end_matches(']').to_owned()).map_err(unusable)?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(client_config(options).await?));
    let stream = connector.connect(name, plain).await;
    Ok(Box::new(stream.map_err(|error| IoError::from_os(format_args!("TLS with {host}"), &error))?))
}

fn unusable(error: impl std::fmt::Display) -> IoError {
    IoError::new(IoErrorKind::Other, format!("the TLS settings cannot be used: {error}"))
}

pub async fn client_config(TlsOptions { verification, roots, identity }: TlsOptions) -> IoResult<ClientConfig> {
    let verification = match verification {
        Verification::Nothing => tls::Verification::Nothing,
        Verification::Chain => tls::Verification::Chain,
        Verification::Full => tls::Verification::Full,
    };
    let identity = identity.map(|pem| Identity { chain: pem.clone(), key: pem });
    blocking(move || Certificates { roots, identity }.client_config(verification).map_err(unusable)).await
}
