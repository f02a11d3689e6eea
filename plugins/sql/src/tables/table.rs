//! A table of one database, and its columns.

use std::fmt;
use std::rc::Rc;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};

use crate::dialect::{Dialect, joined};
use crate::model::{Column, TableName};

/// It is displayed as its quoted name.
#[derive(Clone)]
pub struct Table {
    pub dialect: &'static dyn Dialect,
    pub name: TableName,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.quoted)
    }
}

impl Table {
    /// `dotted` is the table's name, after its schema's and a dot if it has one. Its letter case is kept.
    pub fn new(dialect: &'static dyn Dialect, dotted: &str) -> Self {
        let mut names: Vec<_> = dotted.split('.').map(|name| dialect.truncate_name(name).to_owned()).collect();
        let quoted = joined(&names, ".", |name| dialect.identifier(name));
        let unqualified = names.pop().unwrap_or_default();
        Self { dialect, name: TableName { schema: names.pop(), unqualified, quoted } }
    }

    /// Returns `None` if there is no such table.
    pub fn columns(&self, client: &mut dyn Client) -> SqlResult<Option<Columns>> {
        let all: Vec<_> = self.dialect.columns(client, &self.name)?.into_iter().map(Rc::new).collect();
        Ok((!all.is_empty()).then_some(Columns { dialect: self.dialect, all, former_names: Vec::new() }))
    }

    pub fn has_column(&self, client: &mut dyn Client, name: &str) -> SqlResult<bool> {
        Ok(self.columns(client)?.is_some_and(|columns| columns.get(name).is_some()))
    }

    /// `definition` is all that follows the table's name in the statement.
    pub fn create(&self, client: &mut dyn Client, definition: &str) -> SqlResult<Columns> {
        self.run_ddl(client, &format!("CREATE TABLE {self} {definition}"), None)
    }

    /// `definition` starts with the column's name, as it is written in SQL.
    pub fn add_column(&self, client: &mut dyn Client, name: &str, definition: &str) -> SqlResult<Columns> {
        self.run_ddl(client, &format!("ALTER TABLE {self} ADD COLUMN {definition}"), Some(name))
    }

    /// Another task may be doing the same, so a failure counts only if the table or its new column is still missing.
    pub fn run_ddl(&self, client: &mut dyn Client, sql: &str, new_column: Option<&str>) -> SqlResult<Columns> {
        let failure = match client.query(sql) {
            Err(outage @ SqlError { fault: Fault::Outage, .. }) => return Err(outage),
            Err(failure) => failure,
            Ok(_) => SqlError::fatal("it cannot be found afterwards"),
        };
        let fault = if failure.fault == Fault::Denied { Fault::Denied } else { Fault::Other };
        self.columns(client)?
            .filter(|columns| new_column.is_none_or(|name| columns.get(name).is_some()))
            .ok_or_else(|| SqlError::new(fault, format!("{}\nThe statement was: {sql}", failure.message)))
    }
}

pub struct Columns {
    dialect: &'static dyn Dialect,
    /// They are in the table's order.
    pub all: Vec<Rc<Column>>,
    former_names: Vec<(String, Rc<Column>)>,
}

impl Columns {
    /// Lets `get` find a column by a name that it had before.
    pub fn add_former_name(&mut self, name: String, column: Rc<Column>) {
        self.former_names.push((name, column));
    }

    /// Finds the column that the database would find by this name, or one that had the name before.
    pub fn get(&self, name: &str) -> Option<&Rc<Column>> {
        let exact = self.all.iter().find(|column| column.name == name);
        let former = || self.former_names.iter().find(|(former, _)| former == name).map(|(_, column)| column);
        exact.or_else(former).or_else(|| {
            let wanted = self.dialect.column_identity(name);
            self.all.iter().find(|column| self.dialect.column_identity(&column.name) == wanted)
        })
    }
}
