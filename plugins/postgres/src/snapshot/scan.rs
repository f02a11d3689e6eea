//! Reads the rows of one query as they arrive.

use ferrule_lib_capture_relational::{Row, Scanned};
use ferrule_lib_sql::{PostgresClient, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::capture::Capture;
use crate::capture::decoder::Decoder;
use crate::wire::{Field, Input, Tuple};

const ROW_DESCRIPTION: u8 = b'T';
const DATA_ROW: u8 = b'D';
const READY_FOR_QUERY: u8 = b'Z';

pub struct Scan {
    pub decoder: Decoder,
    /// For a query that the user wrote, this has the index in the result of each of the table's columns.
    result_indices: Option<Vec<Option<usize>>>,
}

/// Sends the query. Returns the names of the result's columns, or `None` if it has no result.
fn start_query(client: &mut PostgresClient, sql: &str) -> SqlResult<Option<Vec<String>>> {
    /// The bytes that follow each column's name in a row description.
    const COLUMN_DETAIL_BYTES: usize = 18;
    client.send_query(sql)?;
    let description = loop {
        match client.read()? {
            (ROW_DESCRIPTION, body) => break body,
            (READY_FOR_QUERY, _) => return Ok(None),
            _ => {}
        }
    };
    let mut input = Input(&description);
    let mut names = Vec::new();
    for _ in 0..input.u16()? {
        names.push(input.c_string()?.to_owned());
        input.take(COLUMN_DETAIL_BYTES)?;
    }
    Ok(Some(names))
}

impl Scan {
    /// Runs a query with the decoder's select list. After an error, the connection cannot be used again.
    pub fn begin(client: &mut PostgresClient, decoder: Decoder, sql: &str) -> SqlResult<Self> {
        let scan = Self::begin_override(client, decoder, sql)?;
        Ok(Self { result_indices: None, ..scan })
    }

    /// Runs a query that the user wrote, whose columns are found by their names.
    pub fn begin_override(client: &mut PostgresClient, decoder: Decoder, sql: &str) -> SqlResult<Self> {
        let table = &decoder.table.name;
        let bad_query = |rule: String| SqlError::fatal(format!("the snapshot's query for {table} must {rule}"));
        let names = start_query(client, sql)
            .map_err(|error| SqlError { message: format!("reading {table}: {}", error.message), ..error })?
            .ok_or_else(|| bad_query("be a SELECT".into()))?;
        let attributes = decoder.definition.attributes.iter();
        let indices = Vec::from_iter(attributes.map(|attribute| names.iter().position(|name| *name == attribute.name)));
        if let Some(column) = decoder.key_columns().find(|column| indices[column.index].is_none()) {
            return Err(bad_query(format!("select {}, which is part of the key", column.name)));
        }
        Ok(Self { decoder, result_indices: Some(indices) })
    }

    /// A null or a zero would be taken for the value of a column that the user's query lacks.
    pub fn leave_out_unselected(&mut self, capture: &Capture) -> Result<()> {
        let indices = self.result_indices.iter().flatten().enumerate();
        let unselected = Vec::from_iter(indices.filter(|(_, index)| index.is_none()).map(|(at, _)| at));
        self.decoder = self.decoder.without(capture, &unselected)?;
        Ok(())
    }

    /// With no `wait`, it waits as long as for any query.
    #[inline]
    pub fn next(
        &mut self,
        client: &mut PostgresClient,
        capture: &Capture,
        row: &mut Row,
        wait: Option<Duration>,
    ) -> Result<Scanned<'_>> {
        let body = loop {
            let message = match wait {
                Some(wait) => client.try_read(wait)?,
                None => Some(client.read()?),
            };
            match message {
                Some((DATA_ROW, body)) => break body,
                Some((READY_FOR_QUERY, _)) => return Ok(Scanned::End),
                Some(_) => {}
                None => return Ok(Scanned::Nothing),
            }
        };
        let mut tuple = Input(&body).data_row()?;
        if let Some(indices) = &self.result_indices {
            tuple = Tuple::from_iter(
                indices.iter().map(|index| index.and_then(|at| tuple.get(at).copied()).unwrap_or(Field::Unlogged)),
            );
        }
        self.decoder.widen_schema_for(capture, &tuple)?;
        self.decoder.decode(row, &tuple)?;
        Ok(Scanned::Row(&self.decoder.table))
    }
}
