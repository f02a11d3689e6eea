//! Reads the values of keys as a verification writes them: see `row-keys` in `wit/verification.wit`.

use jiff::civil::{DateTime, Time};

use super::cell::Cell;
use super::kind::Kind;
use super::temporal::Temporal;

impl Kind {
    /// Returns `None` if the text is no value of this type, or if the type's text is not certain to find its row.
    pub(crate) fn parse_key<'a>(&self, text: &'a str) -> Option<Cell<'a>> {
        Some(match self {
            Self::Boolean | Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 | Self::Year => {
                Cell::Int(text.parse().ok()?)
            }
            Self::UInt64 => Cell::Int(text.parse::<u64>().ok()? as i64),
            Self::Decimal { .. } | Self::VariableDecimal if text.parse::<f64>().is_ok() => Cell::Decimal(text.into()),
            Self::Text | Self::Enum(_) | Self::Fixed(_) => Cell::Text(text.into()),
            Self::Bytes => Cell::Bytes(hex::decode(text.strip_prefix(r"\x")?).ok()?.into()),
            Self::Temporal(Temporal::Time(_)) => {
                Cell::Micros(text.parse::<Time>().ok()?.duration_since(Time::midnight()).as_micros() as i64)
            }
            Self::Temporal(_) => Cell::DateTime(text.parse::<DateTime>().ok()?),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_only_if_it_fits_its_type() {
        let midnight = Cell::DateTime(DateTime::constant(2024, 2, 29, 0, 0, 0, 0));
        assert_eq!(Kind::Temporal(Temporal::Date).parse_key("2024-02-29"), Some(midnight.clone()));
        assert_eq!(Kind::Temporal(Temporal::Instant(6)).parse_key("2024-02-29 00:00:00.000"), Some(midnight));
        assert_eq!(Kind::Temporal(Temporal::Time(6)).parse_key("00:00:01.5"), Some(Cell::Micros(1_500_000)));
        assert_eq!(Kind::UInt64.parse_key("18446744073709551615"), Some(Cell::Int(-1)));
        assert_eq!(Kind::Bytes.parse_key(r"\x00ff"), Some(Cell::Bytes(vec![0, 255].into())));
        assert_eq!([Kind::Int32.parse_key("1 OR 1"), Kind::Float64.parse_key("1.5")], [None, None]);
    }
}
