//! The SQL that cuts a table into ranges of its key, for an incremental snapshot.

use std::rc::Rc;

use ferrule_lib_capture_driver::Job;
use ferrule_lib_capture_relational::Table;
use ferrule_lib_sql::Client;
use ferrule_sdk::prelude::*;

use crate::dialect::Dialect;

/// How the value of a key's column is kept as text, so that it still compares as the column sorts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyForm {
    Text,
    Number,
    /// MySQL's enums, sets and bits sort by their number.
    Ordinal,
    /// MySQL shows only six digits of a FLOAT, unless it is made a DOUBLE.
    Float,
    /// MySQL's binary strings are kept as hexadecimal digits.
    Binary,
}

/// A column that a table's key, or a signal's surrogate key, may name.
pub struct KeyColumn {
    pub name: String,
    pub form: KeyForm,
    pub is_optional: bool,
}

/// A table as it is now.
pub struct KeyedTable {
    pub dialect: &'static dyn Dialect,
    /// What follows FROM.
    pub relation: String,
    pub columns: Vec<KeyColumn>,
    pub key: Vec<String>,
    /// The topic and the schemas of its events.
    pub events: Rc<Table>,
    pub estimated_rows: Option<u64>,
}

impl KeyedTable {
    pub(crate) fn column(&self, name: &str) -> Result<&KeyColumn> {
        let unquoted = name.trim_matches(['"', '`']);
        let exact = self.columns.iter().find(|column| column.name == unquoted);
        let in_any_case = || self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(unquoted));
        exact.or_else(in_any_case).ok_or_else(|| Error::fatal(format!("it has no column {name}")))
    }
}

pub struct KeyRanges<'a> {
    table: &'a KeyedTable,
    key: Vec<&'a KeyColumn>,
    filter: Option<String>,
}

impl<'a> KeyRanges<'a> {
    pub fn new(table: &'a KeyedTable, job: &Job) -> Result<Self> {
        let names = job.surrogate_key.as_ref().map_or(&table.key[..], std::slice::from_ref);
        let key = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        if key.is_empty() {
            return Err(Error::fatal("it has no key. Signal with a surrogate-key, or for a blocking snapshot"));
        }
        // The parenthesis closes on a new line, since the filter may end in a comment.
        Ok(Self { table, key, filter: job.filter.as_ref().map(|filter| format!("({filter}\n)")) })
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|column| column.name.clone()).collect()
    }

    /// The highest key, or `None` if there are no rows.
    pub fn last_key(&self, client: &mut dyn Client) -> Result<Option<Vec<String>>> {
        let all = self.between(&[], &[]);
        for column in self.key.iter().filter(|column| column.is_optional) {
            if self.key_at(client, &format!("{all} AND {} IS NULL", self.quoted(column)), "", 0)?.is_some() {
                let name = &column.name;
                return Err(Error::fatal(format!("its key {name} has nulls. Signal with another surrogate-key")));
            }
        }
        self.key_at(client, &all, " DESC", 0)
    }

    /// The key at which the job's next chunk ends. Rows that share a key are thus always in the same chunk.
    pub fn chunk_end(&self, client: &mut dyn Client, job: &Job, rows: u32) -> Result<Vec<String>> {
        let end = self.key_at(client, &self.between(&job.sent_key, &job.last_key), "", rows - 1)?;
        Ok(end.unwrap_or_else(|| job.last_key.clone()))
    }

    /// What follows WHERE in the query for the rows of one chunk.
    pub fn chunk_clauses(&self, after: &[String], up_to: &[String]) -> String {
        format!("{} ORDER BY {}", self.between(after, up_to), self.order(""))
    }

    fn quoted(&self, column: &KeyColumn) -> String {
        self.table.dialect.quoting().identifier(&column.name)
    }

    fn literal(&self, column: &KeyColumn, value: &str) -> String {
        let is_number = value.parse::<f64>().is_ok();
        match column.form {
            KeyForm::Binary if value.bytes().all(|byte| byte.is_ascii_hexdigit()) => format!("X'{value}'"),
            KeyForm::Float if is_number && !value.contains('e') => format!("{value}e0"),
            KeyForm::Number | KeyForm::Ordinal | KeyForm::Float if is_number => value.into(),
            _ => self.table.dialect.quoting().literal(value),
        }
    }

    /// The condition for the filter's rows between two keys. An empty key is no bound.
    fn between(&self, after: &[String], up_to: &[String]) -> String {
        let columns = Vec::from_iter(self.key.iter().map(|column| self.quoted(column)));
        let mut conditions = Vec::new();
        for (operator, key) in [(">", after), ("<=", up_to)].into_iter().filter(|(_, key)| !key.is_empty()) {
            let values = Vec::from_iter(self.key.iter().zip(key).map(|(column, value)| self.literal(column, value)));
            conditions.push(self.table.dialect.compare_keys(&columns, operator, &values));
        }
        conditions.extend(self.filter.clone());
        if conditions.is_empty() { "TRUE".into() } else { conditions.join(" AND ") }
    }

    fn order(&self, direction: &str) -> String {
        Vec::from_iter(self.key.iter().map(|column| self.quoted(column) + direction)).join(", ")
    }

    /// The key of the first row that meets the condition, after `skipped` such rows.
    fn key_at(
        &self,
        client: &mut dyn Client,
        condition: &str,
        direction: &str,
        skipped: u32,
    ) -> Result<Option<Vec<String>>> {
        let select = |(at, column): (usize, &&KeyColumn)| {
            let name = self.quoted(column);
            match column.form {
                KeyForm::Text | KeyForm::Number => format!("{name} AS ferrule_{at}"),
                KeyForm::Ordinal => format!("CAST({name} AS UNSIGNED)"),
                KeyForm::Float => format!("{name} + 0e0"),
                KeyForm::Binary => format!("HEX({name})"),
            }
        };
        let selected = Vec::from_iter(self.key.iter().enumerate().map(select)).join(", ");
        let relation = &self.table.relation;
        let order = self.order(direction);
        let sql =
            format!("SELECT {selected} FROM {relation} WHERE {condition} ORDER BY {order} LIMIT 1 OFFSET {skipped}");
        Ok(client.query(&sql)?.pop().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()))
    }
}
