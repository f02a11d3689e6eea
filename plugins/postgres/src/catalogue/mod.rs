//! Reads tables and types from the server's catalogue.

pub mod added_columns;
pub mod generation;
pub mod publication;
pub mod publication_plan;
pub mod routing;

use std::rc::Rc;

use ferrule_lib_sql::{PostgresQuoting, Quoting, SqlResult};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::columns::definition::{Attribute, DataType};
use crate::server::Server;
use crate::settings::Settings;

/// Objects with this id or a higher one were created by a user, and may change.
pub const FIRST_USER_OID: u32 = 16_384;
const KNOWN_EXTENSIONS: &str = "'citext', 'hstore', 'isn', 'ltree', 'postgis', 'vector'";

/// What the log has of a row that is updated or deleted. The server writes each kind as a letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaIdentity {
    /// The primary key.
    #[serde(rename = "d")]
    Default,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[default]
    #[serde(rename = "n")]
    Nothing,
}

/// A table without its columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableInfo {
    pub oid: u32,
    pub schema: String,
    pub table: String,
    pub estimated_rows: u64,
    pub is_partitioned: bool,
    pub is_logged: bool,
    pub identity: ReplicaIdentity,
    /// The columns of the primary key, or else those of the replica identity's index.
    pub key: Vec<String>,
    /// The tables that it is a partition of, the nearest first.
    pub ancestors: Vec<u32>,
    /// The names of its ancestors, or of the tables that it inherits from.
    pub parents: Vec<String>,
    /// The columns of its deferrable primary key and unique constraints.
    pub deferrable: Vec<String>,
    #[serde(default)]
    pub selection: Selection,
}

/// The rows and columns of a table that the publication lets through, and that a snapshot may therefore read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// The condition for a query on the table itself.
    pub condition: Option<String>,
    /// The distinct row filters of its partitions. `None` stands for those that have no filter.
    pub row_filters: Vec<Option<String>>,
    pub columns: Option<Vec<String>>,
    pub has_stored_columns: bool,
    pub has_virtual_columns: bool,
    /// The names of the partitions whose rows it has.
    pub partitions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub info: TableInfo,
    pub attributes: Vec<Attribute>,
    pub money_scale: usize,
}

impl TableInfo {
    pub fn name(&self) -> String {
        format!("{}.{}", self.schema, self.table)
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", PostgresQuoting.identifier(&self.schema), PostgresQuoting.identifier(&self.table))
    }

    /// Returns the table as a query names it. Tables that inherit from it are left out, since they have their own
    /// topics.
    pub fn relation(&self) -> String {
        if self.is_partitioned { self.quoted() } else { format!("ONLY {}", self.quoted()) }
    }

    pub fn is_captured(&self, settings: &Settings) -> bool {
        let is_partition = !self.ancestors.is_empty();
        settings.captures(&self.schema, &self.name()) && !(is_partition && settings.excludes_any(&self.parents))
    }
}

impl Definition {
    /// Returns the published rows as a FROM item, for a query whose WHERE is made elsewhere.
    pub fn selected_rows(&self) -> String {
        let relation = self.info.relation();
        let Some(condition) = &self.info.selection.condition else { return relation };
        let columns =
            Vec::from_iter(self.attributes.iter().map(|attribute| PostgresQuoting.identifier(&attribute.name)));
        let name = PostgresQuoting.identifier(&self.info.table);
        format!("(SELECT {} FROM {relation} WHERE {condition}) {name}", columns.join(", "))
    }
}

/// `condition` may name `c`, a row of `pg_class`, and `n`, its namespace.
pub fn list_tables(server: &mut Server, condition: &str) -> SqlResult<Vec<TableInfo>> {
    list_tables_with(server, "", condition)
}

/// `more` is added to the select list, so each of its columns must follow a comma.
pub fn list_tables_with<T: DeserializeOwned>(server: &mut Server, more: &str, condition: &str) -> SqlResult<Vec<T>> {
    server.select(&format!(
            "SELECT c.oid::int8, n.nspname AS schema, c.relname AS table, greatest(c.reltuples, 0)::int8 AS estimated_rows, \
               c.relkind = 'p' AS is_partitioned, c.relpersistence = 'p' AS is_logged, c.relreplident AS identity, \
               ARRAY(SELECT attname FROM unnest(i.indkey) WITH ORDINALITY k (number, place) \
                 JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= i.indnkeyatts ORDER BY place) AS key, \
               ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid) AS ancestors, \
               ARRAY(WITH RECURSIVE up (oid, depth) AS (SELECT c.oid, 0 UNION ALL \
                   SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = up.oid)), depth + 1 FROM up) \
                 SELECT (SELECT nspname || '.' || relname FROM pg_class p JOIN pg_namespace s ON s.oid = p.relnamespace \
                   WHERE p.oid = up.oid) FROM up WHERE depth > 0 ORDER BY depth) AS parents, \
               ARRAY(SELECT attname FROM pg_index x JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (x.indkey) \
                 WHERE indrelid = c.oid AND indisunique AND NOT indimmediate) AS deferrable{more} \
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN LATERAL (SELECT indkey, indnkeyatts FROM pg_index \
               WHERE indrelid = c.oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1) i ON true \
             WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND {condition}"
        ))
}

pub fn find_table(server: &mut Server, oid: u32) -> SqlResult<Option<TableInfo>> {
    Ok(list_tables(server, &format!("c.oid = {oid}"))?.pop())
}

pub fn captured_tables(server: &mut Server, settings: &Settings) -> SqlResult<Vec<TableInfo>> {
    let mut all = list_tables(server, &format!("c.oid >= {FIRST_USER_OID}"))?;
    all.retain(|info| info.is_captured(settings));
    Ok(all)
}

/// Returns the partitioned tables that a dropped table with these columns may have been a partition of.
pub fn possible_parents(server: &mut Server, columns: &[&str]) -> SqlResult<Vec<String>> {
    let columns = Vec::from_iter(columns.iter().map(|column| PostgresQuoting.literal(column))).join(", ");
    let found = list_tables(
        server,
        &format!(
            "c.relkind = 'p' AND ARRAY[{columns}]::name[] <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid) \
             AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped \
               AND attgenerated = '' AND attname <> ALL (ARRAY[{columns}]::name[]))"
        ),
    )?;
    Ok(found.iter().map(TableInfo::name).collect())
}

/// Reads the columns that are in the table's selection.
pub fn define_table(server: &mut Server, info: &TableInfo) -> SqlResult<Definition> {
    let generated = match info.selection {
        Selection { has_virtual_columns: true, .. } => "'', 's', 'v'",
        Selection { has_stored_columns: true, .. } => "'', 's'",
        _ => "''",
    };
    let mut attributes: Vec<Attribute> = server.select(&format!(
            "SELECT attname AS name, atttypid::int8 AS type_oid, atttypmod AS modifier, attnotnull OR typnotnull AS is_required, \
               CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END AS default, attgenerated <> '' AS is_generated, \
               attndims AS dimensions, col_description(attrelid, attnum) AS comment \
             FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum \
             WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped AND attgenerated IN ({generated}) ORDER BY attnum",
            info.oid
        ))?;
    if let Some(published) = &info.selection.columns {
        attributes.retain(|attribute| published.contains(&attribute.name));
    }
    for (index, attribute) in attributes.iter_mut().enumerate() {
        attribute.index = index;
        attribute.data_type = data_type(server, attribute.type_oid)?.unwrap_or_default();
    }
    Ok(Definition { info: info.clone(), attributes, money_scale: server.money_scale })
}

/// Returns `None` if the type has been dropped.
pub fn data_type(server: &mut Server, oid: u32) -> SqlResult<Option<Rc<DataType>>> {
    #[derive(Deserialize)]
    struct TypeRow {
        name: String,
        schema: Option<String>,
        base: u32,
        modifier: i32,
        item: u32,
        labels: Option<Vec<String>>,
    }
    if oid == 0 {
        return Ok(None);
    }
    if let Some(known) = server.types.get(&oid) {
        return Ok(Some(known.clone()));
    }
    let found = server.select(&format!(
            "SELECT typname AS name, typbasetype::int8 AS base, typtypmod AS modifier, \
               CASE WHEN typinput = 'array_in'::regproc THEN typelem::int8 ELSE 0 END AS item, \
               CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = {oid} ORDER BY enumsortorder) END AS labels, \
               CASE WHEN typnamespace <> 'pg_catalog'::regnamespace AND NOT (typtype = 'b' AND EXISTS (SELECT FROM pg_depend \
                   JOIN pg_extension e ON e.oid = refobjid WHERE classid = 'pg_type'::regclass AND objid = {oid} \
                   AND deptype = 'e' AND extname IN ({KNOWN_EXTENSIONS}))) THEN typnamespace::regnamespace::text END AS schema \
             FROM pg_type WHERE oid = {oid}"
        ))?;
    let Some(TypeRow { name, schema, base, modifier, item, labels }) = found.into_iter().next() else {
        return Ok(None);
    };
    let base = data_type(server, base)?.map(|base| (base, modifier));
    let item = data_type(server, item)?;
    let data_type = Rc::new(DataType { name, schema, base, item, labels });
    server.types.insert(oid, data_type.clone());
    Ok(Some(data_type))
}

pub fn forget_user_types(server: &mut Server) {
    server.types.retain(|oid, _| *oid < FIRST_USER_OID);
}
