//! rustls configurations. The first one that uses the system's roots reads them, which blocks.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::{Certificates, Identity};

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

fn words(error: impl ToString) -> String {
    error.to_string()
}

fn parse(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(|_| "broken PEM".into())
}

impl Identity {
    fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| "the identity has no private key")?;
        Ok((parse(&self.chain)?, key))
    }
}

impl Certificates {
    fn root_store(&self) -> Result<Arc<RootCertStore>, String> {
        let Some(pem) = &self.roots else { return Ok(SYSTEM_ROOTS.clone()) };
        let mut roots = RootCertStore::empty();
        parse(pem)?.into_iter().try_for_each(|root| roots.add(root)).map_err(words)?;
        Ok(roots.into())
    }

    pub fn client_config(&self, verification: Verification) -> Result<ClientConfig, String> {
        let roots = (verification != Verification::Nothing).then(|| self.root_store()).transpose()?;
        // With no roots at all nothing is trusted, but plain HTTP must still work.
        let chain = roots.and_then(|roots| WebPkiServerVerifier::builder_with_provider(roots, provider()).build().ok());
        let verifier = Verifier { verification, chain, provider: provider() };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(words)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match self.identity.as_ref().map(Identity::parse).transpose()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(words),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    pub fn server_config(&self, client_auth: ClientAuth) -> Result<ServerConfig, String> {
        let (chain, key) = self.identity.as_ref().ok_or("set ssl.keystore.location")?.parse()?;
        let verifier = match client_auth {
            ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
            _ if self.roots.is_none() => return Err("ssl.client.auth needs ssl.truststore.location".into()),
            asked => {
                let builder = WebPkiClientVerifier::builder_with_provider(self.root_store()?, provider());
                let builder = if asked == ClientAuth::Requested { builder.allow_unauthenticated() } else { builder };
                builder.build().map_err(words)?
            }
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        builder.map_err(words)?.with_client_cert_verifier(verifier).with_single_cert(chain, key).map_err(words)
    }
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
