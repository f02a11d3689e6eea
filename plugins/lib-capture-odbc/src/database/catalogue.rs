//! Reads the tables and their columns from the database's catalogue.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_sdk::odbc::Form::{Integer, Text};
use ferrule_sdk::odbc::{Datum as Sql, Session};
use ferrule_sdk::prelude::*;

use super::definition::{ColumnDefinition, TableDefinition};
use super::dialect::Dialect;
use super::query::{all_rows, for_each_row};

const MAX_TABLES: usize = 10_000;
const TABLES_PER_QUERY: usize = 200;

pub struct ListedTable {
    pub definition: TableDefinition,
    pub estimated_rows: u64,
}

/// The tables whose schema and name are wanted, with their columns, in the order of their names.
pub fn list_tables(
    dialect: &dyn Dialect,
    session: &mut Session,
    is_wanted: &dyn Fn(&str, &str) -> bool,
) -> Result<Vec<ListedTable>> {
    let mut tables = Vec::new();
    for_each_row(session, dialect.info().tables_query, &[], &[Text, Text, Integer, Integer], |row| {
        if !is_wanted(row[0].text(), row[1].text()) {
            return Ok(());
        }
        if tables.len() == MAX_TABLES {
            let message = format!("a connector captures at most {MAX_TABLES} tables. Narrow table.include.list");
            return Err(Error::bad_config(message));
        }
        let mut definition = TableDefinition::named(row[0].text(), row[1].text());
        definition.has_children = row[3].integer() == Some(1);
        tables.push(ListedTable { definition, estimated_rows: row[2].integer().unwrap_or(0).max(0) as u64 });
        Ok(())
    })?;
    check_names_differ(&tables)?;
    tables.sort_by_cached_key(|table| (table.definition.schema.clone(), table.definition.table.clone()));
    describe_tables(dialect, session, tables.iter_mut().map(|table| &mut table.definition).collect())?;
    tables.retain(|table| !table.definition.columns.is_empty());
    Ok(tables)
}

/// A dot within a name can give two tables the same qualified name.
fn check_names_differ(tables: &[ListedTable]) -> Result<()> {
    let mut names = BTreeSet::new();
    for ListedTable { definition, .. } in tables {
        if !names.insert(definition.name()) {
            return Err(Error::bad_config(format!(
                "{} and another table are both called {}. Rename one, or leave its schema out by schema.exclude.list",
                definition.sql_name(),
                definition.name()
            )));
        }
    }
    Ok(())
}

/// Replaces the tables' columns with those that they have now. A table that does not exist has none.
pub fn describe_tables(
    dialect: &dyn Dialect,
    session: &mut Session,
    mut tables: Vec<&mut TableDefinition>,
) -> Result<()> {
    tables.sort_by(|a, b| a.schema.cmp(&b.schema));
    for group in tables.chunk_by_mut(|a, b| a.schema == b.schema).flat_map(|all| all.chunks_mut(TABLES_PER_QUERY)) {
        let names = std::iter::once(&group[0].schema).chain(group.iter().map(|table| &table.table));
        let names = Vec::from_iter(names.map(|name| Sql::from(name.as_str())));
        let sql = dialect.columns_query(&vec!["?"; group.len()].join(", "));
        let mut columns = BTreeMap::<String, Vec<ColumnDefinition>>::new();
        for row in all_rows(session, &sql, &names, &[Text, Text, Text, Integer, Integer, Integer, Integer])? {
            let count = |at: usize| row[at].integer().and_then(|number| number.try_into().ok());
            columns.entry(row[0].text().into()).or_default().push(ColumnDefinition {
                name: row[1].text().into(),
                type_name: row[2].text().to_ascii_uppercase(),
                length: count(3),
                scale: row[4].integer().map(|scale| scale as i32),
                is_optional: count(5) == Some(1),
                place_in_key: count(6),
            });
        }
        for table in group {
            table.columns = columns.get(&table.table).cloned().unwrap_or_default();
        }
    }
    Ok(())
}
