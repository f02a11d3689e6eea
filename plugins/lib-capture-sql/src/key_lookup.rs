//! Finds rows by the keys that their copies have. `row-keys` in `wit/verification.wit` says how those are written.

use std::collections::HashSet;

use ferrule_lib_capture_relational::Chunk;
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::Keys;

use crate::chunks::ChunkQueries;
use crate::key_ranges::{KeyColumn, KeyForm, KeyedTable};

pub struct KeyLookup<'a> {
    table: &'a KeyedTable,
    /// These are the columns of the events' key.
    columns: Vec<&'a KeyColumn>,
}

impl<'a> KeyLookup<'a> {
    pub fn new(table: &'a KeyedTable) -> Result<Self> {
        let columns = table.events.key_names().iter().map(|name| table.column(name)).collect::<Result<_>>()?;
        Ok(Self { table, columns })
    }

    /// Takes the table's own columns from each of a copy's keys: by name, or else by position.
    pub fn own_keys(&self, copy: &Keys) -> Result<Vec<Vec<String>>> {
        let position =
            |column: &&KeyColumn| copy.columns.iter().position(|name| name.eq_ignore_ascii_case(&column.name));
        let positions = match self.columns.iter().map(position).collect::<Option<Vec<_>>>() {
            Some(by_name) => by_name,
            None if copy.columns.len() == self.columns.len() => (0..self.columns.len()).collect(),
            None => return Err(Error::bad_record("the copy's key has other columns than the source's")),
        };
        Ok(copy.rows().map(|key| positions.iter().map(|at| key[*at].clone()).collect()).collect())
    }

    fn quoted(&self, column: &KeyColumn) -> String {
        self.table.dialect.quoting().identifier(&column.name)
    }

    fn literal(&self, column: &KeyColumn, text: &str) -> String {
        let hex = text.strip_prefix(r"\x").filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        match (column.form, hex) {
            (KeyForm::Binary, Some(hex)) => format!("X'{hex}'"),
            (KeyForm::Number, _) if text.parse::<f64>().is_ok_and(f64::is_finite) => text.into(),
            _ => self.table.dialect.quoting().literal(text),
        }
    }

    fn condition(&self, keys: &[Vec<String>]) -> String {
        let tuple = |key: &Vec<String>| {
            let values = self.columns.iter().zip(key).map(|(column, text)| self.literal(column, text));
            format!("({})", Vec::from_iter(values).join(","))
        };
        let columns = Vec::from_iter(self.columns.iter().map(|column| self.quoted(column))).join(", ");
        format!("({columns}) IN ({})", Vec::from_iter(keys.iter().map(tuple)).join(","))
    }

    /// Returns the indices of the copy's keys that no row has in just that spelling.
    pub fn unknown_keys(&self, client: &mut dyn Client, copy: &Keys) -> Result<Vec<u32>> {
        let keys = self.own_keys(copy)?;
        let mut known = HashSet::new();
        // If the copy's key has further columns, a row's presence says nothing about those.
        if copy.columns.len() == self.columns.len() && !keys.is_empty() {
            let as_text = |column: &&KeyColumn| match column.form {
                KeyForm::Binary => format!("CONCAT(CHAR(92 USING ascii), 'x', LOWER(HEX({})))", self.quoted(column)),
                _ => self.quoted(column),
            };
            let selected = Vec::from_iter(self.columns.iter().map(as_text)).join(", ");
            let sql = format!("SELECT {selected} FROM {} WHERE {}", self.table.relation, self.condition(&keys));
            let rows = client.query(&sql).map_err(|error| without_values(error.into()))?;
            known.extend(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(Option::unwrap_or_default))));
        }
        Ok((0..).zip(&keys).filter(|(_, key)| !known.contains(*key)).map(|(index, _)| index).collect())
    }

    /// Reads the rows that have these keys, after an absent row for each key that has none.
    /// Returns `None` if it is too early for the read, as [`ChunkQueries::read`] does.
    pub fn read(&self, queries: &mut impl ChunkQueries, keys: &[Vec<String>]) -> Result<Option<Chunk>> {
        let events = &self.table.events;
        let absent = keys.iter().map(|key| events.absent_row(key)).collect::<Result<Vec<_>>>()?;
        let Some(rows) = queries.read(&events.name, &self.condition(keys)).map_err(without_values)? else {
            return Ok(None);
        };
        let mut seen: HashSet<_> = rows.iter().map(|(_, row)| row.key().to_vec()).collect();
        let absent = absent.into_iter().filter(|row| seen.insert(row.key().to_vec()));
        Ok(Some(absent.map(|row| (events.clone(), row)).chain(rows).collect()))
    }
}

/// The server's message for a key that does not fit its column would quote that key.
fn without_values(error: Error) -> Error {
    match error.kind {
        ferrule_sdk::model::ErrorKind::Retriable => error,
        _ => Error::bad_record("the source's database does not take the copy's keys for its own"),
    }
}
