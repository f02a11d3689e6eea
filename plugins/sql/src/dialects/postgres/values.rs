//! Values in PostgreSQL's text format.

use ferrule_lib_common::values::{self, Members, children, json, plain_text};
use ferrule_lib_sql::{SqlError, SqlResult};
use ferrule_sdk::model::bytes::append;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::model::text;
use ferrule_sdk::prelude::*;

use super::Postgres;
use crate::dialect::{Renderer, Values, joined};
use crate::model::{Column, Kind, ValueForm};

/// Reads the items of an array in PostgreSQL's text format, at any depth and without the nulls.
fn parse_array(text: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut letters = text.split_once('{').map_or("", |(_, inside)| inside).chars();
    let mut item = String::new();
    let mut is_in_quotes = false;
    let mut has_quotes = false;
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => item.extend(letters.next()),
            '"' => {
                is_in_quotes = !is_in_quotes;
                has_quotes = true;
            }
            _ if is_in_quotes => item.push(letter),
            '{' | '}' | ',' => {
                let finished = std::mem::take(&mut item);
                if has_quotes {
                    items.push(finished);
                } else if !finished.is_empty() && !finished.trim_end().eq_ignore_ascii_case("NULL") {
                    items.push(finished.trim_end().into());
                }
                has_quotes = false;
            }
            _ if letter.is_whitespace() && (item.is_empty() || has_quotes) => {}
            _ => item.push(letter),
        }
    }
    items
}

/// Quotes an item of an array, or a key or a value of an hstore.
fn quote_item(cell: Option<String>) -> String {
    cell.map_or("NULL".into(), |text| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")))
}

fn quoted_child(renderer: &Renderer, child: Datum<'_>, column: &str) -> SqlResult<String> {
    renderer.cell(renderer.kind_of(child), child, column.trim_end_matches("[]")).map(quote_item)
}

fn array(renderer: &Renderer, datum: Datum<'_>, column: &str) -> SqlResult<String> {
    let mut items = Vec::new();
    for child in children(datum)? {
        items.push(match values::item(child)? {
            Item::Array { .. } => array(renderer, child, column)?,
            _ => quoted_child(renderer, child, column)?,
        });
    }
    Ok(format!("{{{}}}", items.join(",")))
}

fn hstore_of_map(renderer: &Renderer, datum: Datum<'_>, column: &str) -> SqlResult<String> {
    let quoted = children(datum)?.into_iter().map(|child| quoted_child(renderer, child, column));
    Ok(joined(quoted.collect::<SqlResult<Vec<_>>>()?.chunks(2), ",", |entry| entry.join("=>")))
}

/// A source sends an hstore as JSON by default. Any other text is left for the server to read.
fn hstore_of_text(text: &str) -> String {
    let Ok(Json::Object(members)) = text.parse() else { return text.into() };
    joined(members, ",", |(key, value)| {
        let value = match value {
            Json::Null => None,
            Json::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        format!("{}=>{}", quote_item(Some(key)), quote_item(value))
    })
}

/// This is kept out of line, so that the common values do not pay for its stack frame.
#[inline(never)]
fn uncommon_cell(renderer: &Renderer, item: Item<'_>, datum: Datum<'_>, column: &str) -> SqlResult<String> {
    Ok(match item {
        Item::String(text) => hstore_of_text(text),
        Item::Boolean(flag) if matches!(column, "text" | "character varying") => flag.to_string(),
        Item::Boolean(flag) => u8::from(flag).to_string(),
        Item::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
        Item::Array { .. } if column.ends_with("[]") => array(renderer, datum, column)?,
        Item::Map { .. } if column.ends_with("hstore") => hstore_of_map(renderer, datum, column)?,
        Item::Array { .. } | Item::Map { .. } | Item::Struct(_) => json(datum)?,
        _ => plain_text(datum)?,
    })
}

fn check_items(renderer: &Renderer, array: Datum<'_>, column: &Column) -> SqlResult<()> {
    for child in children(array)? {
        let kind = renderer.kind_of(child);
        let is_nested = matches!(values::item(child)?, Item::Array { .. });
        let cast = if is_nested { &column.cast } else { column.cast.trim_end_matches("[]") };
        if let Some(cell) = renderer.cell(kind, child, cast)? {
            renderer.check(kind, child, column, cell.as_bytes())?;
        }
    }
    Ok(())
}

impl Values for Postgres {
    fn binds_values(&self) -> bool {
        true
    }

    fn write_plain(
        &self,
        renderer: &Renderer,
        item: Item<'_>,
        datum: Datum<'_>,
        column: &str,
        out: &mut Vec<u8>,
    ) -> SqlResult<()> {
        match item {
            Item::String(text) if !column.ends_with("hstore") => append(out, text.as_bytes()),
            Item::Float64(number) => text::write_float(number, out),
            Item::Decimal { unscaled, scale } => text::write_decimal(unscaled, scale, out),
            _ => out.extend_from_slice(uncommon_cell(renderer, item, datum, column)?.as_bytes()),
        }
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
        let is_array = column.cast.ends_with("[]");
        match item {
            Item::Array { .. } if is_array => check_items(renderer, datum, column),
            Item::String(text) if is_array => parse_array(text)
                .iter()
                .try_for_each(|item| column.limits.check(item, ValueForm::Other))
                .map_err(SqlError::bad_row),
            // The server refuses these itself.
            Item::Bytes(_) if column.cast == "vector" => Ok(()),
            _ => renderer.check_limits(Kind::Plain, item, datum, column, cell),
        }
    }

    fn instant_type(&self) -> &'static str {
        "timestamp with time zone"
    }

    fn infinite_timestamp(&self, sign: i64) -> SqlResult<&'static str> {
        Ok(if sign > 0 { "infinity" } else { "-infinity" })
    }

    /// PostgreSQL has no year 0, and counts back from 1 BC.
    fn year_and_era(&self, year: i64) -> (i64, &'static str) {
        if year < 1 { (1 - year, " BC") } else { (year, "") }
    }

    fn timestamp_with_signed_year(&self, text: &str) -> Option<String> {
        let (year, rest) = text.strip_prefix(['+', '-'])?.split_once('-')?;
        let year = u64::from(year.parse::<u32>().ok()?);
        Some(if text.starts_with('+') { format!("{year}-{rest}") } else { format!("{:04}-{rest} BC", year + 1) })
    }

    fn zoned_time(&self, _: &Renderer, text: &str, _: &str) -> SqlResult<String> {
        Ok(text.into())
    }

    fn duration(&self, microseconds: i64, column: &str) -> String {
        if column == "interval" { format!("{microseconds} microseconds") } else { microseconds.to_string() }
    }

    fn bits(&self, digits: String) -> String {
        digits
    }

    fn native_point(&self, renderer: &Renderer, point: Datum<'_>, column: &str) -> SqlResult<Option<String>> {
        if column != "point" {
            return Ok(None);
        }
        let members = Members::of(point)?;
        if renderer.is_strict && members.integer("srid").is_some_and(|srid| srid != 0) {
            return Err(SqlError::bad_row("the point's SRID would be dropped. Make the column a geometry, or text"));
        }
        Ok(Some(format!("({},{})", plain_text(members.get("x"))?, plain_text(members.get("y"))?)))
    }

    fn geometry(&self, srid: i64, wkb: &[u8], column: &str) -> String {
        // A geography takes no prefix before its hexadecimal form.
        if column.ends_with("geography") {
            return hex::encode(with_srid(wkb, srid as u32));
        }
        format!("SRID={srid};{}", hex::encode(wkb))
    }

    fn vector(&self, json: String, _: &str) -> String {
        json
    }
}

/// Gives PostGIS's extended WKB, in which a flag in the type announces an SRID after it.
fn with_srid(wkb: &[u8], srid: u32) -> Vec<u8> {
    const HAS_SRID: u32 = 0x2000_0000;
    let Some((&[byte_order, a, b, c, d], shape)) = wkb.split_first_chunk() else { return wkb.to_vec() };
    let read = if byte_order == 1 { u32::from_le_bytes } else { u32::from_be_bytes };
    let write = if byte_order == 1 { u32::to_le_bytes } else { u32::to_be_bytes };
    let kind = read([a, b, c, d]);
    if srid == 0 || kind & HAS_SRID != 0 {
        return wkb.to_vec();
    }
    [&[byte_order][..], &write(kind | HAS_SRID), &write(srid), shape].concat()
}
