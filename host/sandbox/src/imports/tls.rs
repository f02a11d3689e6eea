//! TLS on behalf of guests.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::tcp::Stream;
use super::{IoError, IoErrorKind, IoResult, blocking};
use crate::bindings::host::tcp::{TlsOptions, Verification};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

pub async fn handshake(plain: Box<dyn Stream>, host: &str, options: TlsOptions) -> IoResult<Box<dyn Stream>> {
    let name = ServerName::try_from(host.trim_start_matches('[').trim_end_matches(']').to_owned()).map_err(unusable)?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(client_config(options).await?));
    let stream = connector.connect(name, plain).await;
    Ok(Box::new(stream.map_err(|error| IoError::from_os(format_args!("TLS with {host}"), &error))?))
}

fn unusable(error: impl std::fmt::Display) -> IoError {
    IoError::new(IoErrorKind::Other, format!("the TLS settings cannot be used: {error}"))
}

fn certificates(pem: &str) -> IoResult<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(|_| unusable("broken PEM"))
}

pub async fn client_config(TlsOptions { verification, roots, identity }: TlsOptions) -> IoResult<ClientConfig> {
    blocking(move || {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds in seconds with only a C compiler"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let roots = match roots {
            _ if verification == Verification::Nothing => None,
            None => Some(SYSTEM_ROOTS.clone()),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                certificates(&pem)?.into_iter().try_for_each(|root| roots.add(root)).map_err(unusable)?;
                Some(roots.into())
            }
        };
        // With no roots at all nothing is trusted, but plain HTTP must still work.
        let chain =
            roots.map(|roots| WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build().ok());
        let verifier = Verifier { verification, chain: chain.flatten(), provider: provider.clone() };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some(pem) = identity else { return Ok(builder.with_no_client_auth()) };
        let key =
            PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| unusable("the identity has no private key"))?;
        builder.with_client_auth_cert(certificates(&pem)?, key).map_err(unusable)
    })
    .await
}

/// Checks as much as was asked for. The handshake's signatures are always checked.
#[derive(Debug)]
struct Verifier {
    verification: Verification,
    chain: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
        if self.verification == Verification::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        // The name is checked last, so that error means that the chain is good.
        match self.chain.as_ref().ok_or(UnknownIssuer)?.verify_server_cert(certificate, intermediates, name, ocsp, now)
        {
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if self.verification == Verification::Chain =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
