//! Reads the tables that the server has now.

pub mod binlog_filters;
pub mod cascades;
pub mod charsets;
pub mod labels;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::columns::definition::{Definition, TableId};
use crate::ddl;
use crate::server::Server;
use crate::state::SchemaHistory;

const MAX_TABLES: usize = 200_000;

pub struct Catalogue {
    /// Each database has its default character set and collation.
    pub databases: BTreeMap<String, [String; 2]>,
    pub tables: BTreeMap<TableId, CatalogueTable>,
}

pub struct CatalogueTable {
    pub estimated_rows: u64,
    /// The answer to `SHOW CREATE TABLE`, or nothing if it was not read.
    pub ddl: String,
    /// The definition, or the reason why there is none.
    pub definition: Result<Rc<Definition>, String>,
}

/// Returns the tables with their estimated numbers of rows.
pub fn list_tables(server: &mut Server) -> SqlResult<BTreeMap<TableId, u64>> {
    let sql = format!(
        "SELECT table_schema, table_name, table_rows FROM information_schema.tables \
         WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema <> 'performance_schema' LIMIT {}",
        MAX_TABLES + 1
    );
    let rows = server.client.rows(&sql)?;
    if rows.len() > MAX_TABLES {
        return Err(SqlError::fatal(format!(
            "the user sees over {MAX_TABLES} tables. Grant it SELECT on fewer databases"
        )));
    }
    Ok(rows
        .into_iter()
        .map(|[database, table, rows]| {
            (
                TableId { database: server.fold_name(database), table: server.fold_name(table) },
                rows.parse().unwrap_or(0),
            )
        })
        .collect())
}

pub fn tables_without_primary_key(server: &mut Server) -> SqlResult<BTreeSet<TableId>> {
    let mut tables = BTreeSet::from_iter(list_tables(server)?.into_keys());
    let sql =
        "SELECT DISTINCT table_schema, table_name FROM information_schema.statistics WHERE index_name = 'PRIMARY'";
    for [database, table] in server.client.rows(sql)? {
        tables.remove(&TableId { database: server.fold_name(database), table: server.fold_name(table) });
    }
    Ok(tables)
}

impl Catalogue {
    /// Lists all tables, and reads the definitions of those that are `wanted`.
    pub fn read(server: &mut Server, wanted: impl Fn(&TableId) -> bool) -> SqlResult<Self> {
        let databases = server.client.rows(
            "SELECT schema_name, default_character_set_name, default_collation_name FROM information_schema.schemata",
        )?;
        let databases: BTreeMap<_, _> = databases
            .into_iter()
            .map(|[name, charset, collation]| (server.fold_name(name), [charset, collation]))
            .collect();
        // The SQL mode changes how definitions are spelled.
        server.client.run("SET @ferrule_sql_mode = @@sql_mode, sql_mode = ''")?;
        let mut tables = BTreeMap::new();
        for (id, estimated_rows) in list_tables(server)? {
            let ddl = if wanted(&id) {
                match server.client.rows(&format!("SHOW CREATE TABLE {}", id.quoted())) {
                    Ok(mut rows) => Ok(rows.pop().map(|[_, ddl]| ddl).unwrap_or_default()),
                    Err(error) if error.fault == Fault::Outage => return Err(error),
                    Err(error) => Err(error.message),
                }
            } else {
                Err("it was not read".into())
            };
            let charset = databases.get(&id.database).map(|[charset, _]| charset.as_str());
            let definition = ddl.clone().and_then(|ddl| ddl::parse_create_table(&ddl, charset)).map(Rc::new);
            tables.insert(id, CatalogueTable { estimated_rows, ddl: ddl.unwrap_or_default(), definition });
        }
        server.client.run("SET sql_mode = @ferrule_sql_mode")?;
        Ok(Self { databases, tables })
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&TableId, &Rc<Definition>)> {
        self.tables.iter().filter_map(|(id, entry)| Some((id, entry.definition.as_ref().ok()?)))
    }

    pub fn add_missing_to(&self, history: &mut SchemaHistory) {
        for (database, [charset, _]) in &self.databases {
            if history.charset(database).is_none() {
                history.set_charset(database, Some(charset.clone()));
            }
        }
        for (id, entry) in &self.tables {
            if !history.has(id) || (history.get(id).is_none() && entry.definition.is_ok()) {
                history.set(id, entry.definition.clone().ok());
            }
        }
    }
}
