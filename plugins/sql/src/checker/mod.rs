//! Compares records with the rows that the sink has written for them. It changes no table of the user's.

mod comparison;

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_lib_common::values::json;
use ferrule_lib_sql::{Client, Endpoint, Fault, SqlError, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::{Destination, Finding, Keys, RowChecker, Verdict};

use self::comparison::{Comparison, GivenRow, ScratchTable};
use crate::dialect::{Dialect, joined};
use crate::model::{Cells, Column, Operation, Target, Write};
use crate::writer::{Action, Mapping};

/// What `learn` has found out about a table. There is one for each table that the source captures, at most.
struct KnownTable {
    key: Vec<Rc<Column>>,
    unrepeatable_columns: Vec<String>,
}

pub struct Checker {
    endpoint: Endpoint,
    dialect: &'static dyn Dialect,
    is_strict: bool,
    mapping: Box<dyn Mapping>,
    client: Option<Box<dyn Client>>,
    scratch: ScratchTable,
    tables: HashMap<String, KnownTable>,
}

impl Checker {
    /// The mapping must be one that changes no table.
    pub fn new(endpoint: Endpoint, dialect: &'static dyn Dialect, mapping: Box<dyn Mapping>, is_strict: bool) -> Self {
        let scratch = ScratchTable::default();
        Self { endpoint, dialect, is_strict, mapping, client: None, scratch, tables: HashMap::new() }
    }

    /// After an error the connection is dropped. A lasting error concerns only the table at hand.
    fn with_client<T>(&mut self, work: impl FnOnce(&mut Self, &mut dyn Client) -> SqlResult<T>) -> Result<T> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                self.scratch = ScratchTable::default();
                self.dialect.connect(&mut self.endpoint, self.is_strict)?
            }
        };
        self.mapping.begin_batch();
        match work(self, &mut *client) {
            Ok(value) => {
                self.client = Some(client);
                Ok(value)
            }
            Err(SqlError { fault: Fault::Outage, message }) => Err(Error::retriable(message)),
            Err(error) => Err(Error::bad_record(error.message)),
        }
    }

    /// Returns `None` if the sink would write no row for the record.
    fn row(&mut self, client: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Option<(Rc<Target>, Cells)>> {
        match self.mapping.map(client, record)? {
            Action::Write(Write::Row(target, cells)) => {
                let is_by_key = matches!(target.operation, Operation::Upsert | Operation::Delete) && target.key_len > 0;
                if is_by_key { Ok(Some((target, cells))) } else { Err(SqlError::fatal("the sink does not upsert it")) }
            }
            Action::Write(Write::Table(_)) | Action::Skip(_) => Ok(None),
            Action::Reject(reason) => Err(SqlError::bad_row(reason)),
        }
    }

    fn learn_from(&mut self, client: &mut dyn Client, batch: &SinkBatch) -> SqlResult<Option<Destination>> {
        let mut rows = Vec::new();
        for record in batch.iter() {
            rows.extend(self.row(client, record)?);
        }
        let Some(((target, cells), others)) = rows.split_first() else { return Ok(None) };
        let mut unrepeatable = Vec::new();
        for (other_target, other_cells) in others {
            if other_target.table != target.table || other_cells.key(other_target.key_len) != cells.key(target.key_len)
            {
                return Err(SqlError::fatal("the same row does not always get the same table and key"));
            }
            for (at, column) in target.columns.iter().enumerate() {
                let other_at = other_target.columns.iter().position(|other| other.name == column.name);
                if other_at.is_none_or(|other_at| other_cells.get(other_at) != cells.get(at)) {
                    unrepeatable.push(column.name.clone());
                }
            }
        }
        let key = target.columns[..target.key_len].to_vec();
        let known = self.tables.entry(target.table.clone());
        let known = known.or_insert(KnownTable { key, unrepeatable_columns: Vec::new() });
        known.unrepeatable_columns.extend(unrepeatable.iter().cloned());
        Ok(Some(Destination { table: target.table.clone(), unrepeatable_columns: unrepeatable }))
    }

    fn compare_batch(&mut self, client: &mut dyn Client, batch: &SinkBatch, all: bool) -> SqlResult<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut groups = Vec::<(Rc<Target>, Vec<GivenRow>)>::new();
        for (index, record) in (0..).zip(batch.iter()) {
            match self.row(client, record) {
                Ok(Some((target, cells))) => {
                    let row = GivenRow::new(index, cells);
                    match groups.iter_mut().find(|(known, _)| Rc::ptr_eq(known, &target)) {
                        Some((_, rows)) => rows.push(row),
                        None => groups.push((target, vec![row])),
                    }
                }
                Ok(None) => {}
                Err(SqlError { fault: Fault::BadRow, message }) => {
                    findings.push(refusal(index, record, message));
                }
                Err(error) => return Err(error),
            }
        }
        for (target, rows) in &groups {
            let ignored = self.tables.get(&target.table).map_or(&[][..], |known| &known.unrepeatable_columns);
            let comparison = Comparison::new(self.dialect, target, ignored, all);
            self.scratch.prepare(client, self.dialect, target)?;
            for (index, reason) in comparison.run(client, rows, &mut findings)? {
                findings.extend(batch.iter().nth(index as usize).map(|record| refusal(index, record, reason)));
            }
        }
        Ok(findings)
    }

    /// The keys descend, so that rows which are added meanwhile cannot keep the listing from ending.
    fn keys_after(&self, client: &mut dyn Client, table: &str, after: &[String], max_keys: u32) -> SqlResult<Keys> {
        let known = self.tables.get(table).ok_or_else(|| SqlError::fatal("no record has named this table"))?;
        let key = Vec::from_iter(known.key.iter().map(|column| &**column));
        let mut condition = joined(&key, " AND ", |column| format!("{} IS NOT NULL", column.quoted));
        if !after.is_empty() {
            condition += &format!(" AND {}", self.dialect.keys_below(&key, after));
        }
        // Without a name of its own, a column of the result would take the table's column's place in the sorting.
        let text = |(at, column): (usize, &&Column)| {
            format!("{} AS ferrule_{at}", self.dialect.key_text(column, &column.quoted))
        };
        let texts = joined(key.iter().enumerate(), ", ", text);
        let order = joined(&key, ", ", |column| format!("{} DESC", self.dialect.key_order(column)));
        let rows = client
            .query(&format!("SELECT {texts} FROM {table} WHERE {condition} ORDER BY {order} LIMIT {max_keys}"))?;
        Ok(Keys {
            columns: key.iter().map(|column| column.name.clone()).collect(),
            values: rows.into_iter().flatten().map(Option::unwrap_or_default).collect(),
        })
    }
}

/// A record that makes no row is named by its own key.
fn refusal(index: u32, record: SinkRecord<'_>, reason: String) -> Finding {
    let key = vec![("key".into(), json(record.key()).unwrap_or_default())];
    Finding { index, verdict: Verdict::Refused, table: String::new(), key, details: vec![reason] }
}

impl RowChecker for Checker {
    fn learn(&mut self, batch: &SinkBatch) -> Result<Option<Destination>> {
        self.with_client(|this, client| this.learn_from(client, batch))
    }

    fn compare(&mut self, batch: &SinkBatch, all: bool) -> Result<Vec<Finding>> {
        self.with_client(|this, client| this.compare_batch(client, batch, all))
    }

    fn list_keys(&mut self, table: &str, after: &[String], max_keys: u32) -> Result<Keys> {
        self.with_client(|this, client| this.keys_after(client, table, after, max_keys))
    }
}
