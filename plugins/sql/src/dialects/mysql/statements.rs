//! The statements of MySQL and MariaDB, which have their values in their text.

use ferrule_lib_sql::{Quoting, Statement};
use ferrule_sdk::prelude::json;

use super::{MySql, json_text};
use crate::dialect::{Statements, joined};
use crate::model::{Cells, Column, Kept, Operation, TableName, Target};

/// MySQL looks through all of an update's cases for each row.
const MAX_UPDATES: usize = 100;

/// Gives the value if the condition holds, and otherwise overflows. Plain SQL has no other way to raise an error.
fn guarded(condition: &str, value: &str) -> String {
    format!("IF(EXP(IF({condition}, 0, 1000)) > 0, {value}, NULL)")
}

fn cell(row: &Cells, at: usize) -> &str {
    row.get(at).unwrap_or("NULL")
}

/// A form of `value` that equals only the very same value, whatever the column's collation is.
pub fn exact_form(column: &Column, value: &str) -> String {
    match column.cast.as_str() {
        "json" => format!("CAST({value} AS JSON)"),
        _ if !column.compares_loosely => value.into(),
        "char" => format!("CAST(RTRIM(CONVERT({value} USING utf8mb4)) AS BINARY)"),
        _ => format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)"),
    }
}

fn is_same(column: &Column, value: &str) -> String {
    format!("{} <=> {}", exact_form(column, &column.quoted), exact_form(column, value))
}

fn matches_row(target: &Target, row: &Cells) -> String {
    let has_value = |at: usize| {
        let column = &target.columns[at];
        let is_equal = format!("{} = {}", column.quoted, cell(row, at));
        match target.operation {
            Operation::UpdateOne | Operation::DeleteOne if target.json_as_text.contains(&at) => {
                format!("({} OR {})", is_same(column, cell(row, at)), json_text::is_same(&column.quoted, cell(row, at)))
            }
            Operation::UpdateOne | Operation::DeleteOne => is_same(column, cell(row, at)),
            _ if target.has_exact_keys && column.compares_loosely => {
                format!("{is_equal} AND {}", is_same(column, cell(row, at)))
            }
            _ => is_equal,
        }
    };
    format!("({})", joined(0..target.key_len, " AND ", has_value))
}

fn matches_any_row(target: &Target, rows: &[&Cells]) -> String {
    let keys = &target.columns[..target.key_len];
    let is_among = |form: fn(&Column, &str) -> String| {
        let tuple = |row: &&Cells| format!("({})", joined(0..keys.len(), ",", |at| form(&keys[at], cell(row, at))));
        format!("({}) IN ({})", joined(keys, ", ", |key| form(key, &key.quoted)), joined(rows, ",", tuple))
    };
    // Only the plain comparison can use the index.
    let plain = is_among(|_, value| value.into());
    let is_loose = target.has_exact_keys && keys.iter().any(|key| key.compares_loosely);
    if is_loose { format!("{plain} AND {}", is_among(exact_form)) } else { plain }
}

/// Returns the expression for a column, which reads what the row keeps from the stored row.
fn value(target: &Target, row: &Cells, at: usize) -> String {
    let stored = || {
        let column = &target.columns[at].quoted;
        // MySQL reads the table that it changes only through a copy.
        let copy = format!(
            "(SELECT {column} FROM {} AS kept WHERE {} LIMIT 1) AS copy",
            target.table,
            matches_row(target, row)
        );
        let stored = format!("(SELECT * FROM {copy})");
        if target.needs_stored_row { guarded(&format!("(SELECT COUNT(*) FROM {copy}) > 0"), &stored) } else { stored }
    };
    let with_member = |document: String, member: &String| {
        let path = MySql.literal(&format!("$.{}", json!(member)));
        format!("JSON_SET({document}, {path}, JSON_EXTRACT({}, {path}))", stored())
    };
    target.kept.iter().fold(cell(row, at).into(), |value, kept| match kept {
        Kept::Column(column) if *column == at && target.key_len > 0 => stored(),
        Kept::Members(column, members) if *column == at => members.iter().fold(value, with_member),
        _ => value,
    })
}

/// An upsert would update any row that has one of its unique values, or a key that the collation takes for its own.
/// This assignment fails unless the row has exactly its key.
fn key_guard(target: &Target) -> Option<String> {
    let keys = || target.columns[..target.key_len].iter().filter(|key| !key.is_generated);
    let first = &keys().next().filter(|_| target.has_exact_keys)?.quoted;
    let is_own_row = joined(keys(), " AND ", |key| is_same(key, &format!("VALUES({})", key.quoted)));
    Some(format!("{first} = {}", guarded(&is_own_row, first)))
}

fn statement(target: &Target, rows: &[&Cells]) -> String {
    let Target { table, columns, key_len, .. } = target;
    let name = |at: usize| columns[at].quoted.clone();
    let written: Vec<_> = (0..columns.len()).filter(|at| !columns[*at].is_generated).collect();
    let changed = written.iter().copied().filter(|at| at >= key_len || *key_len == columns.len());
    let insert = || {
        let tuple = |row: &&Cells| format!("({})", joined(&written, ",", |at| value(target, row, *at)));
        format!("INSERT INTO {table} ({}) VALUES {}", joined(&written, ", ", |at| name(*at)), joined(rows, ",", tuple))
    };
    match target.operation {
        Operation::Insert => insert(),
        Operation::Upsert => {
            let changes = key_guard(target).into_iter().chain(changed.map(|at| format!("{0} = VALUES({0})", name(at))));
            format!("{} ON DUPLICATE KEY UPDATE {}", insert(), joined(changes, ", ", |change| change))
        }
        Operation::Update => {
            let cases = |at: usize| {
                joined(rows, " ", |row| format!("WHEN {} THEN {}", matches_row(target, row), value(target, row, at)))
            };
            let changes = joined(changed, ", ", |at| format!("{} = CASE {} END", name(at), cases(at)));
            format!("UPDATE {table} SET {changes} WHERE {}", matches_any_row(target, rows))
        }
        Operation::UpdateOne => {
            let changes = joined(changed, ", ", |at| format!("{} = {}", name(at), cell(rows[0], at)));
            format!("UPDATE {table} SET {changes} WHERE {} LIMIT 1", matches_row(target, rows[0]))
        }
        Operation::Delete => format!("DELETE FROM {table} WHERE {}", matches_any_row(target, rows)),
        Operation::DeleteOne => format!("DELETE FROM {table} WHERE {} LIMIT 1", matches_row(target, rows[0])),
    }
}

impl Statements for MySql {
    fn write_rows<'a>(&self, target: &Target, rows: Vec<&'a Cells>) -> Statement<'a> {
        statement(target, &rows).into()
    }

    fn max_rows_per_statement(&self, operation: Operation) -> usize {
        if operation == Operation::Update { MAX_UPDATES } else { usize::MAX }
    }

    /// `TRUNCATE` would end the transaction.
    fn empty_table(&self, table: &TableName) -> String {
        format!("DELETE FROM {}", table.quoted)
    }

    fn ignore_duplicate(&self, column: &str) -> String {
        format!("ON DUPLICATE KEY UPDATE {column} = {column}")
    }

    fn null_safe_equals(&self) -> &'static str {
        "<=>"
    }

    fn is_guard_error(&self, message: &str) -> bool {
        message.ends_with("(error 1690)")
    }

    fn explain_guard(&self, target: &Target) -> Option<String> {
        if target.operation != Operation::Upsert {
            return None;
        }
        let table = &target.table;
        let keys = joined(&target.columns[..target.key_len], ", ", |key| key.quoted.clone());
        Some(format!(
            "the row would overwrite another of {table}, which has the same value in a unique index, or a key \
             ({keys}) that the collation takes for equal. Drop that index, or give the key a binary collation"
        ))
    }
}
