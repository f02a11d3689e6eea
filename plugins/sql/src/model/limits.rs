//! What a column holds unchanged. The databases round, cut or reinterpret other values without an error.

use ferrule_sdk::prelude::*;

use super::kind::Kind;
use super::numbers::{self, Magnitude};

/// For an array, these are the limits of each item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limits {
    /// The database itself refuses whatever does not fit.
    CheckedByServer,
    Integer {
        min: i128,
        max: i128,
    },
    Decimal {
        whole_digits: i64,
        scale: i64,
    },
    AnyDecimal,
    Float {
        is_single: bool,
        scale: Option<i64>,
    },
    /// A column that `is_padded` ignores spaces at the end.
    Text {
        length: usize,
        unit: LengthUnit,
        is_padded: bool,
    },
    Bytes {
        length: usize,
        is_padded: bool,
    },
    Date,
    /// `digits` are the digits of a second that it keeps.
    Time {
        digits: usize,
        has_zone: bool,
    },
    /// One that `applies_offset` converts a value that has an offset from UTC, instead of dropping the offset.
    Timestamp {
        digits: usize,
        has_zone: bool,
        applies_offset: bool,
    },
    /// The number is its smallest step, in microseconds.
    Interval(i64),
    Year,
    /// An enum, or a set.
    Labels {
        labels: Vec<String>,
        is_set: bool,
    },
    /// JSON whose numbers are stored as 64-bit integers or doubles.
    JsonWithDoubles,
    Vector {
        is_half: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LengthUnit {
    Characters,
    Utf8Bytes,
    /// Bytes in the column's own character set, which only the server can count.
    CharsetBytes,
}

/// What a value was before it became text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueForm {
    Number,
    /// This many bytes.
    Bytes(usize),
    Other,
}

const ROUNDED: &str = "it would be rounded";
const OUT_OF_RANGE: &str = "it is out of range";
const TOO_LONG: &str = "it is too long";

/// Compares a label with the server's spelling of one.
/// MySQL shows a character outside the basic plane as a question mark in a column's type.
pub fn is_same_label(shown: &str, label: &str) -> bool {
    shown == label || shown.chars().eq(label.chars().map(|letter| if letter > '\u{ffff}' { '?' } else { letter }))
}

impl Limits {
    pub fn signed(bits: u32) -> Self {
        Self::Integer { min: -(1 << (bits - 1)), max: (1 << (bits - 1)) - 1 }
    }

    pub fn unsigned(bits: u32) -> Self {
        Self::Integer { min: 0, max: (1 << bits) - 1 }
    }

    /// Whether it holds every value of a field. That is the usual case, and spares most cells the check.
    pub fn holds_all(&self, kind: Kind, schema: &Schema) -> bool {
        let bits = match schema.ty() {
            Type::Boolean | Type::Int8 => Some(8),
            Type::Int16 => Some(16),
            Type::Int32 => Some(32),
            Type::Int64 => Some(64),
            _ => None,
        };
        match (self, kind, schema.logical()) {
            (Self::CheckedByServer | Self::AnyDecimal | Self::Text { length: usize::MAX, .. }, ..) => true,
            (Self::Bytes { length: usize::MAX, .. }, ..) | (_, Kind::Bits, _) => true,
            (Self::Integer { min, max }, Kind::Plain, None) => {
                bits.is_some_and(|bits| *min < 0 && *max >= (1 << (bits - 1)) - 1)
            }
            (Self::Decimal { whole_digits, scale }, Kind::Plain, Some(Logical::Decimal { scale: given })) => {
                let precision = schema.parameter("connect.decimal.precision").and_then(|text| text.parse::<i64>().ok());
                let given = i64::from(given);
                given <= *scale && precision.is_none_or(|precision| precision - given <= *whole_digits)
            }
            (Self::Float { is_single, scale: None }, Kind::Plain, None) => {
                matches!((schema.ty(), is_single), (Type::Float32, _) | (Type::Float64, false))
            }
            (Self::Date | Self::Timestamp { .. }, Kind::Date, _) => true,
            (Self::Time { digits, .. }, Kind::Time(unit), _)
            | (Self::Timestamp { digits, .. }, Kind::Timestamp(unit), _) => unit.ilog10() as usize + digits >= 9,
            _ => false,
        }
    }

    /// Whether it takes any text of this many bytes, which spares most strings the full check.
    #[inline]
    pub fn holds_text_of(&self, bytes: usize) -> bool {
        matches!(self, Self::Text { length, .. } if bytes <= *length)
    }

    /// `text` is the value as the database will read it, without quotes. The error says what would become of it.
    pub fn check(&self, text: &str, form: ValueForm) -> Result<(), &'static str> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        // Text that is no number passes here, since the database refuses it.
        let number = |holds: &dyn Fn(Magnitude) -> bool| Magnitude::parse(text).is_none_or(holds);
        match (self, form) {
            (Self::CheckedByServer | Self::AnyDecimal, _) => Ok(()),
            (Self::Bytes { length, is_padded }, _) => {
                let len = if let ValueForm::Bytes(len) = form { len } else { text.len() };
                require(len <= *length, TOO_LONG)?;
                require(len == *length || !is_padded, "it would be padded with zeros")
            }
            (Self::Text { .. }, ValueForm::Bytes(_)) => Ok(()),
            (_, ValueForm::Bytes(_)) => Err("it is bytes"),
            (Self::Integer { min, max }, _) => {
                require(number(&|number| number.has_scale(0)), ROUNDED)?;
                require(text.parse::<i128>().ok().is_none_or(|whole| (*min..=*max).contains(&whole)), OUT_OF_RANGE)?;
                require(number(&|number| number.has_whole_digits(i64::from(max.ilog10()) + 1)), OUT_OF_RANGE)
            }
            (Self::Decimal { whole_digits, scale }, _) => {
                require(number(&|number| number.has_scale(*scale)), ROUNDED)?;
                require(number(&|number| number.has_whole_digits(*whole_digits)), OUT_OF_RANGE)
            }
            (Self::Float { is_single, scale }, _) => {
                // A source may send a single as the double that equals it, which has many more digits.
                let shortest = text.parse::<f32>().ok().filter(|_| *is_single).map(|single| format!("{single:e}"));
                let shown = Magnitude::parse(shortest.as_deref().unwrap_or(text));
                let has_scale = scale.zip(shown).is_none_or(|(scale, shown)| shown.has_scale(scale));
                let survives = if *is_single { numbers::survives_as_single } else { numbers::survives_as_double };
                require(has_scale && survives(text), ROUNDED)
            }
            (Self::Text { length, unit, is_padded }, _) => {
                let text = if *is_padded { text.trim_end_matches(' ') } else { text };
                let is_short =
                    text.len() <= *length || (*unit == LengthUnit::Characters && text.chars().count() <= *length);
                // The server refuses text that is too long, but silently cuts spaces at its end.
                let is_left_to_server = *unit == LengthUnit::CharsetBytes && !text.ends_with(' ');
                require(is_short || (is_left_to_server && text.chars().count() <= *length), TOO_LONG)
            }
            (Self::Date | Self::Time { .. } | Self::Timestamp { .. }, ValueForm::Number) => {
                Err("it is a number with no logical type")
            }
            (Self::Date | Self::Time { .. } | Self::Timestamp { .. }, _) => self.check_date_or_time(text),
            (Self::Interval(step), _) => {
                let micros = text.strip_suffix(" microseconds").and_then(|count| count.parse::<i64>().ok());
                let fraction = text.rsplit_once('.').map_or("", |(_, rest)| rest.trim_end_matches(['S', '0']));
                let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
                let has_room = digits == 0 || digits + step.ilog10() as usize <= 6;
                require(micros.map_or(has_room, |micros| micros % step == 0), ROUNDED)
            }
            (Self::Year, _) => {
                let is_year = text.parse().is_ok_and(|year: i32| (1901..=2155).contains(&year));
                require(is_year || (form, text) == (ValueForm::Number, "0"), "it is no year from 1901 to 2155")
            }
            (Self::Labels { labels, is_set }, _) => {
                let is_label = |given: &str| labels.iter().any(|label| is_same_label(label, given));
                let is_known = if *is_set { text.is_empty() || text.split(',').all(is_label) } else { is_label(text) };
                require(is_known && form != ValueForm::Number, "it is not among the labels")
            }
            (Self::JsonWithDoubles, _) => {
                require(numbers::json_survives_as_doubles(text), "a number in it would be rounded")
            }
            (Self::Vector { is_half }, _) => {
                let survives = if *is_half { numbers::survives_as_half } else { numbers::survives_as_single };
                require(text.split(['[', ',', ']']).all(survives), ROUNDED)
            }
        }
    }

    fn check_date_or_time(&self, text: &str) -> Result<(), &'static str> {
        /// The longest dates, which are PostgreSQL's, have this many digits.
        const MAX_DATE_DIGITS: usize = 11;
        if text.to_ascii_lowercase().ends_with("infinity") {
            return Ok(());
        }
        let is_digit = |letter: char| letter.is_ascii_digit();
        let is_nonzero = |letter: char| matches!(letter, '1'..='9');
        let date = text.find(':').map_or(text, |colon| text[..colon].trim_end_matches(is_digit));
        let rest = &text[date.len()..];
        let zone = rest.trim_start_matches(|letter| is_digit(letter) || letter == ':' || letter == '.');
        let clock = &rest[..rest.len() - zone.len()];
        let is_plain_word = |word: &str| ["", "Z", "UTC", "GMT", "AM", "PM", "BC"].contains(&word);
        let has_offset =
            zone.contains(is_nonzero) || !zone.split(|letter: char| !letter.is_alphabetic()).all(is_plain_word);
        let fraction = clock.split_once('.').map_or(0, |(_, digits)| digits.trim_end_matches('0').len());
        match *self {
            // Words such as `now` would be stored as the time of writing.
            _ if !text.contains(is_digit) || date.matches(is_digit).count() > MAX_DATE_DIGITS => {
                Err("it is no date or time in ISO form")
            }
            Self::Date | Self::Timestamp { .. } if !date.contains(is_digit) => Err("it has no date"),
            Self::Date if clock.contains(is_nonzero) => Err("its time of day would be dropped"),
            Self::Time { .. } if date.contains(is_digit) => Err("its date would be dropped"),
            Self::Time { digits, .. } | Self::Timestamp { digits, .. } if fraction > digits => Err(ROUNDED),
            Self::Time { has_zone: false, .. } | Self::Timestamp { applies_offset: false, .. } if has_offset => {
                Err("its offset from UTC would be dropped")
            }
            _ => Ok(()),
        }
    }
}
