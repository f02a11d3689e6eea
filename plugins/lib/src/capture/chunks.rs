//! The SQL that cuts a table into ranges of its key.

use super::queue::Job;
use crate::sql::{Client, Dialect, Fault, SqlError, SqlResult};

/// How a column's value is kept as text, so that it compares as the column sorts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyForm {
    Text,
    Number,
    /// MySQL's enums, sets and bits.
    Ordinal,
    /// MySQL shows only six digits of a FLOAT.
    Float,
    Binary,
}

pub struct KeyColumn {
    pub name: String,
    pub form: KeyForm,
    pub is_optional: bool,
}

/// A table as it is now.
pub struct Target {
    pub dialect: Dialect,
    /// What follows FROM.
    pub relation: String,
    pub columns: Vec<KeyColumn>,
    pub key: Vec<String>,
    pub estimated_rows: Option<u64>,
}

pub(super) struct Ranges<'a> {
    target: &'a Target,
    key: Vec<&'a KeyColumn>,
    filter: Option<String>,
}

impl<'a> Ranges<'a> {
    pub(super) fn new(target: &'a Target, job: &Job) -> SqlResult<Self> {
        let column = |name: &String| {
            let named = |is_same: fn(&str, &str) -> bool| {
                target.columns.iter().find(|column| is_same(&column.name, name.trim_matches(['"', '`'])))
            };
            named(str::eq)
                .or(named(str::eq_ignore_ascii_case))
                .ok_or_else(|| SqlError::new(Fault::Shape, format!("it has no column {name}")))
        };
        let key = job
            .surrogate_key
            .as_ref()
            .map_or(&target.key[..], std::slice::from_ref)
            .iter()
            .map(column)
            .collect::<SqlResult<Vec<_>>>()?;
        if key.is_empty() {
            return Err(SqlError::new(
                Fault::Other,
                "it has no key. Signal with a surrogate-key, or for a blocking snapshot",
            ));
        }
        // On a line of its own, since it may end in a comment.
        Ok(Self { target, key, filter: job.filter.as_ref().map(|filter| format!("({filter}\n)")) })
    }

    pub(super) fn columns(&self) -> Vec<String> {
        self.key.iter().map(|column| column.name.clone()).collect()
    }

    fn name(&self, column: &KeyColumn) -> String {
        self.target.dialect.name(&column.name)
    }

    /// `sign` is `>` or `<=`.
    fn compared(&self, sign: &str, key: &[String]) -> String {
        let dialect = self.target.dialect;
        let literal = |(column, value): (&&KeyColumn, &String)| match column.form {
            KeyForm::Binary if value.bytes().all(|byte| byte.is_ascii_hexdigit()) => format!("X'{value}'"),
            KeyForm::Float if value.parse::<f64>().is_ok() && !value.contains('e') => format!("{value}e0"),
            KeyForm::Number | KeyForm::Ordinal | KeyForm::Float if value.parse::<f64>().is_ok() => value.clone(),
            _ => dialect.text(value),
        };
        let (names, values) = (
            Vec::from_iter(self.key.iter().map(|column| self.name(column))),
            Vec::from_iter(self.key.iter().zip(key).map(literal)),
        );
        if dialect == Dialect::Postgres {
            return format!("({}) {sign} ({})", names.join(", "), values.join(", "));
        }
        // MySQL uses no index for a comparison of rows.
        names.iter().zip(&values).rev().fold(String::new(), |rest, (name, value)| match rest.is_empty() {
            true => format!("({name} {sign} {value})"),
            false => format!("({name} {} {value} OR {name} = {value} AND {rest})", &sign[..1]),
        })
    }

    /// An empty key is no bound.
    pub(super) fn between(&self, after: &[String], up_to: &[String]) -> String {
        let bounds = [(">", after), ("<=", up_to)].into_iter().filter(|(_, key)| !key.is_empty());
        let parts = Vec::from_iter(bounds.map(|(sign, key)| self.compared(sign, key)).chain(self.filter.clone()));
        if parts.is_empty() { "TRUE".into() } else { parts.join(" AND ") }
    }

    pub(super) fn order(&self, direction: &str) -> String {
        Vec::from_iter(self.key.iter().map(|column| self.name(column) + direction)).join(", ")
    }

    fn key_at(
        &self,
        client: &mut dyn Client,
        condition: &str,
        direction: &str,
        skipped: u32,
    ) -> SqlResult<Option<Vec<String>>> {
        let shown = |(at, column): (usize, &&KeyColumn)| {
            let name = self.name(column);
            match column.form {
                KeyForm::Text | KeyForm::Number => format!("{name} AS ferrule_{at}"),
                KeyForm::Ordinal => format!("CAST({name} AS UNSIGNED)"),
                KeyForm::Float => format!("{name} + 0e0"),
                KeyForm::Binary => format!("HEX({name})"),
            }
        };
        let (shown, order) = (Vec::from_iter(self.key.iter().enumerate().map(shown)).join(", "), self.order(direction));
        let sql = format!(
            "SELECT {shown} FROM {} WHERE {condition} ORDER BY {order} LIMIT 1 OFFSET {skipped}",
            self.target.relation
        );
        Ok(client.query(&sql)?.pop().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()))
    }

    /// `None` if there are no rows.
    pub(super) fn last_key(&self, client: &mut dyn Client) -> SqlResult<Option<Vec<String>>> {
        let all = self.between(&[], &[]);
        for column in self.key.iter().filter(|column| column.is_optional) {
            if self.key_at(client, &format!("{all} AND {} IS NULL", self.name(column)), "", 0)?.is_some() {
                return Err(SqlError::new(
                    Fault::Other,
                    format!("its key {} has nulls. Signal with another surrogate-key", column.name),
                ));
            }
        }
        self.key_at(client, &all, " DESC", 0)
    }

    /// A chunk ends at a value, so rows that share a key are never torn apart.
    pub(super) fn chunk_end(&self, client: &mut dyn Client, job: &Job, rows: u32) -> SqlResult<Vec<String>> {
        let end = self.key_at(client, &self.between(&job.sent_key, &job.last_key), "", rows - 1)?;
        Ok(end.unwrap_or_else(|| job.last_key.clone()))
    }
}
