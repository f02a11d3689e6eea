//! Names that Avro and Protobuf accept.

/// Replaces what such a name may not have, as Confluent's `scrub.invalid.names` does.
pub fn scrubbed(name: &str) -> String {
    let mut scrubbed = String::new();
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        scrubbed.push('x');
    }
    for byte in name.bytes() {
        match byte {
            _ if byte.is_ascii_alphanumeric() => scrubbed.push(byte.into()),
            b'_' | b'-' | b'.' | b'*' | b' ' => scrubbed.push('_'),
            _ => scrubbed.push_str(&format!("_{byte:02X}")),
        }
    }
    scrubbed
}
