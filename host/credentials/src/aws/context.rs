//! Gives the library that finds AWS credentials its way to files, HTTP and hashes.

use std::time::Duration;

use bytes::Bytes;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result};

use crate::http;
use crate::key_store::Certificates;
use crate::settings::verification;
use crate::store_formats::read_file;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Machine;

/// The context has no environment variables yet.
pub fn context() -> Context {
    Context::new().with_crypto(Machine).with_file_read(Machine).with_http_send(Machine)
}

fn unexpected(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}

fn hmac<const N: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> Result<[u8; N]> {
    let key = PKey::hmac(key).map_err(unexpected)?;
    let mut code = [0; N];
    openssl::sign::Signer::new(digest, &key)
        .and_then(|mut signer| signer.sign_oneshot(&mut code, input))
        .map_err(unexpected)?;
    Ok(code)
}

impl CryptoProvider for Machine {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        read_file(path).map_err(|error| unexpected(format!("{path}: {error}")))
    }
}

impl HttpSend for Machine {
    /// The client is made for each request, since each login has a runtime of its own.
    async fn http_send(&self, request: ::http::Request<Bytes>) -> Result<::http::Response<Bytes>> {
        let failed = |error| unexpected(http::root_cause(error));
        let verification = verification(&Default::default(), &request.uri().to_string());
        let tls = Certificates::default().client_config(verification).map_err(unexpected)?;
        let client = http::client(tls).timeout(TIMEOUT).build().map_err(failed)?;
        let mut response = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let body = http::read_body(&mut response, MAX_RESPONSE_BYTES).await.map_err(failed)?;
        let body = body.ok_or_else(|| unexpected(format!("an answer may have {MAX_RESPONSE_BYTES} bytes")))?;
        Ok(::http::Response::from(response).map(|_| body.into()))
    }
}
