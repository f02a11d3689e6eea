//! The content of a key store in any format, and the PEM that it becomes.

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

pub const WRONG_STORE_PASSWORD: &str = "the store's password is wrong, or the file is damaged";
pub const WRONG_KEY_PASSWORD: &str = "the key cannot be decrypted. Check ssl.key.password";

/// The certificates that one side of a TLS connection trusts, and the one that it presents, in PEM.
#[derive(Clone, Default)]
pub struct Certificates {
    /// With `None`, the system's roots are trusted.
    pub roots: Option<String>,
    pub identity: Option<Identity>,
}

#[derive(Clone)]
pub struct Identity {
    /// The key's own certificate comes first.
    pub chain: String,
    /// The key is not encrypted.
    pub key: String,
}

#[derive(Default)]
pub struct KeyStore {
    pub key: Option<PKey<Private>>,
    /// The key's own certificate comes first, and then its issuers.
    pub chain: Vec<X509>,
    pub other_certificates: Vec<X509>,
}

impl KeyStore {
    pub fn into_roots(self) -> Result<String, String> {
        let roots = to_pem(self.chain.iter().chain(&self.other_certificates))?;
        if roots.is_empty() {
            return Err("it holds no certificate".into());
        }
        Ok(roots)
    }

    pub fn into_identity(self) -> Result<Identity, String> {
        let key = self.key.ok_or("it holds no private key")?;
        let public_key = self.chain.first().and_then(|certificate| certificate.public_key().ok());
        if !public_key.is_some_and(|public_key| public_key.public_eq(&key)) {
            return Err("the first certificate must be that of the private key".into());
        }
        let key = key.private_key_to_pem_pkcs8().map_err(|error| error.to_string())?;
        Ok(Identity { chain: to_pem(&self.chain)?, key: String::from_utf8_lossy(&key).into() })
    }
}

pub fn parse_certificate(der: &[u8]) -> Result<X509, String> {
    X509::from_der(der).map_err(|_| "a certificate is damaged".into())
}

pub fn parse_private_key(der: &[u8]) -> Result<PKey<Private>, String> {
    PKey::private_key_from_der(der).map_err(|_| "the private key is damaged".into())
}

fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a X509>) -> Result<String, String> {
    let mut pem = String::new();
    for certificate in certificates {
        let block = certificate.to_pem().map_err(|error| error.to_string())?;
        pem += &String::from_utf8_lossy(&block);
    }
    Ok(pem)
}
