//! The state that is stored with the offset: the tables that are followed, and those that need a backfill.
//!
//! A table is followed once it is both captured and published. A backfill reads the rows that it had by then.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_sdk::prelude::*;
use ferrule_sdk::{NewCheckpoint, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalogue::TableInfo;
use crate::catalogue::publication::Publication;
use crate::catalogue::routing::{LeafTable, Routing};
use crate::offset::Lsn;
use crate::settings::Settings;

const HEADER_KEY: &str = "relations";
const FOLLOWED_PREFIX: &str = "relation:";
const BACKFILL_PREFIX: &str = "backfill:";
const VACATED_PREFIX: &str = "vacated:";
/// Beyond this many, the name of the oldest table is forgotten.
const MAX_VACATED_NAMES: usize = 20_000;
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    format: u32,
    /// The values of the settings that choose the tables.
    table_choice: String,
    /// The values of the settings that choose what the server sends.
    stream_choice: String,
    /// A table with a higher id was created since.
    highest_oid: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FollowedTable {
    /// The table whose topic its rows go to.
    owner: u32,
    #[serde(default)]
    owner_name: Option<String>,
    /// The id of its entry in the publication. It is `None` once the table has left, while the stream may still have
    /// its changes.
    entry: Option<u32>,
    /// The table's `relfilenode`, which a truncate changes. It is kept only if the server does not send the truncates.
    file: Option<u32>,
    /// The table's `relnatts` when it was first followed.
    #[serde(default)]
    pub first_attribute_count: Option<u16>,
    /// These two are kept after the table is detached or dropped.
    pub ancestors: Vec<u32>,
    pub parents: Vec<String>,
}

impl FollowedTable {
    /// Returns the name that its rows went under, if that table has been dropped or renamed since.
    fn vacated_name(&self, routing: &Routing) -> Option<&String> {
        let current = routing.table(self.owner).map(TableInfo::name);
        self.owner_name.as_ref().filter(|name| Some(*name) != current.as_ref())
    }
}

/// A snapshot of some tables, for which the stream waits.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backfill {
    /// It sends the rows of a table or a partition.
    Rows,
    /// It sends a truncate of the table, and then the table's rows.
    Replacement,
}

/// A map from table ids, which remembers the entries that the next checkpoint must store.
struct StoredMap<T> {
    prefix: &'static str,
    entries: BTreeMap<u32, T>,
    changed: BTreeSet<u32>,
}

fn from_newer_release() -> Error {
    Error::fatal("the stored list of tables is from a newer release. Run that, or reset the offsets")
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|_| from_newer_release())
}

impl<T: PartialEq + Serialize + DeserializeOwned> StoredMap<T> {
    fn new(prefix: &'static str) -> Self {
        Self { prefix, entries: BTreeMap::new(), changed: BTreeSet::new() }
    }

    fn load(&mut self, key: &str, value: &[u8]) -> Result<()> {
        if let Some(oid) = key.strip_prefix(self.prefix) {
            self.entries.insert(decode(oid.as_bytes())?, decode(value)?);
        }
        Ok(())
    }

    fn put(&mut self, oid: u32, value: T) {
        if self.entries.get(&oid) != Some(&value) {
            self.entries.insert(oid, value);
            self.changed.insert(oid);
        }
    }

    fn remove(&mut self, oid: u32) {
        if self.entries.remove(&oid).is_some() {
            self.changed.insert(oid);
        }
    }

    fn store_changes<'a>(&mut self, mut checkpoint: NewCheckpoint<'a>) -> NewCheckpoint<'a> {
        for oid in std::mem::take(&mut self.changed) {
            let key = format!("{}{oid}", self.prefix);
            checkpoint = match self.entries.get(&oid) {
                Some(value) => checkpoint.put(&key, json!(value).to_string()),
                None => checkpoint.delete(&key),
            };
        }
        checkpoint
    }
}

pub struct FollowedTables {
    /// It is `None` with an offset from Debezium, from the operator or from release 0.1.
    header: Option<Header>,
    has_new_header: bool,
    followed: StoredMap<FollowedTable>,
    backfills: StoredMap<Backfill>,
    /// The former names of tables that were dropped or renamed. Their rows are still in the topics of those names.
    vacated: StoredMap<String>,
    /// Where the WAL ended when each table was seen to have left.
    departed: BTreeMap<u32, Lsn>,
}

impl Default for FollowedTables {
    fn default() -> Self {
        Self {
            header: None,
            has_new_header: false,
            followed: StoredMap::new(FOLLOWED_PREFIX),
            backfills: StoredMap::new(BACKFILL_PREFIX),
            vacated: StoredMap::new(VACATED_PREFIX),
            departed: BTreeMap::new(),
        }
    }
}

impl FollowedTables {
    pub fn load(stored: &Position) -> Result<Self> {
        let mut followed_tables = Self::default();
        if stored.stale {
            return Ok(followed_tables);
        }
        for (key, value) in &stored.state {
            if key == HEADER_KEY {
                followed_tables.header = Some(decode(value)?);
            }
            followed_tables.followed.load(key, value)?;
            followed_tables.backfills.load(key, value)?;
            followed_tables.vacated.load(key, value)?;
        }
        if followed_tables.header.as_ref().is_some_and(|header| header.format != FORMAT) {
            return Err(from_newer_release());
        }
        Ok(followed_tables)
    }

    pub fn has_changes(&self) -> bool {
        let changed = [&self.followed.changed, &self.backfills.changed, &self.vacated.changed];
        self.has_new_header || changed.iter().any(|oids| !oids.is_empty())
    }

    pub fn store_changes(&mut self, mut checkpoint: NewCheckpoint<'_>) {
        if std::mem::take(&mut self.has_new_header) {
            checkpoint = checkpoint.put(HEADER_KEY, json!(self.header).to_string());
        }
        let checkpoint = self.followed.store_changes(checkpoint);
        let checkpoint = self.vacated.store_changes(checkpoint);
        self.backfills.store_changes(checkpoint);
    }

    /// Whether the server would send the same transactions as it did before the offset was stored.
    pub fn has_same_stream(&self, settings: &Settings) -> bool {
        self.header.as_ref().is_some_and(|header| header.stream_choice == settings.stream_choice())
    }

    pub fn followed(&self, oid: u32) -> Option<&FollowedTable> {
        self.followed.entries.get(&oid)
    }

    pub fn backfills(&self) -> &BTreeMap<u32, Backfill> {
        &self.backfills.entries
    }

    pub fn add_backfill(&mut self, oid: u32, backfill: Backfill) {
        self.backfills.put(oid, backfill);
    }

    /// A backfill of another kind that was asked for meanwhile stays pending.
    pub fn end_backfill(&mut self, oid: u32, done: Backfill) {
        if self.backfills.entries.get(&oid) == Some(&done) {
            self.backfills.remove(oid);
        }
    }

    /// A task with no offset has sent nothing yet, so it has missed no rows.
    pub fn reset(&mut self) {
        self.header = None;
        for oid in Vec::from_iter(self.backfills.entries.keys().copied()) {
            self.backfills.remove(oid);
        }
    }

    /// A partition that was detached keeps its parents' column rules.
    pub fn restore_parents(&self, routing: &mut Routing) {
        for table in routing.tables.values_mut().filter(|table| table.parents.is_empty()) {
            table.parents = self.followed(table.oid).map(|followed| followed.parents.clone()).unwrap_or_default();
        }
    }

    /// Returns a partitioned table that has its own topic, and has lost a partition whose rows went there.
    pub fn parent_that_lost_a_partition<'a>(&self, routing: &'a Routing) -> Option<&'a TableInfo> {
        self.followed.entries.iter().find_map(|(oid, followed)| {
            let was_sent_as_parent = followed.entry.is_some() && followed.owner != *oid;
            let has_left = was_sent_as_parent && !routing.partitions(followed.owner).contains(oid);
            routing.table(followed.owner).filter(|parent| has_left && parent.is_partitioned)
        })
    }

    /// Whether the table has rows that neither a snapshot nor the stream has sent.
    fn has_missed_rows(&self, settings: &Settings, routing: &Routing, leaf: &LeafTable, is_added: bool) -> bool {
        let Some(header) = &self.header else { return is_added && settings.snapshot.mode.sends_rows };
        let entry = leaf.entry.as_ref().map(|entry| entry.oid);
        // A table that a changed config comes to cover is left to incremental.snapshot.new.tables.
        let is_same_choice = header.table_choice == settings.table_choice;
        match self.followed(leaf.oid) {
            Some(earlier) if earlier.entry.is_some() && earlier.entry != entry && self.has_same_stream(settings) => {
                true
            }
            Some(earlier) => {
                let has_new_topic = earlier.owner != leaf.owner || earlier.vacated_name(routing).is_some();
                is_same_choice && (has_new_topic || earlier.entry.is_none())
            }
            None if leaf.oid <= header.highest_oid => is_same_choice,
            None => {
                // All catalogues take their ids from one counter.
                let is_published_from_creation = entry < Some(leaf.oid);
                let is_for_all = routing.publication.as_ref().is_some_and(|publication| publication.is_for_all);
                let needs_parent = !is_for_all || leaf.owner != leaf.oid;
                !is_published_from_creation || (needs_parent && routing.details(leaf.oid).was_attached)
            }
        }
    }

    /// Returns the tables that have taken a name which another has vacated, as when a dump is restored.
    fn take_reused_names(&mut self, routing: &Routing) -> BTreeSet<u32> {
        for followed in self.followed.entries.values().filter(|followed| followed.entry.is_some()) {
            if let Some(name) = followed.vacated_name(routing) {
                self.vacated.put(followed.owner, name.clone());
            }
        }
        let excess = self.vacated.entries.len().saturating_sub(MAX_VACATED_NAMES);
        let mut successors = BTreeSet::new();
        for (at, (oid, name)) in self.vacated.entries.clone().into_iter().enumerate() {
            let successor = routing.table_named(&name).map(|table| table.oid);
            if successor.is_some() || at < excess {
                self.vacated.remove(oid);
            }
            successors.extend(successor);
        }
        successors
    }

    /// Follows the routing's tables, and returns those that have missed rows. `added` are the tables just published.
    pub fn update<'a>(
        &mut self,
        settings: &Settings,
        routing: &'a Routing,
        added: &BTreeSet<u32>,
        end_of_log: Lsn,
    ) -> Vec<&'a LeafTable> {
        let mut missed = Vec::new();
        let entries = routing.publication.as_ref().map(Publication::entry_oids).unwrap_or_default();
        let can_replace = self.has_same_stream(settings) && !settings.rules.skips("t") && !settings.rules.skips("d");
        let successors = self.take_reused_names(routing);
        let mut left = BTreeSet::from_iter(self.followed.entries.keys().copied());
        for leaf in routing.leaves.iter().filter(|leaf| leaf.entry.is_some() && !leaf.is_sent_as_uncaptured) {
            let table = routing.details(leaf.oid);
            let earlier = self.followed(leaf.oid).cloned();
            // Rows may have been deleted while the table was out of the publication.
            let was_taken_out =
                earlier.as_ref().and_then(|earlier| earlier.entry).is_some_and(|oid| !entries.contains(&oid));
            if (was_taken_out || successors.contains(&leaf.owner)) && can_replace {
                self.add_backfill(leaf.owner, Backfill::Replacement);
            } else if self.has_missed_rows(settings, routing, leaf, added.contains(&leaf.oid)) {
                missed.push(leaf);
            }
            let file = (leaf.is_via_root && !settings.rules.skips("t")).then_some(table.file);
            if earlier.as_ref().and_then(|earlier| earlier.file).zip(file).is_some_and(|(then, now)| then != now) {
                self.add_backfill(leaf.owner, Backfill::Replacement);
            }
            let first_attribute_count = earlier.as_ref().and_then(|earlier| earlier.first_attribute_count);
            let mut followed = FollowedTable {
                owner: leaf.owner,
                owner_name: routing.table(leaf.owner).map(TableInfo::name),
                entry: leaf.entry.as_ref().map(|entry| entry.oid),
                file,
                first_attribute_count: first_attribute_count.or(Some(table.attribute_count)),
                ancestors: table.info.ancestors.clone(),
                parents: table.info.parents.clone(),
            };
            if let Some(earlier) = earlier.filter(|_| followed.parents.is_empty()) {
                followed.parents = earlier.parents;
            }
            self.followed.put(leaf.oid, followed);
            self.departed.remove(&leaf.oid);
            left.remove(&leaf.oid);
        }
        for oid in left {
            self.followed.put(oid, FollowedTable { entry: None, ..self.followed.entries[&oid].clone() });
            self.departed.entry(oid).or_insert(end_of_log);
        }
        let header = Some(Header {
            format: FORMAT,
            table_choice: settings.table_choice.clone(),
            stream_choice: settings.stream_choice(),
            highest_oid: routing.highest_oid(),
        });
        self.has_new_header |= self.header != header;
        self.header = header;
        missed
    }

    /// Forgets the tables that have left, once no stream can bring their changes again.
    pub fn forget_departed(&mut self, durable: Lsn) {
        for (oid, _) in self.departed.extract_if(.., |_, end| *end <= durable) {
            self.followed.remove(oid);
        }
    }
}
