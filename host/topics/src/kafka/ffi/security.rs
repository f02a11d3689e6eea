//! What librdkafka calls on a broker's thread when it connects: for its certificates, and for its login.
//!
//! Each call gets the client's security settings as JSON, and a buffer for the text of an error.

use std::ffi::{CStr, c_char, c_int};

use ferrule_credentials::{Certificates, Exchange, LoginError};
use ferrule_model::config::Settings;
use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslRef};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

use crate::client::login;

/// librdkafka reports every failed login alike, so one that may succeed later starts with these words.
const LOGIN_OUTAGE: &str = "the login will be tried again";
/// The last is a broker's answer to a login that follows another too soon.
const TEMPORARY_FAILURES: [&str; 5] =
    [LOGIN_OUTAGE, "transport failure", "Timed out", "Disconnected", "current SASL state"];

struct Login {
    exchange: Box<dyn Exchange>,
    /// librdkafka copies the response before the next call.
    response: Vec<u8>,
}

/// # Safety
/// `json` must be a string with a final NUL.
unsafe fn parse_settings(json: *const c_char) -> Settings {
    // SAFETY: The caller promises it.
    serde_json::from_slice(unsafe { CStr::from_ptr(json) }.to_bytes()).unwrap_or_default()
}

/// # Safety
/// `buffer` must have `size` bytes, and at least one.
unsafe fn report(error: LoginError, buffer: *mut u8, size: usize) {
    let message = match error {
        LoginError::Outage(cause) => format!("{LOGIN_OUTAGE}: {cause}"),
        LoginError::Refused(reason) => reason,
    };
    let length = message.floor_char_boundary(size - 1);
    // SAFETY: The text and its final NUL fit the buffer.
    unsafe {
        buffer.copy_from_nonoverlapping(message.as_ptr(), length);
        buffer.add(length).write(0);
    }
}

fn set_certificates(ssl: &mut SslRef, Certificates { roots, identity }: Certificates) -> Result<(), ErrorStack> {
    if let Some(roots) = roots {
        let mut store = X509StoreBuilder::new()?;
        for root in X509::stack_from_pem(roots.as_bytes())? {
            store.add_cert(root)?;
        }
        ssl.set_verify_cert_store(store.build())?;
    }
    let Some(identity) = identity else { return Ok(()) };
    let mut chain = X509::stack_from_pem(identity.chain.as_bytes())?.into_iter();
    if let Some(own) = chain.next() {
        ssl.set_certificate(&own)?;
    }
    ssl.set_private_key(&*PKey::private_key_from_pem(identity.key.as_bytes())?)?;
    chain.try_for_each(|issuer| ssl.add_chain_cert(issuer))
}

/// Returns -1 after an error. A key store that cannot be read may be half written, so the client tries again.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_set_certificates(
    ssl: *mut <Ssl as ForeignType>::CType,
    settings: *const c_char,
    error: *mut u8,
    error_size: usize,
) -> c_int {
    // SAFETY: librdkafka has just made `ssl`, which only this thread uses, and it passes a string and a buffer.
    unsafe {
        let certificates = Certificates::load(&parse_settings(settings)).map_err(|problem| problem.message);
        let set =
            |certificates| set_certificates(SslRef::from_ptr_mut(ssl), certificates).map_err(|error| error.to_string());
        let Err(reason) = certificates.and_then(set) else { return 0 };
        report(LoginError::Outage(reason), error, error_size);
    }
    -1
}

/// Returns null after an error.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_login_begin(
    settings: *const c_char,
    host: *const c_char,
    error: *mut u8,
    error_size: usize,
) -> Option<Box<Login>> {
    // SAFETY: librdkafka passes two strings and a buffer.
    unsafe {
        let login = login(&parse_settings(settings)).map_err(|problem| LoginError::Refused(problem.message));
        let exchange = login.and_then(|login| login.begin(&CStr::from_ptr(host).to_string_lossy()));
        let exchange = exchange.map_err(|failure| report(failure, error, error_size)).ok()?;
        Some(Box::new(Login { exchange, response: Vec::new() }))
    }
}

/// Returns 1 with a response, 0 when the login is complete, and -1 after an error.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_login_respond(
    login: &mut Login,
    challenge: *const u8,
    challenge_size: usize,
    response: *mut *const u8,
    response_size: *mut usize,
    error: *mut u8,
    error_size: usize,
) -> c_int {
    // SAFETY: librdkafka passes the challenge with its size, or null, and places for the results.
    unsafe {
        let challenge = if challenge.is_null() { &[] } else { std::slice::from_raw_parts(challenge, challenge_size) };
        match login.exchange.respond(challenge) {
            Ok(Some(bytes)) => {
                login.response = bytes;
                response.write(login.response.as_ptr());
                response_size.write(login.response.len());
                1
            }
            Ok(None) => 0,
            Err(failure) => {
                report(failure, error, error_size);
                -1
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_login_end(login: Option<Box<Login>>) {
    drop(login);
}

/// A connection that breaks during a login gets the same code as one that is refused, so only the text tells them apart.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_login_may_succeed(failure: *const c_char) -> bool {
    // SAFETY: librdkafka passes a string.
    let failure = unsafe { CStr::from_ptr(failure) }.to_string_lossy();
    TEMPORARY_FAILURES.iter().any(|words| failure.contains(words))
}
