//! Parses values from the server's text, which is the same in a query's result and in the stream.

mod fast_path;
mod lists;
mod shapes;
mod times;

use ferrule_lib_capture_relational::{Cell, CellError};
use ferrule_lib_events::put;
use ferrule_sdk::model::msgpack::Item;

pub use lists::{has_null_item, is_flat_array};
pub use shapes::Shape;

pub const MALFORMED: CellError = "its text is not of its type";

/// How a column's text becomes a cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Codec {
    Boolean,
    Integer,
    Float32,
    Float64,
    Decimal,
    /// The number is the count of digits after the point.
    Money(usize),
    Text,
    Uuid,
    Bytes,
    Unknown,
    Bits,
    /// A date, or a timestamp with or without a zone.
    DateTime,
    Time,
    /// A time with a zone, which is moved to UTC.
    ZonedTime,
    /// A time with a zone, which keeps its offset.
    OffsetTime,
    Interval,
    IntervalText,
    /// This and the next are the structured forms, each with its precision.
    TimeParts {
        digits: u8,
        has_zone: bool,
    },
    IntervalParts(u8),
    HstoreJson,
    HstoreMap,
    Shape(Shape),
    Vector,
    HalfVector,
    SparseVector,
    Array(Box<Self>),
}

pub fn packed<'a>(items: impl IntoIterator<Item = Item<'a>>) -> Cell<'static> {
    let mut out = Vec::new();
    for item in items {
        put(&mut out, item);
    }
    Cell::Packed(out.into())
}

pub fn list(len: usize) -> Item<'static> {
    Item::Array { len, items: None }
}

pub fn map(len: usize) -> Item<'static> {
    Item::Map { len, keys: None, values: None }
}

/// Parses the numbers, whatever brackets and separators are between them.
pub fn numbers<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(|character| "()[]{}<>,:/".contains(character))
        .filter(|part| !part.is_empty())
        .map(|part| part.parse().ok())
        .collect()
}

/// In any locale, the digits are those of the smallest unit.
fn money(text: &str, scale: usize) -> String {
    let digits = format!("{:0>1$}", text.replace(|character: char| !character.is_ascii_digit(), ""), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    format!("{sign}{whole}{point}{fraction}")
}

/// Returns little-endian bytes, without the high ones that are zero.
fn bits(text: &str) -> Vec<u8> {
    let byte = |digits: &[u8]| digits.iter().fold(0, |byte, digit| byte << 1 | digit & 1);
    text.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect()
}

fn sparse_vector(text: &str) -> Result<Cell<'static>, CellError> {
    let all: Vec<f64> = numbers(text).ok_or(MALFORMED)?;
    let (dimensions, pairs) = all.split_last().ok_or(MALFORMED)?;
    if *dimensions > i16::MAX.into() {
        return Err("a sparse vector has at most 32,767 dimensions");
    }
    let entries = pairs.as_chunks().0.iter().flat_map(|[at, value]| [Item::Int64(*at as i64), Item::Float64(*value)]);
    Ok(packed([list(2), Item::Int64(*dimensions as i64), map(pairs.len() / 2)].into_iter().chain(entries)))
}

impl Codec {
    #[inline]
    pub fn cell<'a>(&self, text: &'a str) -> Result<Cell<'a>, CellError> {
        match self {
            Self::Text | Self::Uuid => Some(Cell::Text(text.into())),
            Self::Boolean => Some(Cell::Int(text.starts_with(['t', '1']).into())),
            Self::Integer => text.parse().ok().map(Cell::Int),
            Self::Float32 => text.parse::<f32>().ok().map(|number| Cell::Float(number.into())),
            Self::Float64 => text.parse().ok().map(Cell::Float),
            Self::Decimal => Some(Cell::Decimal(text.into())),
            Self::Money(scale) => Some(Cell::Decimal(money(text, *scale).into())),
            Self::Bytes => text
                .strip_prefix("\\x")
                .and_then(|digits| hex::decode(digits).ok())
                .map(|bytes| Cell::Bytes(bytes.into())),
            Self::Unknown => Some(Cell::Bytes(text.as_bytes().into())),
            Self::Bits => Some(Cell::Bytes(bits(text).into())),
            Self::DateTime => times::date_time(text),
            Self::Time => times::time_of_day(text.as_bytes()).map(|(micros, _)| Cell::Micros(micros)),
            Self::ZonedTime => times::zoned_time(text).map(|text| Cell::Text(text.into())),
            Self::OffsetTime => Some(Cell::Text(times::offset_time(text).into())),
            Self::Interval => return times::interval_micros(text).map(|micros| packed([Item::Int64(micros)])),
            Self::IntervalText => times::interval_text(text).map(|text| Cell::Text(text.into())),
            Self::TimeParts { digits, has_zone } => times::time_parts(text, *digits, *has_zone),
            Self::IntervalParts(digits) => return times::interval_parts(text, *digits),
            Self::HstoreJson => lists::hstore_json(text),
            Self::HstoreMap => lists::hstore_map(text),
            Self::Shape(shape) => shape.cell(text),
            Self::Vector => {
                numbers(text).map(|all| packed([list(all.len())].into_iter().chain(all.into_iter().map(Item::Float64))))
            }
            Self::HalfVector => numbers(text).map(Cell::Floats),
            Self::SparseVector => return sparse_vector(text),
            Self::Array(item) => return lists::array(item, text),
        }
        .ok_or(MALFORMED)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_text_makes_a_codec_panic(text in r#"[-+0-9:. ,{}()\[\]"\\=>/PTYMDHSBCxé]{0,30}|[0-9]{4,9}-[0-9]{2}-[0-9]{2} [0-9:.+é]{0,18}"#) {
            use Codec::*;
            let shapes = [super::Shape::Point, super::Shape::Box, super::Shape::Path, super::Shape::Polygon, super::Shape::Circle, super::Shape::Spatial];
            let others = [Money(2), Bytes, Bits, DateTime, Time, ZonedTime, OffsetTime, Interval, IntervalText, HstoreJson, SparseVector, Array(DateTime.into())];
            for codec in others.into_iter().chain(shapes.map(Shape)) {
                prop_assert!(codec.cell(&text) != Ok(Cell::Null));
            }
        }

        #[test]
        fn an_arrays_items_come_back_whatever_they_hold(items in prop::collection::vec(prop::option::of(r#"[a "\\,{}=]{0,5}|NULL"#), 0..5)) {
            let quote = |item: &Option<String>| item.as_ref().map_or("NULL".into(), |text| json!(text).to_string());
            let text = format!("{{{}}}", Vec::from_iter(items.iter().map(quote)).join(","));
            let cells = items.iter().map(|item| item.as_ref().map_or(Cell::Null, |text| Cell::Text(text.into())));
            prop_assert_eq!(Codec::Array(Codec::Text.into()).cell(&text), Ok(Cell::Array(cells.collect())));
        }
    }

    #[test]
    fn money_is_read_in_any_locale() {
        let read = [("-$1,234.56", 2), ("1.234,56 €", 2), ("($0.05)", 2), ("￥1,234", 0)]
            .map(|(text, scale)| money(text, scale));
        assert_eq!(read, ["-1234.56", "1234.56", "-0.05", "1234"]);
    }
}
