//! Keeps two names from becoming one table or column, when they are cut, put in lower case, or lose their dots.
//!
//! The first name to use a table or a column owns it. Owners are stored in the database, where every task of every
//! connector finds them.

use std::collections::HashMap;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::dialect::{Dialect, InternalTypes};
use crate::tables::{FORMAT, FORMAT_COLUMN, Table};

const NAMES_TABLE: &str = "names.table";
/// A row whose column starts with this has the name that the column may have been given since.
const RENAMED: &str = "renamed from ";
const MAX_CACHED: usize = 100_000;

/// A quoted table and one of its columns. The table itself has the empty column.
type Object = (String, String);

#[derive(PartialEq, Eq)]
enum State {
    Unprepared,
    Ready,
    /// The user may not create or write the registry's table, or a verification must not.
    Denied,
}

pub struct NameRegistry {
    table: Table,
    state: State,
    owners: HashMap<Object, String>,
}

impl NameRegistry {
    pub fn key() -> Key {
        let about =
            "Records which topic's name each table was made from, so that no other gets it. Created if missing.";
        Key::new(NAMES_TABLE, KeyType::String, about).default("ferrule_names").non_empty()
    }

    pub fn new(config: &Config, dialect: &'static dyn Dialect) -> Self {
        let table = Table::new(dialect, config.text(NAMES_TABLE).unwrap_or_default());
        Self { table, state: State::Unprepared, owners: HashMap::new() }
    }

    /// From now on, only the names that this instance meets are kept apart.
    pub fn make_read_only(&mut self) {
        self.state = State::Denied;
    }

    /// Makes `name` the owner of a column, or of the table if `column` is empty. Fails if another name owns it.
    pub fn claim(&mut self, client: &mut dyn Client, table: &Table, column: &str, name: &str) -> SqlResult<()> {
        let object = (table.to_string(), column.to_owned());
        let owner = match self.owners.get(&object) {
            Some(owner) => owner.clone(),
            None => self.stored_owner(client, &object, name)?.unwrap_or_else(|| name.into()),
        };
        if owner == name {
            if self.owners.len() >= MAX_CACHED {
                self.owners.clear();
            }
            self.owners.insert(object, owner);
            return Ok(());
        }
        let (what, remedy) = match column {
            "" => (format!("the table {table}"), "Route one of them to another name, as with RegexRouter"),
            _ => (format!("the column {column} of {table}"), "Rename one of the fields, as with ReplaceField"),
        };
        Err(SqlError::fatal(format!(
            "{owner} and {name} would both be written to {what}. {remedy}. If {owner} is no longer in use, run \
             DELETE FROM {} WHERE {}",
            self.table,
            self.condition(&object)
        )))
    }

    /// Notes that the column `old` is called `new` if it is ever missing.
    pub fn note_rename(&mut self, client: &mut dyn Client, table: &Table, old: &str, new: &str) -> SqlResult<()> {
        let object = (table.to_string(), format!("{RENAMED}{old}"));
        if self.stored_owner(client, &object, new)?.is_some_and(|noted| noted != new) {
            let name = self.table.dialect.literal(new);
            client.run(&format!("UPDATE {} SET given_name = {name} WHERE {}", self.table, self.condition(&object)))?;
        }
        Ok(())
    }

    pub fn renamed_to(&mut self, client: &mut dyn Client, table: &Table, old: &str) -> SqlResult<Option<String>> {
        if self.state == State::Denied || self.table.columns(client)?.is_none() {
            return Ok(None);
        }
        let object = (table.to_string(), format!("{RENAMED}{old}"));
        match client.value(&format!("SELECT given_name FROM {} WHERE {}", self.table, self.condition(&object))) {
            Err(SqlError { fault: Fault::Denied, .. }) => Ok(None),
            name => Ok(Some(name?).filter(|name| !name.is_empty())),
        }
    }

    /// Returns the values of the registry's primary key, as SQL.
    fn primary_key(&self, (table, column): &Object) -> [String; 2] {
        [self.table.dialect.table_identity(table), self.table.dialect.literal(column)]
    }

    fn condition(&self, object: &Object) -> String {
        let [table, column] = self.primary_key(object);
        format!("table_name = {table} AND column_name = {column}")
    }

    /// Returns `None` if the registry's table cannot be used.
    fn stored_owner(&mut self, client: &mut dyn Client, object: &Object, name: &str) -> SqlResult<Option<String>> {
        if self.state == State::Denied {
            return Ok(None);
        }
        match self.store(client, object, name) {
            Err(SqlError { fault: Fault::Denied, message }) => {
                let consequence = "so only the names that this task meets are kept apart";
                runtime::log(Level::Warn, format!("{} cannot be used, {consequence}: {message}", self.table));
                self.state = State::Denied;
                Ok(None)
            }
            stored => stored.map(Some),
        }
    }

    /// Stores `name` as the owner unless there is one, and returns the owner.
    fn store(&mut self, client: &mut dyn Client, object: &Object, name: &str) -> SqlResult<String> {
        let table = &self.table;
        if self.state == State::Unprepared {
            let InternalTypes { key, text, .. } = table.dialect.internal_types();
            let columns = format!(
                "table_name {key} NOT NULL, column_name {key} NOT NULL, given_name {text} NOT NULL, \
                 PRIMARY KEY (table_name, column_name)"
            );
            table.refuse_newer_format(client, "TRUE")?;
            table.create_or_upgrade(client, &columns, &[FORMAT_COLUMN])?;
            self.state = State::Ready;
        }
        let values = format!("{}, {}, {FORMAT}", self.primary_key(object).join(", "), table.dialect.literal(name));
        table.insert_if_missing(client, "table_name, column_name, given_name, format", &values)?;
        client.value(&format!("SELECT given_name FROM {table} WHERE {}", self.condition(object)))
    }
}
