//! Writes BSON as JSON, byte for byte as the Java driver does.

use std::io::Write;

use ferrule_model::text::{write_base64, write_float, write_integer};
use ferrule_model::{DataError, bytes};
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::{Bson, Item, Raw, Result, deeper};

/// The last moment of the year 9999.
const LAST_ISO_MILLIS: i64 = 253_402_300_799_999;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The driver's `STRICT`, which is older than Extended JSON. Debezium's documents have it.
    Legacy,
    Relaxed,
    Canonical,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// There is no space after a comma.
    Compact,
    Spaced,
    Indented,
}

#[derive(Clone, Copy)]
pub struct JsonWriter {
    pub mode: Mode,
    pub layout: Layout,
    /// With this, text that is not UTF-8 is mended, and the legacy mode has a bare `NaN`, which is not JSON.
    pub has_java_faults: bool,
}

/// A member of the object that stands for a value which JSON lacks.
enum Part<'a> {
    Item(Item<'a>),
    Number(i64),
    Base64(&'a [u8]),
    Hex(&'a [u8]),
    Object(&'a [(&'a str, Part<'a>)]),
}

fn text(text: &str) -> Part<'_> {
    Part::Item(Item::String(text.as_bytes()))
}

impl JsonWriter {
    pub fn write(self, item: Item<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.write_item(item, 0, out)
    }

    pub fn to_text(self, value: &Bson) -> Result<String> {
        let mut out = Vec::new();
        value.with_item(|item| self.write(item, &mut out))?;
        Ok(String::from_utf8_lossy(&out).into())
    }

    #[inline(always)]
    fn write_item(self, item: Item<'_>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let is_legacy = self.mode == Mode::Legacy;
        match item {
            Item::String(text) => return self.write_string(text, out),
            Item::Document(raw) => return self.write_nested(raw, true, depth, out),
            Item::Array(raw) => return self.write_nested(raw, false, depth, out),
            Item::Null => out.extend_from_slice(b"null"),
            Item::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Item::Int32(number) if self.mode != Mode::Canonical => write_integer(number, out),
            Item::Int64(number) if self.mode == Mode::Relaxed => write_integer(number, out),
            Item::Int64(number) if self.layout != Layout::Indented => {
                out.extend_from_slice(b"{\"$numberLong\": \"");
                write_integer(number, out);
                out.extend_from_slice(b"\"}");
            }
            Item::DateTime(millis) if is_legacy && self.layout != Layout::Indented => {
                out.extend_from_slice(b"{\"$date\": ");
                write_integer(millis, out);
                out.push(b'}');
            }
            Item::Double(number) if number.is_finite() && self.mode != Mode::Canonical => write_float(number, out),
            Item::Double(number) if is_legacy && self.has_java_faults => write_float(number, out),
            other => return self.write_wrapped(other, depth, out),
        }
        Ok(())
    }

    #[inline(never)]
    fn write_wrapped(self, item: Item<'_>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        use Part::{Base64, Hex, Number, Object};
        let string = |bytes| Part::Item(Item::String(bytes));
        let is_legacy = self.mode == Mode::Legacy;
        let mut object = |members: &[(&str, Part<'_>)]| self.write_object(members, depth, out);
        match item {
            Item::ObjectId(id) => object(&[("$oid", Hex(&id))]),
            Item::Int32(number) => object(&[("$numberInt", text(&number.to_string()))]),
            Item::Int64(number) => object(&[("$numberLong", text(&number.to_string()))]),
            Item::Double(number) => {
                let mut digits = Vec::new();
                write_float(number, &mut digits);
                object(&[("$numberDouble", Part::Item(Item::String(&digits)))])
            }
            Item::Decimal(number) => object(&[("$numberDecimal", text(&number.to_string()))]),
            Item::DateTime(millis) if is_legacy => object(&[("$date", Number(millis))]),
            Item::DateTime(millis @ 0..=LAST_ISO_MILLIS) if self.mode == Mode::Relaxed => {
                let time = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0) + jiff::SignedDuration::from_millis(millis);
                object(&[("$date", text(&format!("{time}Z")))])
            }
            Item::DateTime(millis) => object(&[("$date", Object(&[("$numberLong", text(&millis.to_string()))]))]),
            Item::Binary { subtype, bytes } => {
                let subtype = format!("{subtype:02X}");
                if is_legacy {
                    return object(&[("$binary", Base64(bytes)), ("$type", text(&subtype))]);
                }
                object(&[("$binary", Object(&[("base64", Base64(bytes)), ("subType", text(&subtype))]))])
            }
            Item::Regex { pattern, options } if is_legacy => {
                object(&[("$regex", string(pattern)), ("$options", string(options))])
            }
            Item::Regex { pattern, options } => {
                object(&[("$regularExpression", Object(&[("pattern", string(pattern)), ("options", string(options))]))])
            }
            Item::DbPointer { namespace, id } => {
                let reference = [("$ref", string(namespace)), ("$id", Part::Item(Item::ObjectId(id)))];
                if self.mode == Mode::Canonical {
                    object(&[("$dbPointer", Object(&reference))])
                } else {
                    object(&reference)
                }
            }
            Item::Timestamp(time) => {
                let parts = [("t", Number((time >> 32) as i64)), ("i", Number((time as u32).into()))];
                object(&[("$timestamp", Object(&parts))])
            }
            Item::Code(code) => object(&[("$code", string(code))]),
            Item::CodeWithScope { code, scope } => {
                object(&[("$code", string(code)), ("$scope", Part::Item(Item::Document(scope)))])
            }
            Item::Symbol(symbol) => object(&[("$symbol", string(symbol))]),
            Item::Undefined => object(&[("$undefined", Part::Item(Item::Boolean(true)))]),
            Item::MinKey => object(&[("$minKey", Number(1))]),
            Item::MaxKey => object(&[("$maxKey", Number(1))]),
            Item::String(_) | Item::Document(_) | Item::Array(_) | Item::Null | Item::Boolean(_) => {
                self.write_item(item, depth, out)
            }
        }
    }

    fn write_object(self, members: &[(&str, Part<'_>)], depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let inner = deeper(depth)?;
        out.push(b'{');
        for (index, (name, part)) in members.iter().enumerate() {
            self.separate(index, inner, out);
            out.push(b'"');
            bytes::append(out, name.as_bytes());
            out.extend_from_slice(b"\": ");
            match part {
                Part::Item(item) => self.write_item(*item, inner, out)?,
                Part::Number(number) => write_integer(*number, out),
                Part::Base64(bytes) => quoted(out, |out| write_base64(bytes, out)),
                Part::Hex(bytes) => {
                    quoted(out, |out| out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15].map(hex_digit))))
                }
                Part::Object(members) => self.write_object(members, inner, out)?,
            }
        }
        self.break_line(depth, out);
        out.push(b'}');
        Ok(())
    }

    #[inline(never)]
    fn write_nested(self, raw: Raw<'_>, has_names: bool, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let inner = deeper(depth)?;
        out.push(if has_names { b'{' } else { b'[' });
        for (index, element) in raw.iter().enumerate() {
            let (name, value) = element?;
            self.separate(index, inner, out);
            if has_names {
                self.write_string(name, out)?;
                out.extend_from_slice(b": ");
            }
            self.write_item(value, inner, out).map_err(|error| error.in_field(&String::from_utf8_lossy(name)))?;
        }
        if raw != Raw::EMPTY {
            self.break_line(depth, out);
        }
        out.push(if has_names { b'}' } else { b']' });
        Ok(())
    }

    #[inline]
    fn separate(self, index: usize, depth: usize, out: &mut Vec<u8>) {
        if index > 0 {
            out.push(b',');
            if self.layout == Layout::Spaced {
                out.push(b' ');
            }
        }
        self.break_line(depth, out);
    }

    #[inline]
    fn break_line(self, depth: usize, out: &mut Vec<u8>) {
        if self.layout == Layout::Indented {
            out.push(b'\n');
            out.resize(out.len() + 2 * depth, b' ');
        }
    }

    #[inline(always)]
    fn write_string(self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.push(b'"');
        if bytes::any(text, |byte| !is_plain(byte)) {
            self.write_with_escapes(text, out)?;
        } else {
            bytes::append(out, text);
        }
        out.push(b'"');
        Ok(())
    }

    #[inline(never)]
    fn write_with_escapes(self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let decoded = String::from_utf8_lossy(text);
        if !self.has_java_faults && decoded.as_bytes() != text {
            return Err(DataError::new("a text is not UTF-8"));
        }
        decoded.chars().for_each(|character| write_escaped(character, out));
        Ok(())
    }
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

fn hex_digit(value: u8) -> u8 {
    b"0123456789abcdef"[usize::from(value)]
}

#[inline]
fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// The driver escapes by the category of each UTF-16 unit, so also marks and all that needs a surrogate pair.
fn is_unescaped(character: char) -> bool {
    use GeneralCategoryGroup::{Letter, Number, Punctuation, Symbol};
    if character.is_ascii() {
        return is_plain(character as u8);
    }
    match character.general_category() {
        _ if character.len_utf16() > 1 => false,
        GeneralCategory::ModifierLetter => false,
        GeneralCategory::SpaceSeparator => true,
        _ => matches!(character.general_category_group(), Letter | Number | Punctuation | Symbol),
    }
}

fn write_escaped(character: char, out: &mut Vec<u8>) {
    let short: &[u8] = match character {
        _ if is_unescaped(character) => return out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        '"' => br#"\""#,
        '\\' => br"\\",
        '\u{8}' => br"\b",
        '\u{c}' => br"\f",
        '\n' => br"\n",
        '\r' => br"\r",
        '\t' => br"\t",
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}").expect("a vector takes all bytes");
            }
            return;
        }
    };
    out.extend_from_slice(short);
}
