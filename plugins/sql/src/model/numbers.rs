//! Numbers as text, compared exactly.

/// A number without its sign: `digits` times ten to the `exponent`. The digits have no zero at either end.
#[derive(Debug, PartialEq, Eq)]
pub struct Magnitude {
    digits: String,
    exponent: i64,
}

impl Magnitude {
    /// Returns `None` unless the text is a finite number.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.trim().trim_start_matches(['-', '+']);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let zeros = all.len() - all.trim_end_matches('0').len();
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + zeros as i64;
        let digits = all.trim_matches('0');
        Some(Self { digits: digits.into(), exponent: if digits.is_empty() { 0 } else { exponent } })
    }

    /// Whether it needs at most this many digits after the point.
    pub fn has_scale(&self, scale: i64) -> bool {
        self.digits.is_empty() || -self.exponent <= scale
    }

    /// Whether it needs at most this many digits before the point.
    pub fn has_whole_digits(&self, count: i64) -> bool {
        self.digits.is_empty() || self.digits.len() as i64 + self.exponent <= count
    }
}

/// Whether the float that is nearest to a number is that number, or is shown as it.
fn survives_as_float(text: &str, is_single: bool) -> bool {
    let (Some(original), Ok(double)) = (Magnitude::parse(text), text.trim().parse::<f64>()) else { return true };
    let stored = if is_single { f64::from(double as f32) } else { double };
    let is_original = |shown: String| Magnitude::parse(&shown).as_ref() == Some(&original);
    is_original(format!("{stored:e}"))
        || (is_single && is_original(format!("{:e}", double as f32)))
        || (stored.fract() == 0.0 && is_original(format!("{stored:.0}")))
}

pub fn survives_as_double(text: &str) -> bool {
    survives_as_float(text, false)
}

pub fn survives_as_single(text: &str) -> bool {
    survives_as_float(text, true)
}

/// Whether a number is one of the floats of 16 bits, whose smallest step is two to the -24.
pub fn survives_as_half(text: &str) -> bool {
    let Ok(single) = text.trim().parse::<f32>() else { return true };
    single.to_bits().trailing_zeros() >= 13 && (single * 16_777_216.0).fract() == 0.0
}

/// Whether every number of a JSON text is kept by a column that stores 64-bit integers and doubles, as MySQL's does.
pub fn json_survives_as_doubles(json: &str) -> bool {
    let mut rest = json;
    while let Some(start) = rest.find(|letter: char| letter == '"' || letter == '-' || letter.is_ascii_digit()) {
        rest = &rest[start..];
        if let Some(string) = rest.strip_prefix('"') {
            let mut is_escaped = false;
            let end = string.bytes().position(|byte| {
                let is_end = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                is_end
            });
            rest = end.map_or("", |end| &string[end + 1..]);
            continue;
        }
        let len = rest.find(|letter: char| !letter.is_ascii_digit() && !"+-.eE".contains(letter));
        let (number, after) = rest.split_at(len.unwrap_or(rest.len()));
        if number.parse::<i64>().is_err() && number.parse::<u64>().is_err() && !survives_as_double(number) {
            return false;
        }
        rest = after;
    }
    true
}
