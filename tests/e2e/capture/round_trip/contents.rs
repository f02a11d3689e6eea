//! Reads a table in a form that is the same in every database. The databases themselves convert values to text.

use crate::support::databases::*;
use crate::support::*;

/// A group of column types whose values are compared in the same way.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Exact,
    Single,
    Double,
    Boolean,
    Bits,
    Bytes,
    Padded,
    Moment,
    Json,
    Array,
    Point,
    Shape,
    /// PostgreSQL reads the text as this type.
    Read(&'static str),
    Text,
}

pub fn quoted(engine: Engine, name: &str) -> String {
    let quote = if engine == Engine::Postgres { "\"" } else { "`" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// Lists the tables, except the sink's own.
pub fn tables(db: &Schema<'_>) -> Vec<String> {
    let schema = if db.server.engine == Engine::Postgres { "'public'" } else { "DATABASE()" };
    let sql = format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = {schema} AND table_type = 'BASE TABLE'"
    );
    db.sql(&sql).lines().filter(|name| !name.starts_with("ferrule_")).map(Into::into).collect()
}

/// Lists the name and type of each column, in the table's order.
fn columns(db: &Schema<'_>, table: &str) -> Vec<(String, String)> {
    let sql = match db.server.engine {
        Engine::Postgres => format!(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{}'::regclass AND attnum > 0 ORDER BY attnum",
            quoted(Engine::Postgres, table)
        ),
        _ => format!(
            "SELECT column_name, column_type FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '{table}' ORDER BY ordinal_position"
        ),
    };
    db.sql(&sql).lines().filter_map(|line| line.split_once('\t')).map(|(name, ty)| (name.into(), ty.into())).collect()
}

impl Family {
    fn of(ty: &str) -> Self {
        let name = ty.split(['(', ' ']).next().unwrap();
        match name {
            _ if ty.ends_with("[]") => Self::Array,
            _ if ty.contains("varying") => Self::Text,
            _ if ty == "time with time zone" => Self::Read("timetz"),
            _ if ty == "bit(1)" => Self::Boolean,
            "interval" => Self::Read("interval"),
            "inet" => Self::Read("inet"),
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" | "year" => Self::Exact,
            "numeric" | "decimal" | "money" => Self::Exact,
            "real" | "float" => Self::Single,
            "double" => Self::Double,
            "boolean" => Self::Boolean,
            "bit" => Self::Bits,
            "bytea" | "binary" | "varbinary" | "blob" => Self::Bytes,
            "char" | "character" => Self::Padded,
            "date" | "time" | "datetime" | "timestamp" => Self::Moment,
            "json" | "jsonb" => Self::Json,
            "point" => Self::Point,
            "geometry" => Self::Shape,
            _ => Self::Text,
        }
    }

    /// Returns SQL for the value's text, which is in hexadecimal unless the value is a float.
    fn expression(self, engine: Engine, column: &str) -> String {
        // MySQL drops digits of a long float that it converts to text.
        if matches!(self, Self::Single | Self::Double) {
            return if engine == Engine::Postgres { column.into() } else { format!("{column} + 0e0") };
        } else if engine == Engine::Postgres {
            let value = match self {
                Self::Exact => format!("{column}::numeric"),
                Self::Boolean => format!("{column}::int"),
                Self::Bytes => format!("encode({column}, 'hex')"),
                Self::Array => format!("to_json({column})"),
                _ => column.into(),
            };
            return format!("encode(convert_to({value}::text, 'UTF8'), 'hex')");
        }
        let value = match self {
            Self::Exact | Self::Boolean => format!("{column} + 0"),
            Self::Bits => format!("CONV(HEX({column}), 16, 2)"),
            Self::Bytes => format!("LOWER(HEX({column}))"),
            Self::Point => {
                format!("CONCAT('(', ST_X({column}), ',', ST_Y({column}), ')', REPEAT('!', ST_SRID({column}) > 0))")
            }
            Self::Shape => format!("CONCAT('SRID=', ST_SRID({column}), ';', LOWER(HEX(ST_AsBinary({column}))))"),
            _ => column.into(),
        };
        format!("HEX(CONVERT({value} USING utf8mb4))")
    }

    /// Returns `None` for a null.
    fn canonical(self, shown: &str) -> Option<String> {
        let byte = |at: usize| u8::from_str_radix(&shown[at..at + 2], 16).unwrap();
        let text: String = match self {
            _ if shown == "NULL" => return None,
            Self::Single | Self::Double => shown.into(),
            _ => String::from_utf8((0..shown.len()).step_by(2).map(byte).collect()).unwrap(),
        };
        let without_end_zeros = |text: &str| {
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text.to_owned() }
        };
        Some(match self {
            // MySQL's zero date stands for no date.
            Self::Moment if text.starts_with("0000-00-00") => return None,
            // MySQL has a year 0 where PostgreSQL has 1 BC.
            Self::Moment if text.starts_with("0000-") => format!("0001{} BC", &text[4..]),
            Self::Moment => without_end_zeros(text.trim_end_matches("+00")),
            Self::Exact => without_end_zeros(&text),
            Self::Single => format!("{:e}", text.parse::<f64>().unwrap() as f32),
            Self::Double => format!("{:e}", text.parse::<f64>().unwrap()),
            Self::Bits => text.trim_start_matches('0').into(),
            Self::Padded => text.trim_end_matches(' ').into(),
            Self::Json | Self::Array => {
                let mut value: Value = text.parse().unwrap();
                value.sort_all_objects();
                value.to_string()
            }
            Self::Read(ty) => Database::shared(Engine::Postgres).sql("", &format!("SELECT '{text}'::{ty}")),
            _ => text,
        })
    }
}

type Rows = Vec<Vec<Option<String>>>;

fn raw_rows(db: &Schema<'_>, table: &str, families: &[Family]) -> String {
    let engine = db.server.engine;
    let columns = columns(db, table);
    assert_eq!(columns.len(), families.len(), "{table} in {engine:?} has the columns {columns:?}");
    let values =
        columns.iter().zip(families).map(|((name, _), family)| family.expression(engine, &quoted(engine, name)));
    let in_utc = if engine == Engine::Postgres { "" } else { "SET time_zone = '+00:00';" };
    db.sql(&format!("{in_utc} SELECT 'row', {} FROM {}", Vec::from_iter(values).join(", "), quoted(engine, table)))
}

fn rows(db: &Schema<'_>, table: &str, families: &[Family]) -> Rows {
    let row =
        |line: &str| line.split('\t').skip(1).zip(families).map(|(shown, family)| family.canonical(shown)).collect();
    let mut rows: Rows = raw_rows(db, table, families).lines().map(row).collect();
    rows.sort();
    rows
}

/// Returns `None` if the copy has the same rows. Columns are matched by position.
pub fn difference(source: &Schema<'_>, table: &str, target: &Schema<'_>, copy: &str) -> Option<String> {
    let columns = columns(source, table);
    let families: Vec<_> = columns.iter().map(|(_, ty)| Family::of(ty)).collect();
    let expected = rows(source, table, &families);
    let actual = rows(target, copy, &families);
    if expected.len() != actual.len() {
        return Some(format!("{copy} has {} rows, and not {}", actual.len(), expected.len()));
    }
    let mut cells =
        expected.iter().zip(&actual).flat_map(|(expected, actual)| columns.iter().zip(expected.iter().zip(actual)));
    let (column, (expected, actual)) = cells.find(|(_, (expected, actual))| expected != actual)?;
    Some(format!("{column:?} of {copy} holds {:.200}, and not {:.200}", format!("{actual:?}"), format!("{expected:?}")))
}
