//! Values as MySQL's expressions.

use ferrule_lib_common::values::{json, plain_text};
use ferrule_lib_sql::{Quoting, SqlError, SqlResult};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use super::MySql;
use crate::dialect::{Renderer, Values, is_text_type};
use crate::model::{Column, Kind};

fn float(number: f64) -> SqlResult<String> {
    if number.is_finite() { Ok(format!("{number:e}")) } else { Err(SqlError::bad_row("MySQL has no NaN or infinity")) }
}

impl Values for MySql {
    fn binds_values(&self) -> bool {
        false
    }

    fn write_plain(
        &self,
        _: &Renderer,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &str,
        out: &mut Vec<u8>,
    ) -> SqlResult<()> {
        let cell = match item {
            Item::String(text) => self.literal(text),
            Item::Boolean(flag) => u8::from(flag).to_string(),
            Item::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
            Item::Float32(number) if matches!(column, "float" | "double") => float(number.into())?,
            Item::Float32(_) | Item::Float64(_) if is_text_type(column) => self.literal(&plain_text(datum)?),
            // Going through text gives its shortest digits, which a decimal can hold.
            Item::Float32(number) => float(number.to_string().parse().unwrap_or(f64::NAN))?,
            Item::Float64(number) => float(number)?,
            Item::Decimal { .. } => {
                let text = plain_text(datum)?;
                // MySQL would read a bare number with an exponent as a double.
                if text.contains('E') { self.literal(&text) } else { text }
            }
            Item::Array { .. } | Item::Map { .. } | Item::Struct(_) => self.literal(&json(datum)?),
            _ => plain_text(datum)?,
        };
        out.extend_from_slice(cell.as_bytes());
        Ok(())
    }

    fn check_plain(
        &self,
        renderer: &Renderer,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &Column,
        cell: &[u8],
    ) -> SqlResult<()> {
        match (item, column.cast.as_str()) {
            (Item::String(_), "bit") => Err(SqlError::bad_row("MySQL would take its characters for bits")),
            (Item::Bytes(_), "bit" | "vector") => Ok(()),
            _ => renderer.check_limits(Kind::Plain, item, datum, column, cell),
        }
    }

    fn instant_type(&self) -> &'static str {
        "timestamp"
    }

    fn infinite_timestamp(&self, _: i64) -> SqlResult<&'static str> {
        Err(SqlError::bad_row("MySQL has no infinite timestamp"))
    }

    /// Outside a `time` column it becomes a timestamp on 2 January 1970, which is in range whatever the offset is.
    fn zoned_time(&self, renderer: &Renderer, text: &str, column: &str) -> SqlResult<String> {
        match text.strip_prefix("24") {
            _ if column == "time" => Ok(self.literal(text.trim_end_matches('Z'))),
            Some(rest) => renderer.zoned_timestamp(&format!("1970-01-03T00{rest}"), column),
            None => renderer.zoned_timestamp(&format!("1970-01-02T{text}"), column),
        }
    }

    fn bits(&self, digits: String) -> String {
        format!("b'{digits}'")
    }

    /// This is MySQL's internal format, which unlike its functions never swaps the axes.
    fn geometry(&self, srid: i64, wkb: &[u8], _: &str) -> String {
        format!("X'{}{}'", hex::encode((srid as u32).to_le_bytes()), hex::encode(wkb))
    }

    fn vector(&self, json: String, column: &str) -> String {
        let literal = self.literal(&json);
        if column == "vector" { format!("string_to_vector({literal})") } else { literal }
    }
}
