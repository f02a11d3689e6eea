//! Writes the rows of one target to a temporary table, and joins that with the real one.

use std::rc::Rc;

use ferrule_lib_sql::{Client, Fault, Row, SqlError, SqlResult};
use ferrule_sdk::verification::{Finding, Verdict};

use crate::dialect::{Dialect, joined};
use crate::model::{Cells, Column, Limits, Operation, Target, Write};
use crate::writer::{Order, run_writes};

const SCRATCH_TABLE: &str = "ferrule_compared";
/// This column of the temporary table has the index of each row's record.
const ROW_COLUMN: &str = "ferrule_row";

/// The connection's one temporary table.
#[derive(Default)]
pub struct ScratchTable {
    created_by: Vec<String>,
    column_types: Vec<String>,
}

impl ScratchTable {
    /// Gives the table the target's columns, unless it has them.
    pub fn prepare(&mut self, client: &mut dyn Client, dialect: &dyn Dialect, target: &Target) -> SqlResult<()> {
        let statements = dialect.create_scratch_table(SCRATCH_TABLE, target, ROW_COLUMN);
        let column_types = Vec::from_iter(target.columns.iter().map(|column| column.declared.clone()));
        if self.created_by == statements && self.column_types == column_types {
            return Ok(());
        }
        for sql in &statements {
            client.query(sql).map_err(|error| match error.fault {
                Fault::Denied => {
                    let remedy = "The sink's user must be allowed to read the table, and to create temporary tables";
                    SqlError { message: format!("{}. {remedy}", error.message), ..error }
                }
                _ => error,
            })?;
        }
        *self = Self { created_by: statements, column_types };
        Ok(())
    }
}

pub struct GivenRow {
    index: u32,
    cells: Cells,
}

impl GivenRow {
    pub fn new(index: u32, mut cells: Cells) -> Self {
        cells.push(&index.to_string());
        Self { index, cells }
    }
}

pub struct Comparison<'a> {
    dialect: &'static dyn Dialect,
    target: &'a Target,
    /// This inserts into the temporary table.
    scratch: Rc<Target>,
    /// These are the indices of the columns whose values are compared.
    compared: Vec<usize>,
    reports_all: bool,
}

fn row_column() -> Column {
    Column {
        name: ROW_COLUMN.into(),
        quoted: ROW_COLUMN.into(),
        cast: "integer".into(),
        declared: "integer".into(),
        limits: Limits::AnyDecimal,
        may_widen: false,
        is_nullable: false,
        has_default: false,
        is_generated: false,
        is_identity: false,
        compares_loosely: false,
        replaces_null: false,
    }
}

impl<'a> Comparison<'a> {
    pub fn new(dialect: &'static dyn Dialect, target: &'a Target, ignored: &[String], reports_all: bool) -> Self {
        let writable = target.columns.iter().map(|column| Column { is_generated: false, ..Column::clone(column) });
        let scratch = Target {
            table: SCRATCH_TABLE.into(),
            operation: Operation::Insert,
            columns: writable.chain([row_column()]).map(Rc::new).collect(),
            key_len: 0,
            reduces: false,
            kept: Vec::new(),
            needs_stored_row: false,
            ..target.clone()
        };
        let compared = (target.key_len..target.columns.len()).filter(|at| !ignored.contains(&target.columns[*at].name));
        Self { dialect, target, scratch: scratch.into(), compared: compared.collect(), reports_all }
    }

    /// Adds the findings. Returns the index of each record whose row the server refuses, with the reason.
    pub fn run(
        &self,
        client: &mut dyn Client,
        rows: &[GivenRow],
        findings: &mut Vec<Finding>,
    ) -> SqlResult<Vec<(u32, String)>> {
        self.dialect.begin(client)?;
        let writes = Vec::from_iter(rows.iter().map(|row| Write::Row(self.scratch.clone(), row.cells.clone())));
        let written = run_writes(client, self.dialect, &Vec::from_iter(&writes), Order::Total);
        let reason = match written.and_then(|()| client.query(&self.query()).map_err(without_values)) {
            Ok(answer) => {
                self.dialect.end_transaction(client, self.dialect.end_comparison())?;
                findings.extend(answer.into_iter().map(|row| self.finding(row)));
                return Ok(Vec::new());
            }
            Err(SqlError { fault: Fault::BadRow, message }) => message,
            Err(error) => return Err(error),
        };
        self.dialect.end_transaction(client, "ROLLBACK")?;
        if let [row] = rows {
            return Ok(vec![(row.index, reason)]);
        }
        let (first, second) = rows.split_at(rows.len() / 2);
        Ok([self.run(client, first, findings)?, self.run(client, second, findings)?].concat())
    }

    /// Each row of the answer has the record's index, whether it has a stored row, its key, and whether each compared
    /// column is the same.
    fn query(&self) -> String {
        let Self { dialect, target, .. } = self;
        let [given, stored] = ["given", "stored"].map(|name| dialect.identifier(name));
        let key = &target.columns[..target.key_len];
        let is_stored = format!("{stored}.{} IS NOT NULL", key[0].quoted);
        let same_values = Vec::from_iter(self.compared.iter().map(|at| dialect.has_same_value(target, *at)));
        let is_reported = match target.operation {
            _ if self.reports_all => "TRUE".into(),
            Operation::Delete => is_stored.clone(),
            _ => {
                format!("({}) IS NOT TRUE", joined([&is_stored].into_iter().chain(&same_values), " AND ", Clone::clone))
            }
        };
        let mut selected = vec![format!("{given}.{ROW_COLUMN}"), is_stored];
        selected.extend(key.iter().map(|column| dialect.key_text(column, &format!("{given}.{}", column.quoted))));
        selected.extend(same_values);
        format!(
            "SELECT {} FROM {SCRATCH_TABLE} AS {given} LEFT JOIN {} AS {stored} ON {} WHERE {is_reported}",
            selected.join(", "),
            target.table,
            joined(0..target.key_len, " AND ", |at| dialect.has_same_key(target, at))
        )
    }

    fn finding(&self, row: Row) -> Finding {
        let Target { columns, key_len, operation, table, .. } = self.target;
        let mut values = row.into_iter().map(Option::unwrap_or_default);
        let index = values.next().and_then(|index| index.parse().ok()).unwrap_or(u32::MAX);
        let is_stored = values.next().is_some_and(|flag| self.dialect.is_true(&flag));
        let key = columns[..*key_len].iter().map(|column| column.name.clone()).zip(&mut values).collect();
        let differing =
            self.compared.iter().zip(values).filter(|(_, is_same)| is_stored && !self.dialect.is_true(is_same));
        let details = Vec::from_iter(differing.map(|(at, _)| columns[*at].name.clone()));
        let verdict = match (operation, is_stored) {
            (Operation::Delete, true) => Verdict::Extra,
            (Operation::Delete, false) => Verdict::Absent,
            (_, false) => Verdict::Missing,
            _ if details.is_empty() => Verdict::Same,
            _ => Verdict::Different,
        };
        Finding { index, verdict, table: table.clone(), key, details }
    }
}

/// The error of a query may quote a value, such as text that should be JSON and is not.
fn without_values(error: SqlError) -> SqlError {
    if error.fault == Fault::BadRow { SqlError::bad_row("a stored value is not valid for its field") } else { error }
}
