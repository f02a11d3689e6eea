//! What a manifest says about a file besides its place and size, such as the bounds that readers prune by.

use ferrule_lib_common::values::{Members, children, item};
use ferrule_sdk::model::DataError;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::partitions::first_characters;
use crate::avro_file::{put_bytes, put_long, take_long};
use crate::parquet_file::{Bound, ParquetFile};
use crate::rows::columns::ColumnType;
use crate::rows::with_unscaled_bytes;

/// The name and the id of each map from field ids, with the ids of its keys and values.
const COUNTS: [(&str, [i32; 3]); 4] = [
    ("column_sizes", [108, 117, 118]),
    ("value_counts", [109, 119, 120]),
    ("null_value_counts", [110, 121, 122]),
    ("nan_value_counts", [137, 138, 139]),
];
const BOUNDS: [(&str, [i32; 3]); 2] = [("lower_bounds", [125, 126, 127]), ("upper_bounds", [128, 129, 130])];

/// How much is kept of a column, as in `write.metadata.metrics.default`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MetricsMode {
    None,
    Counts,
    Truncate(usize),
}

impl MetricsMode {
    pub const FULL: Self = Self::Truncate(usize::MAX);

    pub fn named(name: Option<&str>) -> Self {
        let name = name.unwrap_or_default().to_ascii_lowercase();
        match &*name {
            "none" => Self::None,
            "counts" => Self::Counts,
            "full" => Self::FULL,
            _ => Self::Truncate(name.trim_start_matches("truncate(").trim_end_matches(')').parse().unwrap_or(16)),
        }
    }
}

#[derive(Default)]
pub struct Statistics {
    counts: [Vec<(i64, i64)>; 4],
    bounds: [Vec<(i64, Vec<u8>)>; 2],
    key_metadata: Option<Vec<u8>>,
    split_offsets: Vec<i64>,
    equality_ids: Vec<i64>,
    sort_order_id: Option<i64>,
    pub referenced_data_file: Option<String>,
}

/// Gives Iceberg's binary form of a single value. `is_upper` tells the two zeros of a float apart.
pub fn bound_bytes(bound: &Bound, ty: &ColumnType, is_upper: bool) -> Vec<u8> {
    match (bound, ty) {
        (Bound::Integer(flag), ColumnType::Boolean) => vec![*flag as u8],
        (Bound::Integer(number), ColumnType::Int | ColumnType::Date) => (*number as i32).to_le_bytes().into(),
        (Bound::Integer(number), ColumnType::Decimal { .. }) => with_unscaled_bytes(*number, <[u8]>::to_vec),
        (Bound::Integer(number), _) => (*number as i64).to_le_bytes().into(),
        (Bound::Float(number), _) => {
            let number = if *number != 0.0 {
                *number
            } else if is_upper {
                0.0
            } else {
                -0.0
            };
            if *ty == ColumnType::Float { (number as f32).to_le_bytes().into() } else { number.to_le_bytes().into() }
        }
        (Bound::Bytes(bytes), _) => bytes.clone(),
    }
}

/// Shortens a bound. An upper one must then be raised, which is not always possible.
fn truncated(bytes: Vec<u8>, ty: &ColumnType, len: usize, is_upper: bool) -> Option<Vec<u8>> {
    let start = match ty {
        ColumnType::String => first_characters(&bytes, len),
        ColumnType::Binary => &bytes[..bytes.len().min(len)],
        _ => &bytes,
    };
    if !is_upper || start.len() == bytes.len() {
        return Some(start.into());
    }
    if *ty == ColumnType::Binary {
        let last = start.iter().rposition(|byte| *byte < u8::MAX)?;
        return Some([&start[..last], &[start[last] + 1]].concat());
    }
    let text = str::from_utf8(start).ok()?;
    let raise = |(at, last): (usize, char)| Some(format!("{}{}", &text[..at], (last..=char::MAX).nth(1)?));
    text.char_indices().rev().find_map(raise).map(Into::into)
}

pub fn optional_field(name: &str, id: i32, ty: Json) -> Json {
    json!({ "name": name, "type": ["null", ty], "default": null, "field-id": id })
}

pub fn put_optional<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    put_long(out, value.is_some().into());
    value.into_iter().zip([put]).for_each(|(value, put)| put(out, value));
}

/// Writes an optional array, which is null if it is empty.
pub fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    put_optional(out, Some(items).filter(|items| !items.is_empty()), |out, items| {
        put_long(out, items.len() as i64);
        items.iter().for_each(|item| put(out, item));
        put_long(out, 0);
    });
}

pub fn bytes_of(datum: Datum<'_>) -> Option<Vec<u8>> {
    if let Ok(Item::Bytes(bytes)) = item(datum) { Some(bytes.into()) } else { None }
}

fn read_map<T>(map: Datum<'_>, value: impl Fn(Datum<'_>) -> Option<T>) -> Result<Vec<(i64, T)>, DataError> {
    let entries = children(map)?.into_iter().map(Members::of).collect::<Result<Vec<_>, _>>()?;
    Ok(entries.iter().filter_map(|entry| entry.integer("key").zip(value(entry.get("value")))).collect())
}

impl Statistics {
    pub fn of(file: &ParquetFile, mode_of: impl Fn(i32) -> MetricsMode) -> Self {
        let mut statistics = Self { split_offsets: file.split_offsets.clone(), ..Self::default() };
        let [sizes, values, nulls, nans] = &mut statistics.counts;
        for column in &file.metrics {
            let id = column.id.into();
            let mode = mode_of(column.id);
            // The size reveals no value, and tells compaction that the file has the column.
            sizes.push((id, column.stored_bytes));
            if column.is_repeated || mode == MetricsMode::None {
                continue;
            }
            values.push((id, column.values));
            nulls.push((id, column.nulls));
            nans.extend(matches!(column.ty, ColumnType::Float | ColumnType::Double).then_some((id, column.nans)));
            let (MetricsMode::Truncate(len), Some((lower, upper))) = (mode, &column.bounds) else { continue };
            for ((bounds, bound), is_upper) in statistics.bounds.iter_mut().zip([lower, upper]).zip([false, true]) {
                let bytes = truncated(bound_bytes(bound, &column.ty, is_upper), &column.ty, len, is_upper);
                bounds.extend(bytes.map(|bytes| (id, bytes)));
            }
        }
        statistics
    }

    pub fn read(file: &Members<'_>) -> Result<Self, DataError> {
        let integer = |datum: Datum<'_>| item(datum).ok()?.integer();
        let integers = |name| Ok::<_, DataError>(children(file.get(name))?.into_iter().filter_map(integer).collect());
        let mut statistics = Self {
            key_metadata: bytes_of(file.get("key_metadata")),
            split_offsets: integers("split_offsets")?,
            equality_ids: integers("equality_ids")?,
            sort_order_id: file.integer("sort_order_id"),
            referenced_data_file: file.text("referenced_data_file").map(Into::into),
            ..Self::default()
        };
        for (counts, (name, _)) in statistics.counts.iter_mut().zip(COUNTS) {
            *counts = read_map(file.get(name), integer)?;
        }
        for (bounds, (name, _)) in statistics.bounds.iter_mut().zip(BOUNDS) {
            *bounds = read_map(file.get(name), bytes_of)?;
        }
        Ok(statistics)
    }

    /// Gives the Avro fields that [`Statistics::encode`] writes.
    pub fn avro_fields() -> Vec<Json> {
        let map = |(name, [id, key, value]): (&str, [i32; 3]), ty: &str| {
            let fields = json!([{ "name": "key", "type": "int", "field-id": key }, { "name": "value", "type": ty, "field-id": value }]);
            let entry = json!({ "type": "record", "name": format!("k{key}_v{value}"), "fields": fields });
            optional_field(name, id, json!({ "type": "array", "items": entry, "logicalType": "map" }))
        };
        let rest = [
            optional_field("key_metadata", 131, "bytes".into()),
            optional_field("split_offsets", 132, json!({ "type": "array", "items": "long", "element-id": 133 })),
            optional_field("equality_ids", 135, json!({ "type": "array", "items": "int", "element-id": 136 })),
            optional_field("sort_order_id", 140, "int".into()),
            optional_field("referenced_data_file", 143, "string".into()),
        ];
        [&COUNTS.map(|counts| map(counts, "long"))[..], &BOUNDS.map(|bounds| map(bounds, "bytes")), &rest].concat()
    }

    /// Whether statistics that [`Statistics::encode`] has written have the size of this column.
    pub fn has_column(mut encoded: &[u8], id: i32) -> bool {
        let mut numbers = std::iter::from_fn(|| take_long(&mut encoded));
        if numbers.next() != Some(1) {
            return false;
        }
        let count = numbers.next().unwrap_or_default() as usize;
        numbers.step_by(2).take(count).any(|own| own == i64::from(id))
    }

    pub fn encode(&self) -> Box<[u8]> {
        let mut out = Vec::new();
        for counts in &self.counts {
            put_list(&mut out, counts, |out, (id, count)| {
                [id, count].into_iter().for_each(|number| put_long(out, *number))
            });
        }
        for bounds in &self.bounds {
            put_list(&mut out, bounds, |out, (id, bound)| {
                put_long(out, *id);
                put_bytes(out, bound);
            });
        }
        put_optional(&mut out, self.key_metadata.as_deref(), put_bytes);
        put_list(&mut out, &self.split_offsets, |out, offset| put_long(out, *offset));
        put_list(&mut out, &self.equality_ids, |out, id| put_long(out, *id));
        put_optional(&mut out, self.sort_order_id, put_long);
        put_optional(&mut out, self.referenced_data_file.as_deref().map(str::as_bytes), put_bytes);
        out.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_upper_bound_is_still_above_its_value() {
        let upper = |value: &[u8], ty| truncated(value.into(), &ty, 2, true);
        assert_eq!(upper(b"ab", ColumnType::String).unwrap(), b"ab");
        assert_eq!(upper(b"abc", ColumnType::String).unwrap(), b"ac");
        assert_eq!(upper("a\u{d7ff}c".as_bytes(), ColumnType::String).unwrap(), "a\u{e000}".as_bytes());
        assert_eq!(upper("a\u{10ffff}c".as_bytes(), ColumnType::String).unwrap(), b"b");
        assert_eq!(upper(&[1, 255, 0], ColumnType::Binary).unwrap(), [2]);
        assert_eq!(upper(&[255, 255, 0], ColumnType::Binary), None);
    }
}
