//! Character sets by their Java names. `encoding_rs` follows the web's names, a few of which mean another set.

use std::borrow::Cow;

use encoding_rs::{EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use ferrule_model::{Alterations, DataError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Each byte up to this one is the character of the same number.
    Direct(u8),
    Utf16 {
        big_endian: bool,
        has_bom: bool,
    },
    Other(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            "UTF8" => Self::Utf8,
            "USASCII" | "ASCII" => Self::Direct(0x7f),
            "ISO88591" | "LATIN1" => Self::Direct(0xff),
            "UTF16" => Self::Utf16 { big_endian: true, has_bom: true },
            "UTF16BE" => Self::Utf16 { big_endian: true, has_bom: false },
            "UTF16LE" => Self::Utf16 { big_endian: false, has_bom: false },
            _ => {
                let encoding = Encoding::for_label_no_replacement(name.as_bytes());
                // The library can only decode some encodings, and would write UTF-8 in their place.
                Self::Other(encoding.filter(|&encoding| encoding.output_encoding() == encoding)?)
            }
        })
    }

    /// If `alterations` allows it, a character that the set lacks becomes `?`, as in Java.
    pub fn encode(self, mut text: &str, out: &mut Vec<u8>, alterations: &mut Alterations) -> Result<(), DataError> {
        let mut is_complete = true;
        let mut unmappable = || {
            is_complete = false;
            b'?'
        };
        match self {
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Direct(last) => {
                for character in text.chars() {
                    let byte = u8::try_from(character).ok().filter(|&byte| byte <= last);
                    out.push(byte.unwrap_or_else(&mut unmappable));
                }
            }
            Self::Utf16 { big_endian, has_bom } => {
                let units = (has_bom && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
                out.extend(units.flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }));
            }
            Self::Other(encoding) => {
                let mut encoder = encoding.new_encoder();
                loop {
                    out.reserve(text.len() + 16);
                    let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(text, out, true);
                    text = &text[read..];
                    match result {
                        EncoderResult::InputEmpty => break,
                        EncoderResult::Unmappable(_) => out.push(unmappable()),
                        EncoderResult::OutputFull => {}
                    }
                }
            }
        }
        if !is_complete {
            alterations.allow("the text has a character that converter.encoding lacks. Set that to UTF-8")?;
        }
        Ok(())
    }

    /// If `alterations` allows it, invalid bytes become U+FFFD.
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], alterations: &mut Alterations) -> Result<Cow<'a, str>, DataError> {
        let (text, replaced) = match self {
            Self::Utf8 => UTF_8.decode_without_bom_handling(bytes),
            Self::Direct(last) => {
                let text = bytes.iter().map(|&byte| if byte <= last { byte.into() } else { '\u{fffd}' }).collect();
                (Cow::Owned(text), bytes.iter().any(|&byte| byte > last))
            }
            Self::Utf16 { has_bom: true, .. } => {
                let (text, _, replaced) = UTF_16BE.decode(bytes);
                (text, replaced)
            }
            Self::Utf16 { big_endian, .. } => {
                let encoding = if big_endian { UTF_16BE } else { UTF_16LE };
                encoding.decode_without_bom_handling(bytes)
            }
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes),
        };
        if replaced {
            alterations.allow(
                "the bytes are not text in the converter's encoding. Set its converter.encoding, use ByteArrayConverter",
            )?;
        }
        Ok(text)
    }
}
