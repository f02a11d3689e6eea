//! Keeps each row of one topic as a JSON document, under a named generation.

use std::collections::HashMap;

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_common::values::{Members, item, json, plain_text};
use ferrule_lib_events::Placeholder;
use ferrule_lib_sql::{Client, SqlError, SqlResult};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::model::msgpack::Item;
use ferrule_sdk::prelude::*;
use ferrule_sdk::subscription::topic_identity;

use crate::dialect::{Dialect, InternalTypes, joined};
use crate::model::numbers::json_survives_as_doubles;
use crate::model::{Cells, Kept, Limits, Operation, Target, Targets, Write, copy_cell};
use crate::tables::{FORMAT, FORMAT_COLUMN, Table};
use crate::task::Class;
use crate::writer::{Action, Change, Mapping};

const GENERATION: &str = "projection.generation";
const TABLE: &str = "projection.table";
const COLUMNS: [&str; 7] =
    ["generation", "id", "document", "deleted", "source_partition", "source_offset", "source_timestamp"];
const ID: usize = 1;
const DOCUMENT: usize = 2;
const DELETED: usize = 3;
const IDS_PER_QUERY: usize = 1000;
/// The offset of a document from an earlier topic, or from before a reset. Any change replaces it.
const NO_OFFSET: i64 = -1;

/// The change that a stored document came from.
struct Version {
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    is_deleted: bool,
}

impl Version {
    /// Offsets order changes within a partition. A key moves to another when partitions are added, and then time does.
    fn is_newer_than(&self, change: &Change) -> bool {
        match self.timestamp.zip(change.timestamp) {
            _ if self.offset == NO_OFFSET => false,
            _ if self.partition == change.partition.partition => self.offset > change.offset,
            Some((stored, given)) if stored != given => stored > given,
            _ => change.is_replayed,
        }
    }
}

pub struct Projection {
    dialect: &'static dyn Dialect,
    documents: Table,
    /// Records which group and topic fill each generation.
    bindings: Table,
    generation: String,
    group: String,
    topic: String,
    is_strict: bool,
    /// This is `None` until the table has been read.
    targets: Option<Targets>,
    placeholder: Placeholder,
}

impl Class for Projection {
    const NAME: &str = "ferrule.ProjectionSinkConnector";
    const USER_KEY: &str = "connection.username";

    fn keys() -> Vec<Key> {
        vec![
            Key::new(GENERATION, KeyType::String, "Names this copy. It is bound to the connector's group and topic.")
                .required()
                .non_empty(),
            Key::new(TABLE, KeyType::String, "Holds the documents of every generation. Created if missing.")
                .default("ferrule_projection")
                .non_empty(),
        ]
    }

    fn mapping(config: &Config, dialect: &'static dyn Dialect, group: &str) -> Result<Box<dyn Mapping>, Problem> {
        let [topic] = config
            .list("topics")
            .try_into()
            .map_err(|_| Problem::new("topics", "A generation is bound to one topic. Name it in 'topics'"))?;
        let [table, generation] = [TABLE, GENERATION].map(|key| config.text(key).unwrap_or_default());
        let documents = Table::new(dialect, table);
        let bindings = Table::new(dialect, &format!("{table}_bindings"));
        if bindings.name == documents.name {
            return Err(Problem::invalid(TABLE, table, "Use a shorter name, which leaves room for _bindings"));
        }
        Ok(Box::new(Self {
            dialect,
            documents,
            bindings,
            generation: generation.into(),
            group: group.into(),
            topic,
            is_strict: config.is_strict(),
            targets: None,
            placeholder: Placeholder::new(config)?,
        }))
    }

    fn is_exactly_once(_: &Config) -> bool {
        true
    }
}

fn has_milliseconds(item: Item<'_>) -> bool {
    matches!(item, Item::Time(_) | Item::Timestamp(_)) && item.integer().is_some_and(|millis| millis % 1000 != 0)
}

/// The id for a key of one field is that field's value. For a longer key it is a JSON object with sorted members.
fn document_id(key: Datum<'_>) -> SqlResult<String> {
    let Members(mut members) = Members::of(key)?;
    members.sort_by_key(|(name, _)| *name);
    match members[..] {
        _ if key.is_null() => Err(SqlError::bad_row("the record has no key")),
        // Java's spelling of a time has no milliseconds.
        [] if has_milliseconds(item(key)?) => Ok(json(key)?),
        [] => Ok(plain_text(key)?),
        [(_, only)] => Ok(json(only).map(|json| if let Ok(Json::String(text)) = json.parse() { text } else { json })?),
        _ => {
            let members = members.iter().map(|(name, value)| Ok(format!("{}:{}", Json::from(*name), json(*value)?)));
            Ok(format!("{{{}}}", members.collect::<SqlResult<Vec<_>>>()?.join(",")))
        }
    }
}

impl Projection {
    fn in_generation(&self) -> String {
        format!("generation = {}", self.dialect.literal(&self.generation))
    }

    /// A truncate is in one partition, so a later change in another may have been written before it.
    fn truncate(&self, record: SinkRecord<'_>) -> Write {
        let partition = record.original_partition();
        let offset = record.offset();
        let is_older = record.timestamp().map_or("TRUE".into(), |at| format!("COALESCE(source_timestamp, 0) <= {at}"));
        Write::Table(format!(
            "UPDATE {} SET deleted = TRUE, source_offset = CASE source_partition WHEN {partition} THEN {offset} \
             ELSE source_offset END WHERE {} AND (source_partition = {partition} OR {is_older})",
            self.documents,
            self.in_generation()
        ))
    }

    /// Lets the changes from `next_offset` on replace the documents that `condition` picks.
    fn rewind(&self, client: &mut dyn Client, condition: &str, next_offset: i64) -> SqlResult<()> {
        let sql = format!(
            "UPDATE {} SET source_offset = {} WHERE {} AND {condition} AND source_offset >= {next_offset}",
            self.documents,
            next_offset - 1,
            self.in_generation()
        );
        client.run(&sql).map(drop)
    }

    /// Locks the documents with these ids, and returns their versions. Each id is a cell.
    fn lock_versions(&self, client: &mut dyn Client, ids: &[&str]) -> SqlResult<HashMap<String, Version>> {
        let mut versions = HashMap::new();
        for ids in ids.chunks(IDS_PER_QUERY) {
            let sql = format!(
                "SELECT id, source_partition, source_offset, source_timestamp, deleted FROM {} WHERE {} AND id IN ({}) FOR UPDATE",
                self.documents,
                self.in_generation(),
                joined(ids, ",", |id| self.dialect.inline_cell(id))
            );
            versions.extend(client.query(&sql)?.into_iter().filter_map(|row| {
                let [id, partition, offset, timestamp, deleted] = <[_; 5]>::try_from(row).ok()?;
                let version = Version {
                    partition: partition?.parse().ok()?,
                    offset: offset?.parse().ok()?,
                    timestamp: timestamp.and_then(|text| text.parse().ok()),
                    is_deleted: self.dialect.is_true(&deleted?),
                };
                Some((self.dialect.text_cell(&id?), version))
            }));
        }
        Ok(versions)
    }

    /// Binds the generation to this group and topic. Fails if the generation or the group has another binding.
    fn bind_generation(&self, client: &mut dyn Client) -> SqlResult<()> {
        let bindings = &self.bindings;
        let key = self.dialect.internal_types().key;
        let columns = format!(
            "generation {key} NOT NULL PRIMARY KEY, consumer_group {key} NOT NULL UNIQUE, topic {key} NOT NULL"
        );
        bindings.refuse_newer_format(client, &self.in_generation())?;
        bindings.create_or_upgrade(client, &columns, &[("topic_id", key), FORMAT_COLUMN])?;
        let wanted = [&self.generation, &self.group, &self.topic];
        let [generation, group, topic] = wanted.map(|text| self.dialect.literal(text));
        let values = format!("{generation}, {group}, {topic}");
        bindings.insert_if_missing(client, "generation, consumer_group, topic", &values)?;
        let sql = format!(
            "SELECT generation, consumer_group, topic FROM {bindings} WHERE generation = {generation} OR consumer_group = {group}"
        );
        if let Some(other) = client.query(&sql)?.into_iter().find(|bound| !bound.iter().flatten().eq(wanted)) {
            let [generation, group, topic] = [0, 1, 2].map(|at| other[at].as_deref().unwrap_or_default());
            return Err(SqlError::fatal(format!(
                "the binding does not match: the generation {generation} is bound to the group {group} and the topic {topic}. \
                 To rebuild, create a connector with a new name and a new {GENERATION}"
            )));
        }
        Ok(())
    }
}

impl Mapping for Projection {
    fn prepare(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        self.bind_generation(client)?;
        let InternalTypes { key, json, .. } = self.dialect.internal_types();
        let columns = format!(
            "generation {key} NOT NULL, id {key} NOT NULL, document {json}, deleted boolean NOT NULL, \
             source_partition integer NOT NULL, source_offset bigint NOT NULL, PRIMARY KEY (generation, id)"
        );
        let found = self.documents.create_or_upgrade(client, &columns, &[("source_timestamp", "bigint")])?;
        client.run(&format!("UPDATE {} SET format = {FORMAT} WHERE {}", self.bindings, self.in_generation()))?;
        let column = |name: &&str| {
            found.get(name).cloned().ok_or_else(|| SqlError::fatal(format!("{} has no column {name}", self.documents)))
        };
        self.targets = Some(Targets::new(Target {
            table: self.documents.to_string(),
            operation: Operation::Upsert,
            columns: COLUMNS.iter().map(column).collect::<SqlResult<_>>()?,
            key_len: 2,
            reduces: false,
            has_exact_keys: false,
            is_keyless: false,
            json_as_text: Vec::new(),
            kept: Vec::new(),
            needs_stored_row: false,
        }));
        Ok(())
    }

    /// The documents' offsets mean nothing in a new topic of the same name.
    fn open_topic(&mut self, client: &mut dyn Client, topic: &str) -> SqlResult<()> {
        let Some(topic_id) = topic_identity(topic) else { return Ok(()) };
        let Self { bindings, dialect, .. } = &*self;
        dialect.begin(client)?;
        let bound =
            client.value(&format!("SELECT topic_id FROM {bindings} WHERE {} FOR UPDATE", self.in_generation()))?;
        if bound != topic_id {
            client.run(&format!(
                "UPDATE {bindings} SET topic_id = {} WHERE {}",
                dialect.literal(&topic_id),
                self.in_generation()
            ))?;
            if !bound.is_empty() {
                self.rewind(client, "TRUE", 0)?;
            }
        }
        self.dialect.end_transaction(client, "COMMIT")
    }

    fn alter_offsets(&self, client: &mut dyn Client, changes: &OffsetChanges) -> SqlResult<()> {
        if changes.is_empty() {
            return self.rewind(client, "TRUE", 0);
        }
        for (at, offset) in changes.iter().filter(|(at, _)| at.topic == self.topic) {
            self.rewind(client, &format!("source_partition = {}", at.partition), offset.unwrap_or(0))?;
        }
        Ok(())
    }

    fn map(&mut self, _: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action> {
        let value = record.value();
        let members = Members::of(value)?;
        let is_envelope = members.has("source") && (members.has("after") || members.has("before"));
        let (document, is_deleted) = match members.text("op").filter(|_| is_envelope) {
            Some("t") if record.is_replayed() => return Ok(Action::Skip("outdated_changes")),
            Some("t") => return Ok(Action::Write(self.truncate(record))),
            Some("d") => (members.get("before"), true),
            Some(_) => (members.get("after"), false),
            None => (value, value.is_null()),
        };
        let unavailable = Members::of(document)?.0.into_iter().filter(|(_, value)| self.placeholder.matches(*value));
        let names = Vec::from_iter(unavailable.map(|(name, _)| name.to_owned()));
        let kept = if names.is_empty() { Vec::new() } else { vec![Kept::Members(DOCUMENT, names)] };
        let targets = self.targets.as_mut().expect("the table was read at the start");
        let target = targets.keeping(kept, self.is_strict && !is_deleted);
        let document = if document.is_null() { None } else { Some(json(document)?) };
        let may_round = self.is_strict && target.columns[DOCUMENT].limits == Limits::JsonWithDoubles;
        if may_round && !document.as_deref().is_none_or(json_survives_as_doubles) {
            return Err(SqlError::bad_row(
                "MySQL's JSON would round a number of the document. Have the source send decimals as strings, \
                 with decimal.handling.mode=string",
            ));
        }
        let row: [_; COLUMNS.len()] = [
            Some(self.dialect.text_cell(&self.generation)),
            Some(self.dialect.text_cell(&document_id(record.key())?)),
            document.map(|json| self.dialect.text_cell(&json)),
            Some(i64::from(is_deleted).to_string()),
            Some(i64::from(record.original_partition()).to_string()),
            Some(record.offset().to_string()),
            record.timestamp().map(|millis| millis.to_string()),
        ];
        let bytes = row.iter().flatten().map(String::len).sum();
        let cells = Cells::new(row.len(), bytes, |index, out| Ok(copy_cell(row[index].as_deref(), out)))?;
        Ok(Action::Write(Write::Row(target, cells)))
    }

    fn select_writes<'a>(&self, client: &mut dyn Client, changes: &'a [Change]) -> SqlResult<(Vec<&'a Write>, u64)> {
        let ids: Vec<_> = changes.iter().filter_map(|change| change.row()?.1.get(ID)).collect();
        let mut versions = self.lock_versions(client, &ids)?;
        let mut writes = Vec::new();
        let mut outdated = 0;
        for change in changes {
            if let Some((_, cells)) = change.row()
                && let Some(id) = cells.get(ID)
            {
                let is_deleted = cells.get(DELETED) == Some("1");
                match versions.get(id) {
                    Some(version) if version.is_newer_than(change) => {
                        outdated += 1;
                        continue;
                    }
                    // The tombstone that follows a delete adds nothing.
                    Some(Version { is_deleted: true, .. }) if is_deleted && cells.get(DOCUMENT).is_none() => continue,
                    _ => {}
                }
                let Change { partition: TopicPartition { partition, .. }, offset, timestamp, .. } = *change;
                versions.insert(id.into(), Version { partition, offset, timestamp, is_deleted });
            }
            writes.extend(change.write());
        }
        Ok((writes, outdated))
    }

    fn keeps_positions(&self) -> bool {
        true
    }
}
