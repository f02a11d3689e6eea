//! HANA's types: what each is sent as, how an image stores it, and how it is read.

use ferrule_plugin_lib::capture::polled::{self, Declared};
use ferrule_plugin_lib::capture::temporal::Temporal;
use ferrule_plugin_lib::capture::{Cell, Kind, Unfit, logical};
use ferrule_sdk::odbc::{Datum as Sql, Form};
use ferrule_sdk::prelude::*;

const SHORT_TEXTS: [&str; 5] = ["NVARCHAR", "VARCHAR", "NCHAR", "CHAR", "SHORTTEXT"];
const LONG_TEXTS: [&str; 4] = ["NCLOB", "CLOB", "TEXT", "BINTEXT"];
const MALFORMED: Unfit = "its bytes are not as its type has them";

fn item_type(type_name: &str) -> Option<&str> {
    Some(type_name.strip_suffix("ARRAY")?.trim_end_matches([' ', '_']))
}

/// Seven digits and the years 1 to 9999 fit no count in 64 bits, so a timestamp is text unless the mode fixes a unit.
pub fn kind(column: &Declared, adapts_times: bool) -> Option<Kind> {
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
        "TIMESTAMP" if adapts_times => Kind::Fixed(logical("time.IsoTimestamp", Schema::new(Type::String)).into()),
        "TIMESTAMP" => Kind::Temporal(Temporal::Local(7)),
        "ST_POINT" | "ST_GEOMETRY" => Kind::Geometry,
        "REAL_VECTOR" => Kind::FloatVector,
        name => {
            let item = item_type(name).filter(|item| {
                SHORT_TEXTS.contains(item) || ["SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE"].contains(item)
            })?;
            Kind::Array {
                item: kind(&Declared { type_name: item.into(), ..column.clone() }, adapts_times)?.into(),
                has_nulls: true,
            }
        }
    })
}

/// An image's type for the column, and its value there. It is as wide as can be, so that a column can grow without failing a write.
pub fn stored(column: &Declared, value: &str) -> (String, String) {
    let ty = match (column.type_name.as_str(), column.scale) {
        ("ST_POINT" | "ST_GEOMETRY", _) => return ("BLOB".into(), format!("{value}.ST_AsEWKB()")),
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
    };
    (ty, value.into())
}

/// Times are spelled by the server, so that no session variable or driver changes them.
pub fn select(column: &Declared, stored: &str, kind: &Kind) -> (String, Form) {
    let format = match column.type_name.as_str() {
        "DATE" => "YYYY-MM-DD",
        "TIME" => "HH24:MI:SS",
        "SECONDDATE" => "YYYY-MM-DD HH24:MI:SS",
        "TIMESTAMP" => "YYYY-MM-DD HH24:MI:SS.FF7",
        _ => return (stored.into(), polled::form(kind)),
    };
    (format!("TO_NVARCHAR({stored}, '{format}')"), Form::Text)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// It stays whole, as Debezium sends PostGIS's.
fn geometry(ewkb: &[u8]) -> Option<Cell<'_>> {
    const HAS_SRID: u32 = 0x2000_0000;
    let rest = &mut &*ewkb;
    let number = if take(rest)? == [1] { u32::from_le_bytes } else { u32::from_be_bytes };
    let srid = if number(take(rest)?) & HAS_SRID == 0 { 0 } else { number(take(rest)?) };
    Some(Cell::Geometry { srid: srid as i32, wkb: ewkb.into() })
}

/// The number of dimensions, and then each of them.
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

/// The number of items, and then each as HANA's wire protocol has that type.
fn array(item: &Kind, mut bytes: &[u8]) -> Option<Cell<'static>> {
    let rest = &mut bytes;
    let count = u32::from_le_bytes(take(rest)?);
    let mut next = |_| {
        Some(match item {
            Kind::Int16 | Kind::Int32 | Kind::Int64 if take(rest)? == [0] => Cell::Null,
            Kind::Int16 => Cell::Int(i16::from_le_bytes(take(rest)?).into()),
            Kind::Int32 => Cell::Int(i32::from_le_bytes(take(rest)?).into()),
            Kind::Int64 => Cell::Int(i64::from_le_bytes(take(rest)?)),
            Kind::Float32 => Some(take(rest)?)
                .filter(|bits| *bits != [0xff; 4])
                .map_or(Cell::Null, |bits| Cell::Float(f32::from_le_bytes(bits).into())),
            Kind::Float64 => Some(take(rest)?)
                .filter(|bits| *bits != [0xff; 8])
                .map_or(Cell::Null, |bits| Cell::Float(f64::from_le_bytes(bits))),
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
    };
    let items = (0..count).map(&mut next).collect::<Option<_>>()?;
    bytes.is_empty().then_some(Cell::Array(items))
}

pub fn cell<'a>(kind: &Kind, value: &'a Sql) -> Result<Cell<'a>, Unfit> {
    match (kind, value) {
        (Kind::Geometry, Sql::Bytes(bytes)) => geometry(bytes).ok_or(MALFORMED),
        (Kind::FloatVector, Sql::Bytes(bytes)) => vector(bytes).ok_or(MALFORMED),
        (Kind::Array { item, .. }, Sql::Bytes(bytes)) => array(item, bytes).ok_or(MALFORMED),
        (Kind::Fixed(_), Sql::Text(text)) => Ok(Cell::Text(format!("{}Z", text.replace(' ', "T")).into())),
        _ => polled::cell(kind, value),
    }
}
