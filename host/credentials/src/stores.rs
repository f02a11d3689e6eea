//! Certificates and keys from PEM, PKCS#12 and JKS.

use std::io::Read;
use std::sync::LazyLock;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::X509;

use crate::{Identity, jks};

const MAX_FILE_BYTES: u64 = 16 << 20;
pub const WRONG_STORE_PASSWORD: &str = "the store's password is wrong, or the file is damaged";
pub const WRONG_KEY_PASSWORD: &str = "the key cannot be decrypted. Check ssl.key.password";

/// Java before 11.0.12 encrypts PKCS#12 with RC2, which OpenSSL 3 keeps in a module of its own.
static OLD_CIPHERS: LazyLock<Option<Provider>> = LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());

#[derive(Default)]
pub struct Store {
    pub key: Option<PKey<Private>>,
    /// The key's own certificate first, then its issuers.
    pub chain: Vec<X509>,
    pub others: Vec<X509>,
}

impl Store {
    /// Keys are read only if there is a `key_password`, which may be empty.
    pub fn read(path: &str, is_pem: bool, password: Option<&str>, key_password: Option<&str>) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = std::fs::metadata(path).and_then(|file| match file.is_file() && file.len() <= MAX_FILE_BYTES {
            true => std::fs::File::open(path)?.read_to_end(&mut bytes),
            false => Err(std::io::Error::other(format!("not a regular file of at most {MAX_FILE_BYTES} bytes"))),
        });
        read.map_err(|error| error.to_string())?;
        match is_pem {
            true => Self::from_pem(&String::from_utf8_lossy(&bytes), key_password),
            false => Self::from_java(&bytes, password, key_password),
        }
    }

    /// Under either of its two types, Java reads both.
    pub fn from_java(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Self, String> {
        match bytes.starts_with(&jks::MAGIC) {
            _ if bytes.len() as u64 > MAX_FILE_BYTES => Err(format!("it has over {MAX_FILE_BYTES} bytes")),
            true => jks::read(bytes, password, key_password),
            false => Self::from_pkcs12(bytes, password.unwrap_or_default()),
        }
    }

    fn from_pkcs12(bytes: &[u8], password: &str) -> Result<Self, String> {
        let file =
            Pkcs12::from_der(bytes).map_err(|_| "it is neither JKS nor PKCS#12. If it is PEM, set its type to PEM")?;
        LazyLock::force(&OLD_CIPHERS);
        let parsed = Some(password).filter(|text| !text.contains('\0')).and_then(|text| file.parse2(text).ok());
        let parsed = parsed.ok_or(WRONG_STORE_PASSWORD)?;
        let (mut chain, mut others) = (Vec::from_iter(parsed.cert), Vec::from_iter(parsed.ca.into_iter().flatten()));
        let issued = |issuer: &X509, last: &X509| issuer.issued(last) == openssl::x509::X509VerifyResult::OK;
        while let Some(at) = chain.last().and_then(|last| others.iter().position(|other| issued(other, last))) {
            chain.push(others.remove(at));
        }
        Ok(Self { key: parsed.pkey, chain, others })
    }

    /// A properties file or a JSON string often has PEM on one line, which Kafka accepts.
    pub fn from_pem(text: &str, key_password: Option<&str>) -> Result<Self, String> {
        let mut store = Self::default();
        for block in text.split("-----BEGIN ").skip(1) {
            let parts =
                block.split_once("-----").and_then(|(label, rest)| Some((label, rest.split_once("-----END")?.0)));
            let (label, body) = parts.ok_or("a PEM block has no end")?;
            let der = openssl::base64::decode_block(&body.split_whitespace().collect::<String>());
            let der = || der.map_err(|_| format!("the PEM block {label:.40} is not base64"));
            match (label, key_password) {
                ("CERTIFICATE", _) => store.chain.push(certificate(&der()?)?),
                ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                    let der = der()?;
                    let key = (!password.contains('\0'))
                        .then(|| PKey::private_key_from_pkcs8_passphrase(&der, password.as_bytes()));
                    store.key = Some(key.and_then(Result::ok).ok_or(WRONG_KEY_PASSWORD)?);
                }
                (label, Some(_)) if label.ends_with("PRIVATE KEY") => store.key = Some(private_key(&der()?)?),
                _ => {}
            }
        }
        Ok(store)
    }

    pub fn into_roots(self) -> Result<String, String> {
        Some(pem(self.chain.iter().chain(&self.others))?)
            .filter(|pem| !pem.is_empty())
            .ok_or("it holds no certificate".into())
    }

    pub fn into_identity(self) -> Result<Identity, String> {
        let key = self.key.ok_or("it holds no private key")?;
        if !self.chain.first().and_then(|own| own.public_key().ok()).is_some_and(|public| public.public_eq(&key)) {
            return Err("the first certificate must be that of the private key".into());
        }
        let key = key.private_key_to_pem_pkcs8().map_err(|error| error.to_string())?;
        Ok(Identity { chain: pem(self.chain.iter())?, key: String::from_utf8_lossy(&key).into() })
    }
}

pub fn certificate(der: &[u8]) -> Result<X509, String> {
    X509::from_der(der).map_err(|_| "a certificate is damaged".into())
}

pub fn private_key(der: &[u8]) -> Result<PKey<Private>, String> {
    PKey::private_key_from_der(der).map_err(|_| "the private key is damaged".into())
}

fn pem<'a>(certificates: impl Iterator<Item = &'a X509>) -> Result<String, String> {
    let blocks = certificates.map(|certificate| certificate.to_pem()).collect::<Result<Vec<_>, _>>();
    Ok(String::from_utf8_lossy(&blocks.map_err(|error| error.to_string())?.concat()).into())
}
