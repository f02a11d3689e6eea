//! Works out which table's topic each captured row goes to, and which rows and columns the publication lets through.
//!
//! Snapshots follow the routing, so that they read what the stream would send, and send it to the same topic.

use std::collections::BTreeMap;

use ferrule_lib_sql::SqlResult;
use serde::Deserialize;

use super::publication::{Publication, PublicationEntry};
use super::{FIRST_USER_OID, Selection, TableInfo, list_tables_with};
use crate::server::Server;
use crate::settings::Settings;

const DETAIL_COLUMNS: &str = ", c.relfilenode::int8 AS file, c.relnatts AS attribute_count, \
    pg_has_role(c.relowner, 'USAGE') AS is_owned, \
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid) AS has_immediate_key, \
    (SELECT relname FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = c.oid AND indisreplident) AS identity_index, \
    ARRAY(SELECT attname FROM pg_index x JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (x.indkey) \
      WHERE indrelid = c.oid AND indisreplident) AS identity_columns, \
    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped) AS stored_columns, \
    EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) AS has_virtual_column, \
    EXISTS (SELECT FROM pg_inherits h, pg_type t WHERE inhrelid = c.oid AND t.oid = c.reltype AND NOT h.xmin = t.xmin) AS was_attached";

/// A table, with the details that decide how it can be published.
#[derive(Deserialize)]
pub struct TableDetails {
    #[serde(flatten)]
    pub info: TableInfo,
    /// The table's `relfilenode`, which a truncate changes.
    pub file: u32,
    /// This counts dropped columns too, so a later column has a higher number.
    pub attribute_count: u16,
    pub is_owned: bool,
    /// A deferrable primary key cannot be a replica identity.
    pub has_immediate_key: bool,
    pub identity_index: Option<String>,
    pub identity_columns: Vec<String>,
    /// The generated columns that are stored.
    pub stored_columns: Vec<String>,
    pub has_virtual_column: bool,
    /// It got its parent after it was created, and so may have had rows by then.
    pub was_attached: bool,
}

/// A captured table that stores rows: an ordinary one, or a partition with no partitions of its own.
pub struct LeafTable {
    pub oid: u32,
    /// The table whose topic its rows go to.
    pub owner: u32,
    /// It is `None` if the table is not published.
    pub entry: Option<PublicationEntry>,
    /// The server sends its changes under an ancestor's name.
    pub is_via_root: bool,
    /// That ancestor is not captured.
    pub is_sent_as_uncaptured: bool,
}

#[derive(Default)]
pub struct Routing {
    pub version: u32,
    /// The stream adds the generated columns that the server does not publish.
    adds_generated_columns: bool,
    pub publication: Option<Publication>,
    pub leaves: Vec<LeafTable>,
    /// The tables that have a topic, each with its selection.
    pub tables: BTreeMap<u32, TableInfo>,
    by_name: BTreeMap<String, u32>,
    /// Every table of the database.
    all: BTreeMap<u32, TableDetails>,
    /// The leaves under each partitioned table, whether they are captured or not.
    partitions: BTreeMap<u32, Vec<u32>>,
}

/// Returns the table whose topic gets the rows. `chain` is a table and its ancestors, the nearest first.
pub fn topic_owner<'a>(
    settings: &Settings,
    chain: impl DoubleEndedIterator<Item = &'a TableInfo>,
) -> Option<&'a TableInfo> {
    let mut captured = chain.filter(|table| table.is_captured(settings));
    if settings.publishes_via_root { captured.next_back() } else { captured.next() }
}

impl Routing {
    pub fn read(server: &mut Server, settings: &Settings) -> SqlResult<Self> {
        let found: Vec<TableDetails> = list_tables_with(server, DETAIL_COLUMNS, &format!("c.oid >= {FIRST_USER_OID}"))?;
        let mut routing = Self {
            version: server.version,
            adds_generated_columns: settings.is_strict,
            publication: Publication::read(server, settings)?,
            all: found.into_iter().map(|table| (table.info.oid, table)).collect(),
            ..Self::default()
        };
        for table in routing.all.values().map(|table| &table.info).filter(|table| !table.is_partitioned) {
            for ancestor in &table.ancestors {
                routing.partitions.entry(*ancestor).or_default().push(table.oid);
            }
            routing.leaves.extend(routing.route(settings, table));
        }
        routing.tables = routing.select_all(settings);
        routing.by_name = routing.tables.values().map(|table| (table.name(), table.oid)).collect();
        Ok(routing)
    }

    pub fn details(&self, oid: u32) -> &TableDetails {
        &self.all[&oid]
    }

    /// Finds any table of the database, whether it is captured or not.
    pub fn table(&self, oid: u32) -> Option<&TableInfo> {
        self.all.get(&oid).map(|table| &table.info)
    }

    pub fn highest_oid(&self) -> u32 {
        self.all.keys().next_back().copied().unwrap_or(0)
    }

    pub fn partitions(&self, oid: u32) -> &[u32] {
        self.partitions.get(&oid).map_or(&[], Vec::as_slice)
    }

    /// Returns the captured tables that are partitioned.
    pub fn captured_parents<'a>(&'a self, settings: &Settings) -> impl Iterator<Item = &'a TableDetails> {
        self.all.values().filter(|table| table.info.is_partitioned && table.info.is_captured(settings))
    }

    pub fn uncaptured<'a>(&'a self, settings: &Settings) -> impl Iterator<Item = &'a TableInfo> {
        self.all.values().map(|table| &table.info).filter(|table| !table.is_captured(settings))
    }

    pub fn table_named(&self, name: &str) -> Option<&TableInfo> {
        self.tables.get(self.by_name.get(name)?)
    }

    pub fn names(&self) -> Vec<String> {
        self.tables.values().map(TableInfo::name).collect()
    }

    fn chain<'a>(&'a self, table: &'a TableInfo) -> Vec<&'a TableInfo> {
        let ancestors = table.ancestors.iter().filter_map(|oid| self.table(*oid));
        [table].into_iter().chain(ancestors).collect()
    }

    /// Chooses a name and a filter for the table's changes as the server does. Returns `None` if they are not captured.
    fn route(&self, settings: &Settings, table: &TableInfo) -> Option<LeafTable> {
        let chain = self.chain(table);
        let configured_owner = topic_owner(settings, chain.iter().copied())?.oid;
        let publication = self.publication.as_ref().filter(|_| table.is_logged);
        let mut entries = chain.iter().enumerate().filter_map(|(at, table)| Some((at, publication?.entry(table)?)));
        let (sent_as, entry) = match publication {
            Some(publication) if publication.is_via_root => entries.next_back().unzip(),
            _ => entries.next().map(|(_, entry)| (0, entry)).unzip(),
        };
        let sent_as = sent_as.unwrap_or(0);
        let streamed_owner = topic_owner(settings, chain[sent_as..].iter().copied());
        Some(LeafTable {
            oid: table.oid,
            owner: streamed_owner.map_or(configured_owner, |owner| owner.oid),
            entry,
            is_via_root: sent_as > 0,
            is_sent_as_uncaptured: streamed_owner.is_none(),
        })
    }

    fn select_all(&self, settings: &Settings) -> BTreeMap<u32, TableInfo> {
        // A table that is not published yet is read once it is.
        let needs_entry = settings.is_strict && settings.snapshot.mode.streams;
        let mut owned = BTreeMap::<u32, Vec<&LeafTable>>::new();
        for leaf in self.leaves.iter().filter(|leaf| leaf.entry.is_some() || !needs_entry) {
            for table in self.chain(&self.details(leaf.oid).info) {
                // Debezium reads a row once for each captured table that has it.
                if table.oid == leaf.owner || (!settings.is_strict && table.is_captured(settings)) {
                    owned.entry(table.oid).or_default().push(leaf);
                }
            }
        }
        owned.into_iter().map(|(oid, leaves)| (oid, self.select(oid, &leaves))).collect()
    }

    /// Returns the table with a selection that covers only these of its leaves.
    pub fn select(&self, oid: u32, leaves: &[&LeafTable]) -> TableInfo {
        let mut by_filter = BTreeMap::<Option<String>, Vec<String>>::new();
        let mut columns: Option<Vec<String>> = None;
        for leaf in leaves {
            let entry = leaf.entry.clone().unwrap_or_default();
            by_filter.entry(entry.row_filter).or_default().push(leaf.oid.to_string());
            if let Some(published) = entry.columns {
                columns.get_or_insert_with(|| published.clone()).retain(|column| published.contains(column));
            }
        }
        let condition = if by_filter.len() == 1 && leaves.len() >= self.partitions(oid).len() {
            by_filter.keys().next().cloned().flatten()
        } else {
            let each = by_filter.iter().map(|(filter, oids)| {
                format!("tableoid = ANY ('{{{}}}') AND ({})", oids.join(","), filter.as_deref().unwrap_or("true"))
            });
            Some(Vec::from_iter(each).join(" OR "))
        };
        let publishes_stored_columns =
            columns.is_some() || self.publication.as_ref().is_none_or(|publication| publication.has_generated_columns);
        let partitions = leaves.iter().filter(|leaf| leaf.oid != oid).map(|leaf| self.details(leaf.oid).info.name());
        let selection = Selection {
            condition,
            row_filters: by_filter.into_keys().collect(),
            columns,
            has_stored_columns: self.adds_generated_columns || publishes_stored_columns,
            has_virtual_columns: self.adds_generated_columns,
            partitions: partitions.collect(),
        };
        TableInfo { selection, ..self.details(oid).info.clone() }
    }
}
