//! MySQL's binary JSON, as text without spaces.

use ferrule_sdk::model::json::write_string;
use ferrule_sdk::model::text::{write_base64, write_float, write_integer};

use super::values::{date_time_parts, decimal};
use crate::wire::{Input, Malformed, Parsed, integer};

/// The server's own limit.
const MAX_DEPTH: usize = 100;

struct Writer {
    out: Vec<u8>,
    /// Offsets could point at one value many times.
    max_len: usize,
}

pub fn text(bytes: &[u8]) -> Parsed<String> {
    // A required column that was given no value.
    let Some((kind, value)) = bytes.split_first() else { return Ok("null".into()) };
    let mut writer = Writer { out: Vec::new(), max_len: bytes.len().saturating_mul(8) + 64 };
    writer.value(*kind, value, 0)?;
    String::from_utf8(writer.out).map_err(|_| Malformed)
}

/// After a length in groups of seven bits.
fn sized<'a>(input: &mut Input<'a>) -> Parsed<&'a [u8]> {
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
            0..=3 => self.container(kind < 2, if kind & 1 == 1 { 4 } else { 2 }, bytes, depth)?,
            4 => self.out.extend(["null", "true", "false"].get(usize::from(input.byte()?)).ok_or(Malformed)?.bytes()),
            5 | 7 | 9 => write_integer(integer(input.take(1 << (kind / 2 - 1))?, false), &mut self.out),
            6 | 8 | 10 => write_integer(input.number(1 << (kind / 2 - 2))?, &mut self.out),
            11 => write_float(f64::from_bits(input.number(8)?), &mut self.out),
            12 => self.string(sized(&mut input)?)?,
            15 => self.opaque(input.byte()?, sized(&mut input)?)?,
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8]) -> Parsed<()> {
        str::from_utf8(bytes).map(|text| write_string(text, &mut self.out)).map_err(|_| Malformed)
    }

    /// A count and a size, the keys' places, the values' types and places, and then the keys and values.
    fn container(&mut self, is_object: bool, width: usize, bytes: &[u8], depth: usize) -> Parsed<()> {
        let (mut entries, from) = (Input(bytes), |offset: u64| bytes.get(offset as usize..).ok_or(Malformed));
        let (count, _size) = (entries.number(width)? as usize, entries.take(width)?);
        let mut keys = Input(entries.take(if is_object { count.saturating_mul(width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            self.out.extend((index > 0).then_some(b','));
            if is_object {
                let (key, len) = (from(keys.number(width)?)?, keys.number(2)?);
                self.string(Input(key).take(len as usize)?)?;
                self.out.push(b':');
            }
            let (kind, field) = (entries.byte()?, entries.take(width)?);
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            self.value(kind, if is_inline { field } else { from(Input(field).number(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }

    /// A value of one of SQL's types, spelled as the server spells it.
    fn opaque(&mut self, column_type: u8, bytes: &[u8]) -> Parsed<()> {
        let mut input = Input(bytes);
        let text = match column_type {
            246 => {
                let (precision, scale) = (input.byte()?, input.byte()?);
                decimal(input.0, precision, scale)?
            }
            7 | 10..=12 => {
                let packed = input.number(8)? as i64;
                let (whole, fraction) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() as u32 & 0xff_ffff);
                let [year, month, day, hour, minute, second, micros] = date_time_parts(whole, fraction);
                let (date, rest) =
                    (format!("{year:04}-{month:02}-{day:02}"), format!("{minute:02}:{second:02}.{micros:06}"));
                match column_type {
                    10 => format!("\"{date}\""),
                    11 => format!("\"{}{:02}:{rest}\"", if packed < 0 { "-" } else { "" }, whole >> 12),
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
