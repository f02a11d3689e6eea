//! Builds rustls configurations. The first one that uses the system's roots blocks while it reads them.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::key_store::{Certificates, Identity};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    Nothing,
    Chain,
    Full,
}

/// Whether a server asks for a client's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    crypto::ring::default_provider().into()
}

/// This is for a library that builds its own TLS configuration.
pub fn install_default_provider() {
    // An error only says that this has been done before.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

fn to_message(error: impl ToString) -> String {
    error.to_string()
}

fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(|_| "broken PEM".into())
}

impl Identity {
    fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| "the identity has no private key")?;
        Ok((parse_certificates(&self.chain)?, key))
    }
}

impl Certificates {
    fn root_store(&self) -> Result<Arc<RootCertStore>, String> {
        let Some(pem) = &self.roots else { return Ok(SYSTEM_ROOTS.clone()) };
        let mut roots = RootCertStore::empty();
        for root in parse_certificates(pem)? {
            roots.add(root).map_err(to_message)?;
        }
        Ok(roots.into())
    }

    pub fn client_config(&self, verification: Verification) -> Result<ClientConfig, String> {
        let webpki = match verification {
            Verification::Nothing => None,
            // The build fails if there are no roots. Then no server is trusted, but plain HTTP must still work.
            _ => WebPkiServerVerifier::builder_with_provider(self.root_store()?, provider()).build().ok(),
        };
        let verifier = Verifier { verification, webpki, algorithms: provider().signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(to_message)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match self.identity.as_ref().map(Identity::parse).transpose()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(to_message),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    pub fn server_config(&self, client_auth: ClientAuth) -> Result<ServerConfig, String> {
        let (chain, key) = self.identity.as_ref().ok_or("set ssl.keystore.location")?.parse()?;
        let verifier = match client_auth {
            ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
            _ if self.roots.is_none() => return Err("ssl.client.auth needs ssl.truststore.location".into()),
            _ => {
                let mut builder = WebPkiClientVerifier::builder_with_provider(self.root_store()?, provider());
                if client_auth == ClientAuth::Requested {
                    builder = builder.allow_unauthenticated();
                }
                builder.build().map_err(to_message)?
            }
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        builder
            .map_err(to_message)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(to_message)
    }
}

/// Checks as much of a certificate as `verification` says. The handshake's signatures are always checked.
#[derive(Debug)]
struct Verifier {
    verification: Verification,
    webpki: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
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
        let webpki = self.webpki.as_ref().ok_or(UnknownIssuer)?;
        // webpki checks the name last, so an error about the name means that the chain is good.
        match webpki.verify_server_cert(certificate, intermediates, name, ocsp, now) {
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
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
