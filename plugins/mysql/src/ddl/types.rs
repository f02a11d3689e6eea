//! Parses column types in all their spellings, and gives each the number of `java.sql.Types` that Debezium does.

use super::tokens::Cursor;
use super::{DdlResult, Session};
use crate::columns::definition::{Column, Family};

const REAL_AS_FLOAT: u64 = 1;
const NCHAR: i32 = -15;
const NVARCHAR: i32 = -9;
const BINARY: i32 = -2;
const VARBINARY: i32 = -3;
const BLOB: i32 = 2004;
const OTHER: i32 = 1111;

/// A longer spelling stands before one that it starts with.
const TYPES: [(&str, Family, i32); 33] = [
    ("TINYINT,INT1", Family::Integer(1), -6),
    ("SMALLINT,INT2", Family::Integer(2), 5),
    ("MEDIUMINT,MIDDLEINT,INT3", Family::Integer(3), 4),
    ("INT,INTEGER,INT4", Family::Integer(4), 4),
    ("BIGINT,INT8,SERIAL", Family::Integer(8), -5),
    ("BOOL,BOOLEAN", Family::Boolean, 16),
    ("YEAR", Family::Year, 4),
    ("FLOAT,FLOAT4", Family::Float, 6),
    ("DOUBLE PRECISION,DOUBLE,FLOAT8", Family::Double, 8),
    ("REAL", Family::Double, 7),
    ("DECIMAL,DEC,FIXED", Family::Decimal, 3),
    ("NUMERIC", Family::Decimal, 2),
    ("DATE", Family::Date, 91),
    ("TIME", Family::Time, 92),
    ("DATETIME", Family::DateTime, 93),
    ("TIMESTAMP", Family::Timestamp, 2014),
    ("BIT", Family::Bit, -7),
    ("BINARY", Family::Char, BINARY),
    ("VARBINARY", Family::Text, VARBINARY),
    ("TINYBLOB,BLOB,MEDIUMBLOB,LONGBLOB,LONG VARBINARY", Family::Text, BLOB),
    (
        "NVARCHAR,NCHAR VARCHAR,NCHAR VARYING,NATIONAL VARCHAR,NATIONAL CHAR VARYING,NATIONAL CHARACTER VARYING",
        Family::Text,
        NVARCHAR,
    ),
    ("NCHAR,NATIONAL CHAR,NATIONAL CHARACTER", Family::Char, NCHAR),
    (
        "VARCHAR,VARCHARACTER,CHAR VARYING,CHARACTER VARYING,TINYTEXT,TEXT,MEDIUMTEXT,LONGTEXT,LONG VARCHAR,LONG CHAR VARYING,LONG",
        Family::Text,
        12,
    ),
    ("CHAR,CHARACTER", Family::Char, 1),
    ("ENUM", Family::Enum, 1),
    ("SET", Family::Set, 1),
    ("JSON", Family::Json, OTHER),
    ("POINT", Family::Point, OTHER),
    (
        "GEOMETRY,LINESTRING,POLYGON,MULTIPOINT,MULTILINESTRING,MULTIPOLYGON,GEOMETRYCOLLECTION,GEOMCOLLECTION",
        Family::Geometry,
        OTHER,
    ),
    ("VECTOR", Family::Vector, OTHER),
    ("UUID", Family::Uuid, OTHER),
    ("INET4", Family::Address(4), OTHER),
    ("INET6", Family::Address(16), OTHER),
];

fn label(mut at: Cursor<'_>) -> DdlResult<String> {
    let word = at.peek().map(|token| token.text.to_ascii_lowercase()).unwrap_or_default();
    // The server spells a label in hex if its own character set cannot hold it.
    let label = at.text().or_else(|| {
        let digits = if at.eat("x") { at.text()? } else { word.strip_prefix("0x")?.into() };
        String::from_utf8(hex::decode(digits).ok()?).ok()
    });
    Ok(label.ok_or("a label is not text")?.trim_end_matches(' ').into())
}

/// The column gets a character set only if its type implies one.
pub fn parse(at: &mut Cursor<'_>, session: &Session) -> DdlResult<Column> {
    let found = TYPES.iter().find_map(|(spellings, family, jdbc_type)| {
        Some((spellings.split(',').find(|words| at.eat(words))?, *family, *jdbc_type))
    });
    let (spelling, family, jdbc_type) =
        found.ok_or_else(|| format!("the type {} is not known", at.peek().map_or("", |token| &token.text)))?;
    let mut column = Column { type_name: spelling.into(), family, jdbc_type, ..Column::default() };
    let arguments: Vec<_> = at.group().into_iter().flat_map(Cursor::list).collect();
    if matches!(family, Family::Enum | Family::Set) {
        column.labels = arguments.into_iter().map(label).collect::<DdlResult<_>>()?;
        column.checked_labels = (0..column.labels.len()).filter(|at| column.labels[*at].contains('?')).collect();
        column.length =
            Some(if family == Family::Enum { 1 } else { (2 * column.labels.len() as u32).saturating_sub(1) });
    } else {
        let number = |at: usize| arguments.get(at)?.peek()?.text.parse().ok();
        column.length = number(0);
        column.scale = number(1);
    }
    // Defaults are padded to these sizes.
    let largest = match family {
        Family::Time | Family::DateTime | Family::Timestamp => 6,
        Family::Bit => 64,
        Family::Decimal => 65,
        Family::Char => 255,
        _ => u32::MAX,
    };
    if column.length.max(column.scale) > Some(largest) {
        return Err(format!("a size of {spelling} is over {largest}"));
    }
    while let Some(word) = at.peek().filter(|token| token.is_any("SIGNED UNSIGNED ZEROFILL BINARY")) {
        column.is_unsigned |= word.is_any("UNSIGNED ZEROFILL");
        column.type_name = format!("{} {}", column.type_name, word.text.to_ascii_uppercase());
        at.step();
    }
    Ok(with_implied_properties(column, spelling, session))
}

/// Adds what the type's spelling implies, such as a default length.
fn with_implied_properties(mut column: Column, spelling: &str, session: &Session) -> Column {
    match (spelling, column.family, column.jdbc_type) {
        ("SERIAL", ..) => {
            column.type_name = "BIGINT UNSIGNED".into();
            column.is_unsigned = true;
            column.auto_increments = true;
        }
        (_, Family::Boolean, _) if !session.has_booleans => {
            column = Column {
                type_name: "TINYINT".into(),
                family: Family::Integer(1),
                jdbc_type: -6,
                length: Some(1),
                ..column
            }
        }
        ("REAL", ..) if session.sql_mode & REAL_AS_FLOAT != 0 => column.family = Family::Float,
        (_, Family::Float, _) if column.scale.is_none() && column.length > Some(24) => column.family = Family::Double,
        (_, Family::Decimal, _) => {
            column.length = column.length.filter(|length| *length > 0).or(Some(10));
            column.scale = column.scale.or(Some(0));
        }
        (_, Family::Bit, _) => column.length = column.length.or(Some(1)),
        (_, Family::Vector, _) => column.length = column.length.or(Some(2048)),
        (.., NCHAR) => {
            column.charset = Some("utf8".into());
            column.length = column.length.or(Some(1));
        }
        (.., NVARCHAR) => column.charset = Some("utf8".into()),
        (.., BINARY | VARBINARY | BLOB) => column.charset = Some("binary".into()),
        _ => {}
    }
    column
}
