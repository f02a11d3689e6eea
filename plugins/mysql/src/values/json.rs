//! Turns MySQL's binary JSON into text without spaces.

use ferrule_sdk::model::json::write_string;
use ferrule_sdk::model::text::{write_base64, write_float, write_integer};

use super::{date_time_parts, decimal, field_type};
use crate::wire::{Input, Malformed, Parsed, integer};

/// The server's own limit.
const MAX_DEPTH: usize = 100;

struct Writer {
    out: Vec<u8>,
    /// The text's length is limited, since offsets could point at one value many times.
    max_len: usize,
}

pub fn to_text(bytes: &[u8]) -> Parsed<String> {
    // The value is empty in a required column that was given none.
    let Some((kind, value)) = bytes.split_first() else { return Ok("null".into()) };
    let mut writer = Writer { out: Vec::new(), max_len: bytes.len().saturating_mul(8) + 64 };
    writer.value(*kind, value, 0)?;
    String::from_utf8(writer.out).map_err(|_| Malformed)
}

/// Reads bytes that follow a length in groups of seven bits.
fn length_prefixed<'a>(input: &mut Input<'a>) -> Parsed<&'a [u8]> {
    let mut len = 0u64;
    for shift in (0..35).step_by(7) {
        let byte = input.byte()?;
        len |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return input.take(len.try_into().map_err(|_| Malformed)?);
        }
    }
    Err(Malformed)
}

impl Writer {
    fn value(&mut self, kind: u8, bytes: &[u8], depth: usize) -> Parsed<()> {
        let mut input = Input(bytes);
        match kind {
            _ if depth > MAX_DEPTH || self.out.len() > self.max_len => return Err(Malformed),
            0..=3 => self.container(kind, bytes, depth)?,
            4 => self.out.extend(["null", "true", "false"].get(usize::from(input.byte()?)).ok_or(Malformed)?.bytes()),
            // The kinds from 5 to 10 are integers of 2, 4 and 8 bytes, each signed and then unsigned.
            5 | 7 | 9 => write_integer(integer(input.take(1 << (kind / 2 - 1))?, false), &mut self.out),
            6 | 8 | 10 => write_integer(input.number(1 << (kind / 2 - 2))?, &mut self.out),
            11 => write_float(f64::from_bits(input.number(8)?), &mut self.out),
            12 => self.string(length_prefixed(&mut input)?)?,
            15 => self.opaque(input.byte()?, length_prefixed(&mut input)?)?,
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8]) -> Parsed<()> {
        let text = str::from_utf8(bytes).map_err(|_| Malformed)?;
        write_string(text, &mut self.out);
        Ok(())
    }

    /// An array or an object has a count and a size, the keys' offsets, the values' types and offsets, and then the
    /// keys and the values.
    fn container(&mut self, kind: u8, bytes: &[u8], depth: usize) -> Parsed<()> {
        let is_object = kind < 2;
        // The odd kinds are the large forms.
        let width = if kind & 1 == 1 { 4 } else { 2 };
        let mut entries = Input(bytes);
        let from = |offset: u64| bytes.get(offset as usize..).ok_or(Malformed);
        let count = entries.number(width)? as usize;
        let _size = entries.take(width)?;
        let mut keys = Input(entries.take(if is_object { count.saturating_mul(width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            if index > 0 {
                self.out.push(b',');
            }
            if is_object {
                let key = from(keys.number(width)?)?;
                let len = keys.number(2)?;
                self.string(Input(key).take(len as usize)?)?;
                self.out.push(b':');
            }
            let kind = entries.byte()?;
            let field = entries.take(width)?;
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            self.value(kind, if is_inline { field } else { from(Input(field).number(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }

    /// Writes a value of one of SQL's types, spelled as the server spells it.
    fn opaque(&mut self, column_type: u8, bytes: &[u8]) -> Parsed<()> {
        let mut input = Input(bytes);
        let text = match column_type {
            field_type::NEW_DECIMAL => {
                let precision = input.byte()?;
                let scale = input.byte()?;
                decimal(input.0, precision, scale)?
            }
            field_type::TIMESTAMP | field_type::DATE | field_type::TIME | field_type::DATETIME => {
                let packed = input.number(8)? as i64;
                let whole = packed.unsigned_abs() >> 24;
                let fraction = packed.unsigned_abs() as u32 & 0xff_ffff;
                let [year, month, day, hour, minute, second, micros] = date_time_parts(whole, fraction);
                let date = format!("{year:04}-{month:02}-{day:02}");
                let rest = format!("{minute:02}:{second:02}.{micros:06}");
                match column_type {
                    field_type::DATE => format!("\"{date}\""),
                    field_type::TIME => format!("\"{}{:02}:{rest}\"", if packed < 0 { "-" } else { "" }, whole >> 12),
                    _ => format!("\"{date} {hour:02}:{rest}\""),
                }
            }
            _ => {
                let mut encoded = Vec::new();
                write_base64(bytes, &mut encoded);
                let lines: Vec<_> = encoded.chunks(76).map(String::from_utf8_lossy).collect();
                format!("\"base64:type{column_type}:{}\"", lines.join("\\n"))
            }
        };
        self.out.extend(text.bytes());
        Ok(())
    }
}
