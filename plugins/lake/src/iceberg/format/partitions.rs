//! Partition specs, and their transforms. A partition is a packed row with a value for each field.

use ferrule_sdk::model::DataError;
use ferrule_sdk::model::calendar::Calendar;
use ferrule_sdk::model::msgpack::Item;
use serde::{Deserialize, Serialize};

use crate::rows::columns::{Column, ColumnType, find_by_id, find_by_name};
use crate::rows::times::DAY_MICROS;
use crate::rows::{cell_at, item, put, put_array, put_decimal, unscaled};

const FIRST_FIELD_ID: i32 = 1000;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct FieldJson {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: String,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SpecJson {
    pub spec_id: i32,
    pub fields: Vec<FieldJson>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
}

impl Transform {
    fn parse(text: &str) -> Option<Self> {
        let argument = |name: &str| {
            text.strip_prefix(name)?
                .strip_suffix(']')?
                .parse()
                .ok()
                .filter(|number| (1..=i32::MAX as u32).contains(number))
        };
        Some(match text {
            "identity" => Self::Identity,
            "year" => Self::Year,
            "month" => Self::Month,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "void" => Self::Void,
            _ => argument("bucket[").map(Self::Bucket).or_else(|| argument("truncate[").map(Self::Truncate))?,
        })
    }

    /// Returns `None` if it does not apply to the type.
    fn result_type(self, source: &ColumnType) -> Option<ColumnType> {
        use ColumnType::*;
        match (self, source) {
            (_, Struct(_) | List(_) | Map(_)) | (Self::Bucket(_), Boolean | Float | Double) => None,
            (Self::Identity | Self::Void, _) | (Self::Truncate(_), Int | Long | Decimal { .. } | String | Binary) => {
                Some(source.clone())
            }
            (Self::Bucket(_), _)
            | (Self::Year | Self::Month, Date | Timestamp { .. })
            | (Self::Hour, Timestamp { .. }) => Some(Int),
            (Self::Day, Date | Timestamp { .. }) => Some(Date),
            _ => None,
        }
    }

    fn apply(self, source: &ColumnType, value: Item<'_>, out: &mut Vec<u8>) {
        let bucket = |count: u32, mut bytes: &[u8]| {
            let hash = murmur3::murmur3_32(&mut bytes, 0).expect("a slice can be read");
            Item::Int64(((hash & i32::MAX as u32) % count).into())
        };
        let days = |number: i64| if *source == ColumnType::Date { number } else { number.div_euclid(DAY_MICROS) };
        let result = match (self, value) {
            (Self::Identity, _) => value,
            (Self::Bucket(count), Item::Int64(number)) => bucket(count, &number.to_le_bytes()),
            (Self::Bucket(count), Item::Bytes(bytes)) => bucket(count, bytes),
            // Java's arithmetic wraps at the lowest numbers, and readers expect the same partition.
            (Self::Truncate(width), Item::Int64(number)) => {
                let truncated = number.wrapping_sub(number.rem_euclid(width.into()));
                if *source == ColumnType::Int { Item::Int32(truncated as i32) } else { Item::Int64(truncated) }
            }
            (Self::Truncate(width), Item::Bytes(bytes)) => match source {
                ColumnType::Decimal { .. } => {
                    return put_decimal(out, unscaled(bytes) - unscaled(bytes).rem_euclid(width.into()));
                }
                ColumnType::String => Item::Bytes(first_characters(bytes, width as usize)),
                _ => Item::Bytes(&bytes[..bytes.len().min(width as usize)]),
            },
            (Self::Year, Item::Int64(number)) => Item::Int64(Calendar::ISO.date(days(number)).0 - 1970),
            (Self::Month, Item::Int64(number)) => {
                let (year, month, _) = Calendar::ISO.date(days(number));
                Item::Int32(((year - 1970) * 12 + month - 1) as i32)
            }
            (Self::Day, Item::Int64(number)) => Item::Int64(days(number)),
            (Self::Hour, Item::Int64(micros)) => Item::Int32(micros.div_euclid(DAY_MICROS / 24) as i32),
            _ => Item::Null,
        };
        put(out, result);
    }
}

pub fn first_characters(utf8: &[u8], count: usize) -> &[u8] {
    let mut starts = (0..utf8.len()).filter(|at| utf8[*at] & 0xc0 != 0x80);
    &utf8[..starts.nth(count).unwrap_or(utf8.len())]
}

struct Source {
    path: Vec<usize>,
    ty: ColumnType,
    transform: Transform,
}

pub struct Spec {
    pub json: SpecJson,
    /// The partition's own columns.
    pub columns: Vec<Column>,
    sources: Vec<Source>,
}

impl Spec {
    /// The first schema is the one whose rows are partitioned. The others may have columns that it has dropped.
    pub fn new(json: &SpecJson, schemas: &[&[Column]]) -> Result<Self, String> {
        let mut spec = Self { json: json.clone(), columns: Vec::new(), sources: Vec::new() };
        for field in &json.fields {
            let unusable = || {
                format!("its partition field {} with the transform {} is not supported", field.name, field.transform)
            };
            let transform = Transform::parse(&field.transform).ok_or_else(unusable)?;
            let (path, source) =
                schemas.iter().find_map(|columns| find_by_id(columns, field.source_id)).ok_or_else(unusable)?;
            let result = transform.result_type(&source.ty).ok_or_else(unusable)?;
            spec.columns.push(Column::new(&field.name, false, result).with_id(field.field_id));
            spec.sources.push(Source { path, ty: source.ty.clone(), transform });
        }
        Ok(spec)
    }

    pub fn partition_of(&self, row: &[u8], out: &mut Vec<u8>) -> Result<(), DataError> {
        out.clear();
        put_array(out, self.sources.len());
        for Source { path, ty, transform } in &self.sources {
            transform.apply(ty, item(cell_at(row, path)?)?, out);
        }
        Ok(())
    }
}

/// Splits an item of `partition-by`, such as `bucket(id, 16)`, into its column, its transform and its name's suffix.
pub fn parse_term(term: &str) -> Result<(&str, String, String), String> {
    let Some((function, arguments)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) else {
        return Ok((term, "identity".into(), String::new()));
    };
    let function = function.trim().to_ascii_lowercase();
    let (column, transform, suffix) = match (function.trim_end_matches('s'), arguments.split_once(',')) {
        (unit @ ("year" | "month" | "day" | "hour"), None) => (arguments, unit.into(), format!("_{unit}")),
        ("bucket", Some((column, count))) => (column, format!("bucket[{}]", count.trim()), "_bucket".into()),
        ("truncate", Some((column, width))) => (column, format!("truncate[{}]", width.trim()), "_trunc".into()),
        _ => Default::default(),
    };
    let usage = || format!("'{term}' is none of year(c), month(c), day(c), hour(c), bucket(c, N) and truncate(c, N)");
    Transform::parse(&transform).map(|_| (column.trim(), transform, suffix)).ok_or_else(usage)
}

pub fn new_spec(terms: &[String], columns: &[Column]) -> Result<SpecJson, String> {
    let field = |(field_id, term): (i32, &String)| {
        let (name, transform, suffix) = parse_term(term)?;
        let source =
            find_by_name(columns, name).ok_or_else(|| format!("it has no column {name} to be partitioned by"))?;
        Ok(FieldJson { source_id: source.id, field_id, name: format!("{name}{suffix}"), transform })
    };
    let json =
        SpecJson { spec_id: 0, fields: (FIRST_FIELD_ID..).zip(terms).map(field).collect::<Result<_, String>>()? };
    Spec::new(&json, &[columns]).map(|spec| spec.json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(transform: &str, ty: ColumnType, value: Item<'_>) -> String {
        let mut out = Vec::new();
        Transform::parse(transform).unwrap().apply(&ty, value, &mut out);
        format!("{:?}", item(&out).unwrap())
    }

    /// The hashes are those in the appendix of Iceberg's specification.
    #[test]
    fn the_transforms_give_the_values_of_the_specification() {
        let hash = |ty, value| apply("bucket[2147483647]", ty, value);
        let decimal = ColumnType::Decimal { precision: 9, scale: 2 };
        assert_eq!(hash(ColumnType::Int, Item::Int64(34)), "Int64(2017239379)");
        assert_eq!(hash(ColumnType::String, Item::Bytes(b"iceberg")), "Int64(1210000089)");
        assert_eq!(
            hash(decimal.clone(), Item::Bytes(&1420_i16.to_be_bytes())),
            format!("Int64({})", -500754589 & i32::MAX)
        );
        assert_eq!(apply("truncate[10]", ColumnType::Long, Item::Int64(-1)), "Int64(-10)");
        assert_eq!(apply("truncate[50]", decimal, Item::Bytes(&1065_i16.to_be_bytes())), "Bytes([4, 26])");
        assert_eq!(apply("truncate[1]", ColumnType::String, Item::Bytes("\u{e9}a".as_bytes())), "Bytes([195, 169])");
        for unit in ["year", "month", "day", "hour"] {
            assert_eq!(apply(unit, ColumnType::Timestamp { has_zone: true }, Item::Int64(-1)), "Int64(-1)");
        }
        assert_eq!(apply("month", ColumnType::Date, Item::Int64(17486)), "Int64(574)");
    }
}
