//! Adds to the database's reason for refusing a row what it leaves out: the table, the column and the remedy.

use ferrule_lib_sql::{Client, SqlResult};

use crate::dialect::Dialect;
use crate::model::{Cells, Target};

/// A transaction must be open.
pub fn explain(
    client: &mut dyn Client,
    dialect: &dyn Dialect,
    target: &Target,
    row: &Cells,
    reason: &str,
) -> SqlResult<String> {
    if dialect.is_guard_error(reason) {
        if target.needs_stored_row {
            return Ok(target.missing_row_reason());
        }
        if let Some(explanation) = dialect.explain_guard(target) {
            return Ok(explanation);
        }
    }
    let table = &target.table;
    Ok(match dialect.find_refused_column(client, target, row, reason)?.map(|index| &target.columns[index]) {
        Some(column) => format!("column {} of {table}, of type {}: {reason}", column.quoted, column.declared),
        None => format!("table {table}: {reason}"),
    })
}
