//! Drops `NOT NULL` from a column whose field has become optional, or has gone.

use std::rc::Rc;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::runtime::{self, Level};

use super::table::Table;
use crate::model::{Cells, Column, Operation, Target};

/// A column that has refused a row because it is `NOT NULL`.
pub struct RequiredColumn {
    table: Table,
    column: Rc<Column>,
}

fn leaves_null(target: &Target, cells: &Cells, column: &Column) -> bool {
    let inserts = matches!(target.operation, Operation::Insert | Operation::Upsert);
    // A change that finds its row by its old values has each column twice, and the new value last.
    match target.columns.iter().rposition(|written| written.name == column.name) {
        // A placeholder is no null, and a key is never relaxed.
        Some(index) => index >= target.key_len && target.kept.is_empty() && cells.get(index).is_none(),
        None => inserts && !column.has_default && !column.is_generated,
    }
}

impl Table {
    /// Finds the column that `message` blames, if one of these rows of the table has no value for it.
    pub fn required_column(
        &self,
        client: &mut dyn Client,
        rows: &[(&Target, &Cells)],
        message: &str,
    ) -> SqlResult<Option<RequiredColumn>> {
        let all = self.columns(client)?.map(|columns| columns.all).unwrap_or_default();
        let mut blamed =
            all.into_iter().filter(|column| !column.is_nullable && self.dialect.is_null_violation(message, column));
        let column = blamed.find(|column| rows.iter().any(|(target, cells)| leaves_null(target, cells, column)));
        Ok(column.map(|column| RequiredColumn { table: self.clone(), column }))
    }
}

impl RequiredColumn {
    pub fn statement(&self, client: &mut dyn Client) -> SqlResult<String> {
        let Self { table, column } = self;
        Ok(format!("ALTER TABLE {table} {}", table.dialect.drop_not_null(client, &table.name, column)?))
    }

    /// Returns whether the column takes nulls now. No transaction may be open.
    pub fn allow_nulls(&self, client: &mut dyn Client) -> SqlResult<bool> {
        let outcome = self.lock_and_alter(client);
        if let Err(outage @ SqlError { fault: Fault::Outage, .. }) = outcome {
            return Err(outage);
        }
        client.query(self.table.dialect.unlock_table())?;
        if let Err(error) = &outcome {
            runtime::log(
                Level::Warn,
                format!("{} of {} stays NOT NULL: {}", self.column.quoted, self.table, error.message),
            );
        }
        Ok(outcome.unwrap_or(false))
    }

    /// The column is read again under the lock, since another task may have changed it.
    fn lock_and_alter(&self, client: &mut dyn Client) -> SqlResult<bool> {
        let table = &self.table;
        let current = |client: &mut dyn Client| {
            SqlResult::Ok(table.columns(client)?.and_then(|columns| columns.get(&self.column.name).cloned()))
        };
        client.query(&table.dialect.lock_table(&table.name))?;
        if let Some(column) = current(client)?.filter(|column| !column.is_nullable) {
            let sql = Self { table: table.clone(), column }.statement(client)?;
            client.run(&sql)?;
            runtime::log(Level::Info, format!("ran {sql}"));
        }
        Ok(current(client)?.is_some_and(|column| column.is_nullable))
    }
}
