//! Writing text as a JSON string.

use crate::bytes::{self, append};

/// Escapes as Jackson does: upper-case hex, and a surrogate pair for a character beyond U+FFFF.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    if bytes::any(text.as_bytes(), needs_escape) {
        write_escaped(text, out);
    } else {
        append(out, text.as_bytes());
    }
    out.push(b'"');
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte >= 0xf0)
}

/// Counts the bytes before the first that [`needs_escape`], testing all eight at once.
#[inline(always)]
fn count_plain(chunk: [u8; 8]) -> usize {
    let each = |byte| u64::from_le_bytes([byte; 8]);
    // This sets the top bit of each byte below the limit. It can be wrong only after the first such byte.
    let below = |word: u64, limit| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let word = u64::from_le_bytes(chunk);
    let marks = below(word, 0x20) | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(!word, 0x10);
    marks.trailing_zeros() as usize / 8
}

fn write_escaped(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        if let Some(chunk) = bytes[at..].first_chunk() {
            // Copying all eight and taking some back is quicker than a copy of unknown length.
            let plain = count_plain(*chunk);
            let end = out.len() + plain;
            out.extend_from_slice(chunk);
            out.truncate(end);
            at += plain;
            if plain == chunk.len() {
                continue;
            }
        } else if !needs_escape(bytes[at]) {
            out.push(bytes[at]);
            at += 1;
            continue;
        }
        let character = text[at..].chars().next().expect("a byte that needs an escape starts a character");
        write_escape(character, out);
        at += character.len_utf8();
    }
}

#[inline(always)]
fn write_escape(character: char, out: &mut Vec<u8>) {
    let letter = match character {
        '"' | '\\' => character as u8,
        '\n' => b'n',
        '\r' => b'r',
        '\t' => b't',
        '\u{8}' => b'b',
        '\u{c}' => b'f',
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.extend_from_slice(b"\\u");
                out.extend([12, 8, 4, 0].map(|shift| b"0123456789ABCDEF"[usize::from(*unit >> shift & 0xf)]));
            }
            return;
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_is_written_alike_at_every_place() {
        let escaped = [
            ('"', r#"\""#),
            ('\\', r"\\"),
            ('\n', r"\n"),
            ('\u{8}', r"\b"),
            ('\0', r"\u0000"),
            ('\u{1f}', r"\u001F"),
            ('😀', r"\uD83D\uDE00"),
        ];
        let plain = [
            (' ', " "),
            ('!', "!"),
            ('#', "#"),
            (']', "]"),
            ('\u{7f}', "\u{7f}"),
            ('é', "é"),
            ('\u{ffff}', "\u{ffff}"),
        ];
        let all = [escaped, plain].concat();
        for (first, first_written) in &all {
            for (second, second_written) in &all {
                for place in 0..200 {
                    let [before, between] = [place % 20, place / 20].map(|len| "a".repeat(len));
                    let mut out = Vec::new();
                    write_string(&format!("{before}{first}{between}{second}{before}"), &mut out);
                    assert_eq!(out, format!("\"{before}{first_written}{between}{second_written}{before}\"").as_bytes());
                }
            }
        }
    }
}
