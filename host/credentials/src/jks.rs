//! Java's own key store format. The crates for it cannot read a trust store without its password, as Kafka does.

use openssl::sha::sha1;

use crate::stores::{Store, WRONG_KEY_PASSWORD, WRONG_STORE_PASSWORD, certificate, private_key};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const PRIVATE_KEY: usize = 1;
const TRUSTED_CERTIFICATE: usize = 2;
const DIGEST_BYTES: usize = 20;
const DAMAGED: &str = "the JKS file is damaged";

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], &'static str> {
        self.0.split_off(..len).ok_or(DAMAGED)
    }

    fn number(&mut self, width: usize) -> Result<usize, &'static str> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn sized(&mut self, width: usize) -> Result<&'a [u8], &'static str> {
        self.number(width).and_then(|len| self.take(len))
    }

    /// The content of one DER element.
    fn element(&mut self) -> Result<Self, &'static str> {
        self.take(1)?;
        match self.number(1)? {
            len @ ..0x80 => self.take(len),
            long => self.sized(long - 0x80),
        }
        .map(Self)
    }
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// Of several keys, the first is taken.
pub fn read(file: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Store, String> {
    let (content, digest) = file.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    if password.is_some_and(|password| sha1(&[&utf16(password), &b"Mighty Aphrodite"[..], content].concat()) != *digest)
    {
        return Err(WRONG_STORE_PASSWORD.into());
    }
    let (mut input, mut store) = (Input(content), Store::default());
    input.take(MAGIC.len())?;
    let names_types = input.number(4)? >= 2;
    let read_certificate = |input: &mut Input<'_>| {
        if names_types {
            input.sized(2)?;
        }
        certificate(input.sized(4)?)
    };
    for _ in 0..input.number(4)? {
        let (tag, _alias, _created) = (input.number(4)?, input.sized(2)?, input.take(8)?);
        match tag {
            TRUSTED_CERTIFICATE => store.others.push(read_certificate(&mut input)?),
            PRIVATE_KEY => {
                let protected = input.sized(4)?;
                let chain =
                    (0..input.number(4)?).map(|_| read_certificate(&mut input)).collect::<Result<Vec<_>, _>>()?;
                match key_password.filter(|_| store.key.is_none()) {
                    Some(password) => {
                        (store.key, store.chain) = (Some(private_key(&decrypt(protected, password)?)?), chain)
                    }
                    None => store.others.extend(chain.into_iter().take(1)),
                }
            }
            _ => return Err(DAMAGED.into()),
        }
    }
    Ok(store)
}

/// The key lies between a salt and a checksum, masked with a chain of digests of the password.
fn decrypt(protected: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    let mut envelope = Input(protected).element()?;
    let (_algorithm, Input(data)) = (envelope.element()?, envelope.element()?);
    let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let (masked, checksum) = rest.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let password = utf16(password);
    let salted = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let mask = std::iter::successors(Some(salted(salt)), |last| Some(salted(last))).flatten();
    let key: Vec<_> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    (salted(&key) == *checksum).then_some(key).ok_or(WRONG_KEY_PASSWORD)
}
