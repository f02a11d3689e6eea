//! Parses JKS, Java's own key store format. Kafka reads a trust store without its password, which no crate can do.

use openssl::sha::sha1;

use crate::key_store::{KeyStore, WRONG_KEY_PASSWORD, WRONG_STORE_PASSWORD, parse_certificate, parse_private_key};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const PRIVATE_KEY_ENTRY: usize = 1;
const TRUSTED_CERTIFICATE_ENTRY: usize = 2;
const DIGEST_BYTES: usize = 20;
/// The format mixes this fixed text into the file's digest.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";
const DAMAGED: &str = "the JKS file is damaged";

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], &'static str> {
        self.0.split_off(..len).ok_or(DAMAGED)
    }

    /// Reads a big-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<usize, &'static str> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Reads a length of `width` bytes, and then that many bytes.
    fn length_prefixed(&mut self, width: usize) -> Result<&'a [u8], &'static str> {
        let len = self.number(width)?;
        self.take(len)
    }

    /// Returns the content of the next DER element.
    fn der_element(&mut self) -> Result<&'a [u8], &'static str> {
        let _tag = self.take(1)?;
        match self.number(1)? {
            len @ ..0x80 => self.take(len),
            long_form => self.length_prefixed(long_form - 0x80),
        }
    }
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// If the store has several keys, the first is taken.
pub fn parse(file: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<KeyStore, String> {
    let (content, digest) = file.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    if password.is_some_and(|password| sha1(&[&utf16(password), DIGEST_SALT, content].concat()) != *digest) {
        return Err(WRONG_STORE_PASSWORD.into());
    }
    let mut input = Input(content);
    input.take(MAGIC.len())?;
    let version = input.number(4)?;
    let read_certificate = |input: &mut Input<'_>| {
        if version >= 2 {
            let _certificate_type = input.length_prefixed(2)?;
        }
        parse_certificate(input.length_prefixed(4)?)
    };
    let mut store = KeyStore::default();
    let entry_count = input.number(4)?;
    for _ in 0..entry_count {
        let tag = input.number(4)?;
        let _alias = input.length_prefixed(2)?;
        let _created = input.take(8)?;
        match tag {
            TRUSTED_CERTIFICATE_ENTRY => store.other_certificates.push(read_certificate(&mut input)?),
            PRIVATE_KEY_ENTRY => {
                let encrypted_key = input.length_prefixed(4)?;
                let chain_len = input.number(4)?;
                let chain = (0..chain_len).map(|_| read_certificate(&mut input)).collect::<Result<Vec<_>, _>>()?;
                match key_password {
                    Some(password) if store.key.is_none() => {
                        store.key = Some(parse_private_key(&decrypt_key(encrypted_key, password)?)?);
                        store.chain = chain;
                    }
                    _ => store.other_certificates.extend(chain.into_iter().take(1)),
                }
            }
            _ => return Err(DAMAGED.into()),
        }
    }
    Ok(store)
}

/// The key lies between a salt and a checksum, and is XORed with a chain of digests of the password.
fn decrypt_key(encrypted: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    let mut envelope = Input(Input(encrypted).der_element()?);
    let _algorithm = envelope.der_element()?;
    let data = envelope.der_element()?;
    let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let (masked, checksum) = rest.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let password = utf16(password);
    let digest = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let mask = std::iter::successors(Some(digest(salt)), |previous| Some(digest(previous))).flatten();
    let key: Vec<_> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    if digest(&key) != *checksum {
        return Err(WRONG_KEY_PASSWORD);
    }
    Ok(key)
}
