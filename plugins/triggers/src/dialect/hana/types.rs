//! HANA's types: what each is sent as, how an image stores it, and how it is read.

use ferrule_lib_capture_odbc::{self as odbc, ColumnDefinition, TypeOptions};
use ferrule_lib_capture_relational::temporal::Temporal;
use ferrule_lib_capture_relational::{Cell, CellError, Kind};
use ferrule_lib_events::logical;
use ferrule_sdk::odbc::{Datum as Sql, Form};
use ferrule_sdk::prelude::*;

const SHORT_TEXTS: [&str; 5] = ["NVARCHAR", "VARCHAR", "NCHAR", "CHAR", "SHORTTEXT"];
const LONG_TEXTS: [&str; 4] = ["NCLOB", "CLOB", "TEXT", "BINTEXT"];
const MALFORMED: CellError = "its bytes are not as its type has them";

/// The type of an array's items, or `None` if this is not an array.
fn item_type(type_name: &str) -> Option<&str> {
    Some(type_name.strip_suffix("ARRAY")?.trim_end_matches([' ', '_']))
}

pub fn kind(column: &ColumnDefinition, options: TypeOptions) -> Option<Kind> {
    Some(match column.type_name.as_str() {
        "BOOLEAN" => Kind::Boolean,
        "TINYINT" | "SMALLINT" => Kind::Int16,
        "INTEGER" => Kind::Int32,
        "BIGINT" => Kind::Int64,
        "REAL" => Kind::Float32,
        "DOUBLE" => Kind::Float64,
        "DECIMAL" if let Some(scale) = column.scale => Kind::Decimal { precision: column.length, scale },
        "DECIMAL" | "SMALLDECIMAL" => Kind::VariableDecimal,
        name if name == "ALPHANUM" || SHORT_TEXTS.contains(&name) || LONG_TEXTS.contains(&name) => Kind::Text,
        "BINARY" | "VARBINARY" | "BLOB" => Kind::Bytes,
        "DATE" => Kind::Temporal(Temporal::Date),
        "TIME" => Kind::Temporal(Temporal::Time(0)),
        "SECONDDATE" => Kind::Temporal(Temporal::Local(0)),
        // No count in 64 bits holds seven digits and the years 1 to 9999, so this is text unless the mode fixes a unit.
        "TIMESTAMP" if options.adapts_times => {
            Kind::Fixed(logical("time.IsoTimestamp", Schema::new(Type::String)).into())
        }
        "TIMESTAMP" => Kind::Temporal(Temporal::Local(7)),
        "ST_POINT" | "ST_GEOMETRY" => Kind::Geometry,
        "REAL_VECTOR" => Kind::FloatVector,
        name => {
            let item = item_type(name).filter(|item| {
                SHORT_TEXTS.contains(item) || ["SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE"].contains(item)
            })?;
            Kind::Array {
                item: kind(&ColumnDefinition { type_name: item.into(), ..column.clone() }, options)?.into(),
                has_nulls: true,
            }
        }
    })
}

fn is_spatial(column: &ColumnDefinition) -> bool {
    matches!(column.type_name.as_str(), "ST_POINT" | "ST_GEOMETRY")
}

/// The expression that turns the column's `value` into what an image holds.
pub fn image_value(column: &ColumnDefinition, value: &str) -> String {
    if is_spatial(column) { format!("{value}.ST_AsEWKB()") } else { value.into() }
}

/// The column's type in an image. It is as wide as can be, so that widening the column does not make a trigger fail.
pub fn image_type(column: &ColumnDefinition) -> String {
    match (column.type_name.as_str(), column.scale) {
        _ if is_spatial(column) => "BLOB".into(),
        (name, _) if SHORT_TEXTS.contains(&name) => "NVARCHAR(5000)".into(),
        (name, _) if LONG_TEXTS.contains(&name) => "NCLOB".into(),
        (name, _) if let Some(item) = item_type(name) => {
            format!("{} ARRAY", if SHORT_TEXTS.contains(&item) { "NVARCHAR(5000)" } else { item })
        }
        ("ALPHANUM", _) => format!("ALPHANUM({})", column.length.unwrap_or(127)),
        ("BINARY" | "VARBINARY", _) => "VARBINARY(5000)".into(),
        ("TINYINT" | "SMALLINT" | "INTEGER", _) => "BIGINT".into(),
        ("DECIMAL", Some(scale)) => format!("DECIMAL(38, {scale})"),
        (name, _) => name.into(),
    }
}

/// The server writes times as text in a fixed format, so that no session variable or driver changes them.
pub fn select(column: &ColumnDefinition, stored: &str, kind: &Kind) -> (String, Form) {
    let format = match column.type_name.as_str() {
        "DATE" => "YYYY-MM-DD",
        "TIME" => "HH24:MI:SS",
        "SECONDDATE" => "YYYY-MM-DD HH24:MI:SS",
        "TIMESTAMP" => "YYYY-MM-DD HH24:MI:SS.FF7",
        _ => return (stored.into(), odbc::form(kind)),
    };
    (format!("TO_NVARCHAR({stored}, '{format}')"), Form::Text)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// The bytes are sent whole, with their SRID, as Debezium does for PostGIS.
fn geometry(ewkb: &[u8]) -> Option<Cell<'_>> {
    const HAS_SRID: u32 = 0x2000_0000;
    let rest = &mut &*ewkb;
    let number = if take(rest)? == [1] { u32::from_le_bytes } else { u32::from_be_bytes };
    let srid = if number(take(rest)?) & HAS_SRID == 0 { 0 } else { number(take(rest)?) };
    Some(Cell::Geometry { srid: srid as i32, wkb: ewkb.into() })
}

/// The bytes hold the number of dimensions, and then each of them.
fn vector(mut bytes: &[u8]) -> Option<Cell<'static>> {
    let count = u32::from_le_bytes(take(&mut bytes)?) as usize;
    let (numbers, rest) = bytes.as_chunks();
    (numbers.len() == count && rest.is_empty())
        .then(|| Cell::Floats(numbers.iter().map(|number| f32::from_le_bytes(*number)).collect()))
}

/// HANA sends text in CESU-8, where a character outside the basic plane is two surrogates of three bytes each.
fn cesu8(mut bytes: &[u8]) -> Option<String> {
    let mut units = Vec::new();
    while let Some([first]) = take(&mut bytes) {
        let (more, bits) = match first {
            ..0x80 => (0, first),
            0xc2..0xe0 => (1, first & 0x1f),
            0xe0..0xf0 => (2, first & 0x0f),
            _ => return None,
        };
        let add = |unit: u16, byte: &u8| (byte & 0xc0 == 0x80).then_some(unit << 6 | u16::from(byte & 0x3f));
        units.push(bytes.split_off(..more)?.iter().try_fold(bits.into(), add)?);
    }
    String::from_utf16(&units).ok()
}

/// The bytes hold the number of items, and then each as HANA's wire protocol has that type.
fn array(item: &Kind, mut bytes: &[u8]) -> Option<Cell<'static>> {
    let count = u32::from_le_bytes(take(&mut bytes)?);
    let items = (0..count).map(|_| array_item(item, &mut bytes)).collect::<Option<_>>()?;
    bytes.is_empty().then_some(Cell::Array(items))
}

fn array_item(kind: &Kind, rest: &mut &[u8]) -> Option<Cell<'static>> {
    // An integer follows a byte that is 0 for null.
    if matches!(kind, Kind::Int16 | Kind::Int32 | Kind::Int64) && take(rest)? == [0] {
        return Some(Cell::Null);
    }
    Some(match kind {
        Kind::Int16 => Cell::Int(i16::from_le_bytes(take(rest)?).into()),
        Kind::Int32 => Cell::Int(i32::from_le_bytes(take(rest)?).into()),
        Kind::Int64 => Cell::Int(i64::from_le_bytes(take(rest)?)),
        Kind::Float32 => match u32::from_le_bytes(take(rest)?) {
            u32::MAX => Cell::Null,
            bits => Cell::Float(f32::from_bits(bits).into()),
        },
        Kind::Float64 => match u64::from_le_bytes(take(rest)?) {
            u64::MAX => Cell::Null,
            bits => Cell::Float(f64::from_bits(bits)),
        },
        _ => {
            let len = match take(rest)? {
                [255] => return Some(Cell::Null),
                [246] => u16::from_le_bytes(take(rest)?).into(),
                [247] => u32::from_le_bytes(take(rest)?) as usize,
                [len] => len.into(),
            };
            Cell::Text(cesu8(rest.split_off(..len)?)?.into())
        }
    })
}

pub fn cell<'a>(kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, CellError> {
    match (kind, value) {
        (Kind::Geometry, Sql::Bytes(bytes)) => geometry(bytes).ok_or(MALFORMED),
        (Kind::FloatVector, Sql::Bytes(bytes)) => vector(bytes).ok_or(MALFORMED),
        (Kind::Array { item, .. }, Sql::Bytes(bytes)) => array(item, bytes).ok_or(MALFORMED),
        (Kind::Fixed(_), Sql::Text(text)) => Ok(Cell::Text(format!("{}Z", text.replace(' ', "T")).into())),
        _ => odbc::cell(kind, value),
    }
}
