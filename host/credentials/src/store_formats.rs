//! Reads key stores in PEM, PKCS#12 and JKS.
//!
//! A PEM or JKS store's private key is read only if a `key_password` is given, which may be empty.

use std::io;
use std::sync::LazyLock;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::{X509, X509VerifyResult};

use crate::jks;
use crate::key_store::{
    Identity, KeyStore, WRONG_KEY_PASSWORD, WRONG_STORE_PASSWORD, parse_certificate, parse_private_key,
};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Java before 11.0.12 encrypts PKCS#12 with RC2, which OpenSSL 3 keeps in its legacy provider.
static LEGACY_CIPHERS: LazyLock<Option<Provider>> = LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());

/// Returns the certificate chain and the private key of a JKS or PKCS#12 store.
pub fn identity_as_pem(store: &[u8], password: Option<&str>) -> Result<String, String> {
    let Identity { chain, key } = parse_java(store, password, Some(password.unwrap_or_default()))?.into_identity()?;
    Ok(chain + &key)
}

/// Returns the certificates of a JKS or PKCS#12 store.
pub fn roots_as_pem(store: &[u8], password: Option<&str>) -> Result<String, String> {
    parse_java(store, password, None)?.into_roots()
}

pub fn read_file(path: &str) -> io::Result<Vec<u8>> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("not a regular file of at most {MAX_FILE_BYTES} bytes")));
    }
    std::fs::read(path)
}

/// Tells JKS from PKCS#12 by the content, because Java reads both whichever type is configured.
pub fn parse_java(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<KeyStore, String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("it has over {MAX_FILE_BYTES} bytes"));
    }
    if bytes.starts_with(&jks::MAGIC) {
        jks::parse(bytes, password, key_password)
    } else {
        parse_pkcs12(bytes, password.unwrap_or_default())
    }
}

fn parse_pkcs12(bytes: &[u8], password: &str) -> Result<KeyStore, String> {
    let file =
        Pkcs12::from_der(bytes).map_err(|_| "it is neither JKS nor PKCS#12. If it is PEM, set its type to PEM")?;
    LazyLock::force(&LEGACY_CIPHERS);
    // The openssl crate panics on a password with a NUL.
    if password.contains('\0') {
        return Err(WRONG_STORE_PASSWORD.into());
    }
    let parsed = file.parse2(password).map_err(|_| WRONG_STORE_PASSWORD)?;
    let mut chain = Vec::from_iter(parsed.cert);
    let mut other_certificates = Vec::from_iter(parsed.ca.into_iter().flatten());
    while let Some(index) = chain.last().and_then(|last| find_issuer(&other_certificates, last)) {
        chain.push(other_certificates.remove(index));
    }
    Ok(KeyStore { key: parsed.pkey, chain, other_certificates })
}

fn find_issuer(candidates: &[X509], certificate: &X509) -> Option<usize> {
    candidates.iter().position(|candidate| candidate.issued(certificate) == X509VerifyResult::OK)
}

/// Accepts PEM on one line, as Kafka does, since a properties file or a JSON string often has it so.
pub fn parse_pem(text: &str, key_password: Option<&str>) -> Result<KeyStore, String> {
    const NO_END: &str = "a PEM block has no end";
    let mut store = KeyStore::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once("-----").ok_or(NO_END)?;
        let (body, _) = rest.split_once("-----END").ok_or(NO_END)?;
        let decode = || {
            let base64: String = body.split_whitespace().collect();
            openssl::base64::decode_block(&base64).map_err(|_| format!("the PEM block {label:.40} is not base64"))
        };
        match (label, key_password) {
            ("CERTIFICATE", _) => store.chain.push(parse_certificate(&decode()?)?),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => store.key = Some(decrypt_key(&decode()?, password)?),
            (label, Some(_)) if label.ends_with("PRIVATE KEY") => store.key = Some(parse_private_key(&decode()?)?),
            _ => {}
        }
    }
    Ok(store)
}

fn decrypt_key(der: &[u8], password: &str) -> Result<PKey<Private>, &'static str> {
    // The openssl crate panics on a password with a NUL.
    if password.contains('\0') {
        return Err(WRONG_KEY_PASSWORD);
    }
    PKey::private_key_from_pkcs8_passphrase(der, password.as_bytes()).map_err(|_| WRONG_KEY_PASSWORD)
}
