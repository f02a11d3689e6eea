//! Jobs, scratch space, and the places that hold files.

pub mod aws_login;
pub mod bucket;
pub mod folder;
pub mod jobs;
pub mod spool;

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the worker gives random bytes");
    bytes
}

/// Escapes all but the characters that a URL leaves unreserved.
pub fn escaped(text: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
