//! Groups writes into few statements, keeping their order.

use std::rc::Rc;

use ferrule_lib_sql::{Client, SqlError, SqlResult, Statement};
use foldhash::HashMap;

use crate::dialect::Dialect;
use crate::model::{Cells, Operation, RowKey, Target, Write};

/// This is below MySQL's smallest default for `max_allowed_packet`.
const MAX_STATEMENT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each table's writes keep their order, but may overtake another table's.
    ByTable,
    /// All writes keep their order.
    Total,
}

/// Rows that one statement can write.
struct Group<'a> {
    target: &'a Rc<Target>,
    rows: Vec<&'a Cells>,
    max_rows: usize,
    /// The index in `rows` of each key.
    keys: HashMap<RowKey<'a>, usize>,
    bytes: usize,
}

impl<'a> Group<'a> {
    fn new(dialect: &dyn Dialect, target: &'a Rc<Target>) -> Self {
        let operation = target.operation;
        let max_rows = if operation.finds_row_by_values() { 1 } else { dialect.max_rows_per_statement(operation) };
        Self { target, rows: Vec::new(), max_rows, keys: HashMap::default(), bytes: 0 }
    }

    fn try_add(&mut self, target: &Rc<Target>, row: &'a Cells) -> bool {
        if !Rc::ptr_eq(self.target, target) || self.bytes >= MAX_STATEMENT_BYTES || self.rows.len() == self.max_rows {
            return false;
        }
        // One statement can change a row only once.
        let has_key = target.key_len > 0 && (target.operation != Operation::Insert || target.reduces);
        let end = self.rows.len();
        let index = if has_key { *self.keys.entry(row.key(target.key_len)).or_insert(end) } else { end };
        if index == end {
            self.rows.push(row);
        } else if target.reduces || target.operation == Operation::Delete {
            self.rows[index] = row;
        } else {
            return false;
        }
        self.bytes += row.bytes();
        true
    }
}

/// Statements that are yet to be sent.
struct Pipeline<'a, 'c> {
    client: &'c mut dyn Client,
    dialect: &'c dyn Dialect,
    statements: Vec<Statement<'a>>,
}

impl<'a> Pipeline<'a, '_> {
    /// Moves the groups into the pipeline.
    fn add(&mut self, groups: &mut Vec<Group<'a>>) -> SqlResult<()> {
        for Group { target, rows, .. } in groups.drain(..) {
            self.statements.push(self.dialect.write_rows(target, rows));
            if target.operation.finds_row_by_values() && self.send()? == 0 {
                return Err(SqlError::bad_row(
                    "the source's table has no key, and no row has the values from before this change. \
                     Give the source's table a primary key, or name its key in message.key.columns",
                ));
            }
        }
        Ok(())
    }

    /// Returns how many rows the last statement matched.
    fn send(&mut self) -> SqlResult<u64> {
        self.client.execute(&std::mem::take(&mut self.statements))
    }
}

pub fn run(client: &mut dyn Client, dialect: &dyn Dialect, writes: &[&Write], order: Order) -> SqlResult<()> {
    let mut pipeline = Pipeline { client, dialect, statements: Vec::new() };
    let mut groups = Vec::<Group<'_>>::new();
    // The index of each table's last group. Under a total order, all tables share one entry.
    let mut last_groups = HashMap::<&str, usize>::default();
    for write in writes {
        match write {
            Write::Table(sql) => {
                pipeline.add(&mut groups)?;
                pipeline.statements.push(sql.clone().into());
                last_groups.clear();
            }
            Write::Row(target, row) => {
                let table = if order == Order::ByTable { target.table.as_str() } else { "" };
                if let Some(&last) = last_groups.get(table)
                    && groups[last].try_add(target, row)
                {
                    continue;
                }
                last_groups.insert(table, groups.len());
                groups.push_mut(Group::new(dialect, target)).try_add(target, row);
            }
        }
    }
    pipeline.add(&mut groups)?;
    pipeline.send()?;
    Ok(())
}
