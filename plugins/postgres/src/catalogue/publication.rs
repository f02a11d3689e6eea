//! The publication, which says which tables, rows and columns the server streams.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_lib_sql::{PostgresQuoting, Quoting, SqlResult};
use serde::Deserialize;

use super::TableInfo;
use crate::server::Server;
use crate::settings::{AutocreateMode, Settings};

/// The comment on a publication that we have created starts with this, and the slot's name follows.
pub const COMMENT_PREFIX: &str = "Created by Ferrule for the slot ";
const FIRST_VERSION_WITH_FILTERS: u32 = 15;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Publication {
    oid: u32,
    pub is_for_all: bool,
    /// The server sends a partition's changes under the name of its topmost published ancestor.
    pub is_via_root: bool,
    pub has_generated_columns: bool,
    pub is_ours: bool,
    pub may_be_altered: bool,
    /// The operations that it publishes, as letters out of `cudt`.
    pub operations: String,
    #[serde(skip)]
    tables: BTreeMap<u32, PublicationEntry>,
    #[serde(skip)]
    schemas: BTreeMap<String, u32>,
}

/// The catalogue row that makes the server publish a table.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct PublicationEntry {
    /// The row's id. It changes when the table is taken out and added again, or gets another filter.
    pub oid: u32,
    table: u32,
    pub row_filter: Option<String>,
    pub columns: Option<Vec<String>>,
}

impl Publication {
    /// Reads the publication without its tables.
    pub fn find(server: &mut Server, settings: &Settings) -> SqlResult<Option<Self>> {
        let mut found = server.select(&format!(
            "SELECT oid::int8, puballtables AS is_for_all, pubviaroot AS is_via_root, \
               coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS has_generated_columns, \
               coalesce(starts_with(obj_description(oid, 'pg_publication'), '{COMMENT_PREFIX}'), false) AS is_ours, \
               pg_has_role(pubowner, 'USAGE') AS may_be_altered, \
               concat(CASE WHEN pubinsert THEN 'c' END, CASE WHEN pubupdate THEN 'u' END, \
                 CASE WHEN pubdelete THEN 'd' END, CASE WHEN pubtruncate THEN 't' END) AS operations \
             FROM pg_publication p WHERE pubname = {}",
            PostgresQuoting.literal(&settings.publication)
        ))?;
        Ok(found.pop())
    }

    pub fn read(server: &mut Server, settings: &Settings) -> SqlResult<Option<Self>> {
        let Some(mut publication) = Self::find(server, settings)? else { return Ok(None) };
        let oid = publication.oid;
        let mut filters = "";
        if server.version >= FIRST_VERSION_WITH_FILTERS {
            filters = ", pg_get_expr(prqual, prrelid) AS row_filter, CASE WHEN prattrs IS NOT NULL THEN \
                ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs)) END AS columns";
            let schemas: Vec<PublishedSchema> = server.select(&format!(
                "SELECT nspname AS name, p.oid::int8 FROM pg_publication_namespace p \
                 JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = {oid}"
            ))?;
            publication.schemas = schemas.into_iter().map(|schema| (schema.name, schema.oid)).collect();
        }
        let entries: Vec<PublicationEntry> = server.select(&format!(
            "SELECT oid::int8, prrelid::int8 AS table{filters} FROM pg_publication_rel WHERE prpubid = {oid}"
        ))?;
        publication.tables = entries.into_iter().map(|entry| (entry.table, entry)).collect();
        Ok(Some(publication))
    }

    /// Returns the table's own entry, and not an ancestor's. A table in a published schema has no filter.
    pub fn entry(&self, table: &TableInfo) -> Option<PublicationEntry> {
        let whole = if self.is_for_all { Some(&self.oid) } else { self.schemas.get(&table.schema) };
        match whole {
            Some(oid) => Some(PublicationEntry { oid: *oid, ..PublicationEntry::default() }),
            None => self.tables.get(&table.oid).cloned(),
        }
    }

    /// Returns the publication that the connector would create.
    pub fn planned(settings: &Settings, server_version: u32) -> Self {
        Self {
            is_for_all: settings.autocreate_mode == AutocreateMode::AllTables && !settings.is_strict,
            // With this option, the server sends no truncate of a single partition.
            is_via_root: settings.publishes_via_root && settings.rules.skips("t"),
            has_generated_columns: settings.is_strict && server_version >= 18,
            is_ours: true,
            may_be_altered: true,
            operations: "cudt".into(),
            ..Self::default()
        }
    }

    pub fn entry_oids(&self) -> BTreeSet<u32> {
        let tables = self.tables.values().map(|entry| entry.oid);
        tables.chain(self.schemas.values().copied()).chain([self.oid]).collect()
    }

    /// Whether we add the captured tables to it.
    pub fn is_managed(&self, settings: &Settings) -> bool {
        let is_asked = match settings.autocreate_mode {
            AutocreateMode::Filtered => true,
            AutocreateMode::AllTables => self.is_ours,
            AutocreateMode::NoTables | AutocreateMode::Disabled => false,
        };
        is_asked && !self.is_for_all
    }
}

#[derive(Deserialize)]
struct PublishedSchema {
    name: String,
    oid: u32,
}
