//! Turns records into changes of documents.
//!
//! An id starts with the schema and the table, which two topics may share. The first of them owns that short prefix,
//! and the ids of any other start with its whole name. A document keeps the id under which it was first stored.

use std::collections::BTreeSet;
use std::rc::Rc;

use ferrule_lib_common::counters;
use ferrule_lib_common::values::Members;
use ferrule_lib_events::{Action, Placeholder, RowChange, is_envelope};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{SinkRecord, subscription};

use crate::added_fields::is_added;
use crate::document::{Rendered, render};
use crate::keys::row_key;
use crate::policy::{Field, Policies, Policy};
use crate::settings::EXCLUDE;
use crate::store::{Entry, Note, Origin};

const MAX_CHECKED_TABLES: usize = 10_000;

/// A row's fields. A value is `None` if the source has left it out because it is large and unchanged.
pub type Fields<'a> = Vec<(Field<'a>, Option<Rendered>)>;

pub enum Operation<'a> {
    /// There is an `old_key` if the row's key has changed.
    Upsert {
        fields: Fields<'a>,
        old_key: Option<String>,
    },
    /// A row that `has_moved` lives on under another key.
    Delete {
        has_moved: bool,
    },
    Truncate,
}

/// What a topic's ids may start with.
#[derive(Clone)]
pub struct IdPrefixes {
    pub short: String,
    long: String,
    pub owns_short: bool,
}

impl IdPrefixes {
    /// The prefix of the topic's new documents.
    fn own(&self) -> &str {
        if self.owns_short { &self.short } else { &self.long }
    }

    pub fn both(&self) -> [&str; 2] {
        [&self.short, &self.long]
    }

    /// The id of the note that names the topic which owns the short prefix.
    pub fn owner_note_id(&self) -> String {
        format!("owner {}", self.short)
    }

    /// The id of the note on the table's last truncate.
    pub fn truncate_note_id(&self) -> String {
        format!("truncate {}", self.own())
    }
}

pub fn document_id(prefix: &str, key: &str) -> String {
    format!("{prefix}:{key}")
}

pub fn schema_and_table(topic: &str) -> (&str, &str) {
    let mut names = topic.rsplit('.');
    let table = names.next().unwrap_or_default();
    (names.next().unwrap_or_default(), table)
}

pub struct Change<'a> {
    pub record: SinkRecord<'a>,
    pub policy: Rc<Policy>,
    pub prefixes: IdPrefixes,
    /// What follows the prefix in its id. It is empty for a truncate.
    pub key: String,
    pub operation: Operation<'a>,
    /// Debezium's letter for the operation.
    pub op: &'a str,
    pub ts_ms: Option<i64>,
    pub origin: Origin,
    /// Why the store will not take it.
    pub refusal: Option<String>,
    /// Whether the store will not even take a note with the row's texts.
    pub is_too_large_for_ledger: bool,
}

impl Change<'_> {
    /// Whether a transform has renamed its topic.
    pub fn is_routed(&self) -> bool {
        self.record.topic() != self.record.original_topic()
    }

    /// Whether the note is about a row of this change's topic.
    pub fn has_topic_of(&self, note: &Note) -> bool {
        if !note.topic.is_empty() {
            return note.topic == self.record.topic();
        }
        // Version 0.1 stored only the topic before transforms, and none for a record that it rejected.
        let is_unknown = note.origin.topic.is_empty() || self.is_routed();
        note.origin.topic == self.origin.topic || (is_unknown && self.prefixes.owns_short)
    }

    /// The very same record is not outdated, so a rewound sink brings documents into line with new settings.
    pub fn is_outdated(&self, note: &Note) -> bool {
        if !self.record.is_replayed() {
            self.origin.is_before(&note.origin)
        } else if self.origin.has_same_partition(&note.origin) {
            self.origin.offset < note.origin.offset
        } else {
            !note.origin.topic.is_empty() && self.origin.timestamp <= note.origin.timestamp
        }
    }

    /// Returns the prefix of the id of the row with this key. `find` looks an id up in the store.
    pub fn prefix_for<'a>(&self, key: &str, find: impl Fn(&str) -> Option<&'a Entry>) -> &str {
        let IdPrefixes { short, long, .. } = &self.prefixes;
        match (find(&document_id(long, key)), find(&document_id(short, key))) {
            (None, None) => self.prefixes.own(),
            (None, Some(entry)) if self.has_topic_of(&entry.note) => short,
            _ => long,
        }
    }

    /// The ids that must be read from the store to plan this change.
    pub fn ids_to_read(&self) -> impl Iterator<Item = String> {
        let old_key = if let Operation::Upsert { old_key, .. } = &self.operation { old_key.as_ref() } else { None };
        let keys = std::iter::once(&self.key).chain(old_key);
        let ids = keys.flat_map(|key| self.prefixes.both().map(|prefix| document_id(prefix, key)));
        ids.chain([self.prefixes.truncate_note_id()])
    }
}

pub struct ChangeReader {
    pub policies: Policies,
    placeholder: Placeholder,
    checked_tables: BTreeSet<String>,
}

impl ChangeReader {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        Ok(Self {
            policies: Policies::read(config)?,
            placeholder: Placeholder::new(config)?,
            checked_tables: BTreeSet::new(),
        })
    }

    pub fn read<'a>(&mut self, record: SinkRecord<'a>) -> Result<Vec<Change<'a>>> {
        let RowChange { action, op, ts_ms, moment } = RowChange::read(record.value())?;
        let (schema, table) = schema_and_table(record.topic());
        let policy = self.policies.of(table).clone();
        let prefixes = IdPrefixes {
            short: format!("{}{schema}{}{table}", policy.id_prefix, if schema.is_empty() { "" } else { "." }),
            long: format!("{}@{}", policy.id_prefix, record.topic()),
            owns_short: false,
        };
        let origin = Origin {
            topic: record.original_topic().into(),
            topic_id: subscription::topic_identity(record.original_topic()),
            partition: record.original_partition(),
            offset: record.offset(),
            timestamp: record.descriptor.timestamp,
            moment,
        };
        let change = |key, operation| Change {
            record,
            policy: policy.clone(),
            prefixes: prefixes.clone(),
            key,
            operation,
            op,
            ts_ms,
            origin: origin.clone(),
            refusal: None,
            is_too_large_for_ledger: false,
        };
        let key_of = |row: Option<&Members<'_>>| row_key(&policy, record.key(), row);
        let header = |name: &str| record.headers().find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value);
        let delete = |key| change(key, Operation::Delete { has_moved: header("__debezium.newkey").is_some() });
        Ok(match action {
            Action::Truncate => vec![change(String::new(), Operation::Truncate)],
            Action::Tombstone => match key_of(None)? {
                Some(key) => vec![delete(key)],
                None => {
                    counters::add("tombstones_without_key", 1, Level::Info, "a tombstone has no key");
                    Vec::new()
                }
            },
            Action::Delete(before) => {
                let no_key = || Error::bad_record("a delete has neither a key nor the old row");
                vec![delete(key_of(before.as_ref())?.ok_or_else(no_key)?)]
            }
            Action::Upsert { before, after } => {
                let is_unwrapped = !is_envelope(&Members::of(record.value())?);
                let field = |name| Field { name, is_added: is_unwrapped && is_added(name, &after) };
                let used = after.0.iter().map(|&(name, value)| (field(name), value));
                let used = Vec::from_iter(used.filter(|(field, _)| policy.uses(*field)));
                check_exclusions(&policy, &after, &used)?;
                self.warn_of_missing_fields(&policy, &prefixes.short, &after);
                let key = key_of(Some(&after))?.unwrap_or_default();
                // If records have no key, a change of the row's key is one update, with no delete before it.
                let replaced_key = key_of(before.as_ref())?.filter(|old| *old != key);
                let in_header = header("__debezium.oldkey").and_then(|old| row_key(&policy, old, None).ok()?);
                let old_key = in_header.or(replaced_key.clone());
                let upsert = change(key, Operation::Upsert { fields: self.render_fields(used)?, old_key });
                std::iter::once(upsert).chain(replaced_key.map(delete)).collect()
            }
        })
    }

    fn render_fields<'a>(&self, fields: Vec<(Field<'a>, Datum<'_>)>) -> Result<Fields<'a>> {
        let rendered = |value| if self.placeholder.matches(value) { Ok(None) } else { render(value).map(Some) };
        fields.into_iter().map(|(field, value)| Ok((field, rendered(value)?))).collect()
    }

    /// This is only a warning, since a list may be for several tables, or for a column that is yet to be added.
    fn warn_of_missing_fields(&mut self, policy: &Policy, table: &str, row: &Members<'_>) {
        if self.checked_tables.len() >= MAX_CHECKED_TABLES || self.checked_tables.contains(table) {
            return;
        }
        self.checked_tables.insert(table.into());
        let included = policy.include.iter().chain(policy.metadata.iter().flatten()).filter(|name| !row.has(name));
        let excluded =
            policy.exclude.iter().filter(|name| !row.0.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)));
        for name in included.chain(excluded) {
            let warning = format!("the settings name the field '{name}', which {table} lacks. Check its spelling");
            runtime::log(Level::Warn, warning);
        }
    }
}

/// An exclusion takes a whole field, so a path into a field that is `used` would hide nothing.
fn check_exclusions(policy: &Policy, row: &Members<'_>, used: &[(Field<'_>, Datum<'_>)]) -> Result<()> {
    for name in policy.exclude.iter().filter(|name| !row.has(name)) {
        if let Some((outer, _)) = name.split_once('.')
            && used.iter().any(|(field, _)| field.name == outer)
        {
            return Err(Error::bad_config(format!(
                "{EXCLUDE} cannot hide '{name}' inside the field '{outer}'. Exclude '{outer}', or drop the part with ReplaceField"
            )));
        }
    }
    Ok(())
}
