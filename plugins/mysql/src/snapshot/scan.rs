//! Reads one table's rows. It uses a prepared statement, whose binary result has every digit of a FLOAT.

use std::ops::Range;
use std::rc::Rc;

use ferrule_lib_capture_relational::fast_path::{Encoding, parse_unscaled, put_moment, put_text, put_unscaled};
use ferrule_lib_capture_relational::{Cell, CellError, Row, Scanned, Table};
use ferrule_lib_events::put;
use ferrule_lib_sql::{Fault, MySqlClient, MySqlQuoting, Quoting, SqlError};
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::columns;
use crate::columns::TypeMapping;
use crate::columns::definition::{Column, Definition, Family, TableId, is_same_name};
use crate::server::Server;
use crate::settings::Settings;
use crate::values::charset::Charset;
use crate::values::field_type;
use crate::wire::{Input, Parsed, big, bit, integer, little, within_int64};

const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;
const END_OF_ROWS: u8 = 0xfe;

#[derive(Clone, Copy)]
pub enum ScanQuery<'a> {
    All,
    Override(&'a str),
    /// The condition selects one range of a parallel snapshot.
    Range(&'a str),
    /// The clauses select one chunk of an incremental snapshot.
    Chunk(&'a str),
}

/// A column of the query's result.
struct ResultField {
    name: String,
    code: u8,
    is_unsigned: bool,
    /// It is set if the query selects the column's raw bytes, which are in this character set.
    charset: Option<Rc<Charset>>,
    /// Where the value is in the current row, or `None` for null.
    bytes: Option<Range<usize>>,
}

pub struct Scan {
    statement: [u8; 4],
    definition: Rc<Definition>,
    table: Rc<Table>,
    fields: Vec<ResultField>,
    /// The index of each column that the events need, with the index of its field if the result has one.
    needed: Vec<(usize, Option<usize>)>,
}

fn parse_field(packet: &[u8]) -> Parsed<ResultField> {
    const UNSIGNED: u64 = 0x20;
    let mut input = Input(packet);
    let names = (0..6).map(|_| input.packed_bytes()).collect::<Parsed<Vec<_>>>()?;
    let _charset_and_length = input.take(7)?;
    let code = input.byte()?;
    let flags = input.number(2)?;
    Ok(ResultField {
        name: String::from_utf8_lossy(names[4]).into(),
        code,
        is_unsigned: flags & UNSIGNED != 0,
        charset: None,
        bytes: None,
    })
}

fn with_table_name(id: &TableId, error: SqlError) -> Error {
    SqlError { message: format!("reading {id}: {}", error.message), ..error }.into()
}

/// A schema error means that DDL has run since the view was opened. The next attempt reads the new definition.
pub fn retry_if_altered(id: &TableId, error: SqlError) -> Error {
    with_table_name(id, if error.fault == Fault::Schema { SqlError { fault: Fault::Outage, ..error } } else { error })
}

/// Prepares and runs the query. Returns the statement's id, and the columns of the result.
fn execute(
    client: &mut MySqlClient,
    sql: &str,
    query: ScanQuery<'_>,
    id: &TableId,
) -> Result<([u8; 4], Vec<ResultField>)> {
    const NO_CURSOR: u8 = 0;
    const ITERATIONS: u32 = 1;
    let failed = |error: SqlError| match query {
        ScanQuery::All | ScanQuery::Range(_) => retry_if_altered(id, error),
        ScanQuery::Override(_) | ScanQuery::Chunk(_) => with_table_name(id, error),
    };
    client.send(COM_STMT_PREPARE, sql.as_bytes())?;
    let prepared = client.read().map_err(failed)?;
    let mut input = Input(&prepared);
    let _status = input.byte()?;
    let statement = (input.number(4)? as u32).to_le_bytes();
    let columns = input.number(2)?;
    let parameters = input.number(2)?;
    if columns == 0 || parameters > 0 {
        return Err(Error::bad_config(format!("the snapshot's query for {id} must be a SELECT without parameters")));
    }
    client.read_until_eof()?;
    client.send(COM_STMT_EXECUTE, &[&statement[..], &[NO_CURSOR], &ITERATIONS.to_le_bytes()].concat())?;
    let _column_count = client.read().map_err(failed)?;
    let packets = client.read_until_eof().map_err(failed)?;
    let fields = packets.iter().map(|packet| parse_field(packet)).collect::<Parsed<_>>()?;
    Ok((statement, fields))
}

impl Scan {
    pub fn begin(
        capture: &mut Capture,
        server: &mut Server,
        query: ScanQuery<'_>,
        id: &TableId,
        definition: Rc<Definition>,
        table: Rc<Table>,
    ) -> Result<Self> {
        let needed: Vec<_> = (0..definition.columns.len()).filter(|at| table.needs(*at)).collect();
        let is_override = matches!(query, ScanQuery::Override(_));
        let mut charsets = Vec::new();
        let mut names = Vec::new();
        for column in needed.iter().map(|at| &definition.columns[*at]).filter(|_| !is_override) {
            let charset = capture.charsets.lossy(&capture.settings, column)?;
            let name = MySqlQuoting.identifier(&column.name);
            names.push(if charset.is_some() { format!("CAST({name} AS BINARY)") } else { name });
            charsets.push(charset);
        }
        let select =
            format!("SELECT {} FROM {}", if names.is_empty() { "1".into() } else { names.join(", ") }, id.quoted());
        let sql = match query {
            ScanQuery::All => select,
            ScanQuery::Override(sql) => sql.into(),
            ScanQuery::Range(clauses) | ScanQuery::Chunk(clauses) => format!("{select} WHERE {clauses}"),
        };
        let (statement, mut fields) = execute(&mut server.client, &sql, query, id)?;
        for (field, charset) in fields.iter_mut().zip(charsets) {
            field.charset = charset;
        }
        let field_of = |(selected_at, column): (usize, usize)| {
            let field = if is_override {
                fields.iter().position(|field| is_same_name(&field.name, &definition.columns[column].name))
            } else {
                (selected_at < fields.len()).then_some(selected_at)
            };
            (column, field)
        };
        let needed = needed.into_iter().enumerate().map(field_of).collect();
        let scan = Self { statement, definition, table, fields, needed };
        scan.check_unselected_columns(&capture.settings, id)?;
        Ok(scan)
    }

    /// A query that the user wrote may leave out only columns that can be sent as null.
    fn check_unselected_columns(&self, settings: &Settings, id: &TableId) -> Result<()> {
        let columns = &self.definition.columns;
        let unselected = || self.needed.iter().filter(|(_, field)| field.is_none()).map(|(column, _)| *column);
        if let Some(at) = unselected().find(|at| self.table.is_in_key(*at)) {
            return Err(Error::bad_config(format!(
                "the snapshot's query for {id} must select {}, which is part of the key",
                columns[at].name
            )));
        }
        if let Some(at) = unselected().find(|at| settings.is_strict && columns[*at].is_required) {
            return Err(Error::bad_config(format!(
                "the snapshot's query for {id} must select {}, which cannot be null. Or leave it out by column.exclude.list",
                columns[at].name
            )));
        }
        Ok(())
    }

    /// With no `wait`, it waits as long as for any query.
    pub fn next(
        &mut self,
        server: &mut Server,
        type_mapping: &TypeMapping,
        row: &mut Row,
        wait: Option<Duration>,
    ) -> Result<Scanned<'_>> {
        let packet = match wait {
            Some(wait) => server.client.try_read(wait)?,
            None => Some(server.client.read()?),
        };
        let Some(packet) = packet else { return Ok(Scanned::Nothing) };
        if packet.first() == Some(&END_OF_ROWS) {
            server.client.send(COM_STMT_CLOSE, &self.statement)?;
            return Ok(Scanned::End);
        }
        let mut input = Input(&packet);
        let _header = input.byte()?;
        // The first two bits of the bitmap are reserved.
        let nulls = input.take((self.fields.len() + 2).div_ceil(8))?;
        for (at, field) in self.fields.iter_mut().enumerate() {
            let len = match field.code {
                _ if bit(nulls, at + 2) => None,
                field_type::TINY => Some(input.take(1)?),
                field_type::SHORT | field_type::YEAR => Some(input.take(2)?),
                field_type::LONG | field_type::FLOAT | field_type::INT24 => Some(input.take(4)?),
                field_type::DOUBLE | field_type::LONG_LONG => Some(input.take(8)?),
                _ => Some(input.packed_bytes()?),
            }
            .map(<[u8]>::len);
            let end = packet.len() - input.0.len();
            field.bytes = len.map(|len| end - len..end);
        }
        self.table.begin_row(row);
        for (column, field) in &self.needed {
            let cell = match field.map(|at| &self.fields[at]) {
                None => Ok(Cell::Absent),
                Some(field @ ResultField { bytes: Some(span), .. }) => {
                    let bytes = &packet[span.clone()];
                    if self.table.add_fast(row, *column, |encoding, out| put_fast(field, bytes, encoding, out)) {
                        continue;
                    }
                    let defined = &self.definition.columns[*column];
                    let cell = cell(field, bytes, defined, type_mapping);
                    if self.table.is_in_key(*column) { type_mapping.check_key_cell(defined, cell) } else { cell }
                }
                Some(_) => Ok(Cell::Null),
            };
            self.table.add_cell(row, *column, cell)?;
        }
        Ok(Scanned::Row(&self.table))
    }
}

/// A date or a time leaves out the parts at its end that are zero.
#[inline(always)]
fn part(bytes: &[u8], range: Range<usize>) -> u32 {
    bytes.get(range).map_or(0, little) as u32
}

#[inline(always)]
fn date_time_parts(bytes: &[u8]) -> [u32; 7] {
    let part = |range| part(bytes, range);
    [part(0..2), part(2..3), part(3..4), part(4..5), part(5..6), part(6..7), part(7..11)]
}

#[inline(always)]
fn put_fast(field: &ResultField, bytes: &[u8], encoding: Encoding, out: &mut Vec<u8>) -> Option<()> {
    match (encoding, field.code) {
        (Encoding::Integer, field_type::TINY..=field_type::LONG | field_type::LONG_LONG | field_type::INT24) => {
            put(out, Item::Int64(within_int64(bytes, field.is_unsigned)?))
        }
        (Encoding::Float64, field_type::DOUBLE) => put(out, Item::Float64(f64::from_bits(little(bytes)))),
        (Encoding::Text, field_type::BLOB | field_type::VAR_STRING | field_type::STRING) if field.charset.is_none() => {
            put_text(out, bytes)?
        }
        (Encoding::Unscaled(scale), field_type::NEW_DECIMAL) => put_unscaled(out, parse_unscaled(bytes, scale)?),
        (_, field_type::DATE | field_type::DATETIME) => put_moment(out, encoding, date_time_parts(bytes))?,
        _ => return None,
    }
    Some(())
}

#[inline(never)]
fn cell<'a>(
    field: &ResultField,
    bytes: &'a [u8],
    column: &Column,
    type_mapping: &TypeMapping,
) -> Result<Cell<'a>, CellError> {
    let part = |range| part(bytes, range);
    let text = || simdutf8::basic::from_utf8(bytes).map_err(|_| "its bytes are not text");
    Ok(match (field.code, column.family) {
        _ if let Some(charset) = &field.charset => Cell::Text(charset.decode(bytes)?),
        (field_type::TINY..=field_type::LONG | field_type::LONG_LONG | field_type::INT24 | field_type::YEAR, _) => {
            type_mapping.integer(integer(bytes, field.is_unsigned), field.is_unsigned)?
        }
        (field_type::FLOAT, _) => Cell::Float(f32::from_bits(part(0..4)).into()),
        (field_type::DOUBLE, _) => Cell::Float(f64::from_bits(little(bytes))),
        (field_type::TIMESTAMP | field_type::DATE | field_type::DATETIME, _) => {
            type_mapping.date_time(date_time_parts(bytes))?
        }
        (field_type::TIME, _) => {
            let seconds = [(1..5, 86_400), (5..6, 3600), (6..7, 60), (7..8, 1)]
                .map(|(range, unit)| i64::from(part(range)) * unit);
            Cell::Micros(
                (seconds.iter().sum::<i64>() * 1_000_000 + i64::from(part(8..12)))
                    * if part(0..1) == 1 { -1 } else { 1 },
            )
        }
        (field_type::BIT, _) => Cell::Int(big(bytes) as i64),
        (field_type::DECIMAL | field_type::NEW_DECIMAL, _) => {
            // ZEROFILL pads it.
            let padding = bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
            Cell::Decimal(text()?[padding..].into())
        }
        (_, Family::Point | Family::Geometry) => columns::geometry(bytes)?,
        (_, Family::Vector) => columns::vector(bytes),
        _ if column.is_binary() => Cell::Bytes(bytes.into()),
        _ => Cell::Text(text()?.into()),
    })
}
