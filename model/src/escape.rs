//! Writing text as a JSON string.

use crate::bytes::{self, append};

/// Escapes as Jackson does: upper-case hex, and a surrogate pair for a character beyond U+FFFF.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let needs_escape = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte >= 0xf0);
    out.push(b'"');
    if bytes::any(text.as_bytes(), needs_escape) {
        write_escaped(text, out);
    } else {
        append(out, text.as_bytes());
    }
    out.push(b'"');
}

fn write_escaped(text: &str, out: &mut Vec<u8>) {
    for character in text.chars() {
        match character {
            '"' => out.extend_from_slice(b"\\\""),
            '\\' => out.extend_from_slice(b"\\\\"),
            '\n' => out.extend_from_slice(b"\\n"),
            '\r' => out.extend_from_slice(b"\\r"),
            '\t' => out.extend_from_slice(b"\\t"),
            '\u{8}' => out.extend_from_slice(b"\\b"),
            '\u{c}' => out.extend_from_slice(b"\\f"),
            ' '..='\u{7f}' => out.push(character as u8),
            '\u{80}'..='\u{ffff}' => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    out.extend_from_slice(b"\\u");
                    out.extend([12, 8, 4, 0].map(|shift| b"0123456789ABCDEF"[usize::from(*unit >> shift & 0xf)]));
                }
            }
        }
    }
}
