//! Decodes text, which the binlog has in its column's character set.

use std::borrow::Cow;
use std::collections::HashMap;

use ferrule_lib_capture_relational::CellError;

use crate::wire::{big, little};

const MALFORMED: CellError = "its bytes are not text in its character set";

/// Where GB 18030 starts to count through the supplementary planes.
const GB18030_PLANES: u32 = 0x9030_8130;

pub enum Charset {
    Utf8,
    Utf16 { is_big_endian: bool },
    Utf32,
    Mapped { name: String, codes: HashMap<u32, char>, keeps_ascii: bool },
}

fn gb18030_supplementary(bytes: &[u8]) -> Option<char> {
    let ordinal = |code: u32| {
        code.to_be_bytes().into_iter().zip([1, 10, 126, 10]).fold(0, |sum, (byte, radix)| sum * radix + u32::from(byte))
    };
    char::from_u32(0x1_0000 + ordinal(big(bytes.get(..4)?) as u32).checked_sub(ordinal(GB18030_PLANES))?)
}

impl Charset {
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>, CellError> {
        let utf8 = || simdutf8::basic::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| MALFORMED);
        match self {
            Self::Utf8 => utf8(),
            Self::Mapped { keeps_ascii: true, .. } if bytes.is_ascii() => utf8(),
            Self::Utf16 { is_big_endian } => {
                let units = bytes.chunks(2).map(|unit| if *is_big_endian { big(unit) } else { little(unit) } as u16);
                char::decode_utf16(units).collect::<Result<_, _>>().map_err(|_| MALFORMED)
            }
            Self::Utf32 => bytes.chunks(4).map(|unit| char::from_u32(big(unit) as u32).ok_or(MALFORMED)).collect(),
            Self::Mapped { name, codes, .. } => {
                let mut rest = bytes;
                let mut text = String::with_capacity(bytes.len());
                while !rest.is_empty() {
                    let mapped =
                        (1..=rest.len().min(4)).find_map(|len| Some((len, *codes.get(&(big(&rest[..len]) as u32))?)));
                    let (len, character) = mapped
                        .or_else(|| Some((4, gb18030_supplementary(rest).filter(|_| name == "gb18030")?)))
                        .ok_or(MALFORMED)?;
                    text.push(character);
                    rest = &rest[len..];
                }
                Ok(text.into())
            }
        }
    }
}
