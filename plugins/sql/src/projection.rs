//! Keeps each row of one topic as a JSON document, under a named generation.

use std::collections::HashMap;

use ferrule_plugin_lib::capture::Placeholder;
use ferrule_plugin_lib::parts::{Members, json, plain_text};
use ferrule_plugin_lib::sql::{Client, Dialect, SqlResult, unfit};
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use crate::cells::{self, Cells};
use crate::classes::Class;
use crate::delivery::{Action, Change, Mapping};
use crate::rows::mismatch;
use crate::statements::{Kept, Target, Verb, Write};
use crate::tables::TableName;
use crate::unavailable::Targets;

const GENERATION: &str = "projection.generation";
const TABLE: &str = "projection.table";
const COLUMNS: [&str; 6] = ["generation", "id", "document", "deleted", "source_partition", "source_offset"];
const ID: usize = 1;
const DOCUMENT: usize = 2;
const DELETED: usize = 3;
const IDS_PER_QUERY: usize = 1000;

pub struct Projection {
    dialect: Dialect,
    documents: TableName,
    bindings: TableName,
    generation: String,
    group: String,
    topic: String,
    targets: Targets,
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

    fn mapping(config: &Config, dialect: Dialect, group: &str) -> Result<Box<dyn Mapping>, Problem> {
        let [topic] = config
            .list("topics")
            .try_into()
            .map_err(|_| Problem::new("topics", "A generation is bound to one topic. Name it in 'topics'"))?;
        let [table, generation] = [TABLE, GENERATION].map(|key| config.text(key).unwrap_or_default());
        let documents = TableName::new(dialect, table, true);
        let types = ["text", "text", "jsonb", "boolean", "integer", "bigint"];
        let columns = COLUMNS.iter().zip(types).map(|(name, ty)| (dialect.name(name), ty.into())).collect();
        let targets = Targets::new(Target {
            table: documents.to_string(),
            verb: Verb::Upsert,
            columns,
            key_len: 2,
            reduces: false,
            kept: Vec::new(),
        });
        let bindings = TableName::new(dialect, &format!("{table}_bindings"), true);
        Ok(Box::new(Self {
            dialect,
            documents,
            bindings,
            generation: generation.into(),
            group: group.into(),
            topic,
            targets,
            placeholder: Placeholder::new(config)?,
        }))
    }
}

/// A key of one field is that field's value, and a longer one a JSON object with its members sorted.
fn id(key: Datum<'_>) -> SqlResult<String> {
    let Members(mut members) = Members::of(key)?;
    members.sort_by_key(|(name, _)| *name);
    match members[..] {
        _ if key.is_null() => Err(unfit("the record has no key")),
        [] => Ok(plain_text(key)?),
        [(_, only)] => Ok(json(only).map(|json| if let Ok(Json::String(text)) = json.parse() { text } else { json })?),
        _ => {
            let members = members.iter().map(|(name, value)| Ok(format!("{}:{}", Json::from(*name), json(*value)?)));
            Ok(format!("{{{}}}", members.collect::<SqlResult<Vec<_>>>()?.join(",")))
        }
    }
}

impl Projection {
    /// An id is compared in the form in which it is written.
    fn cell(&self, text: &str) -> String {
        self.dialect.pick(text.into(), self.dialect.text(text))
    }

    /// For each id that has a document, the partition and offset that it came from, and whether it is deleted.
    fn stored(&self, client: &mut dyn Client, ids: &[&str]) -> SqlResult<HashMap<String, (i32, i64, bool)>> {
        let mut stored = HashMap::new();
        for ids in ids.chunks(IDS_PER_QUERY) {
            let ids: Vec<_> = ids.iter().map(|id| self.dialect.pick(self.dialect.text(id), id.to_string())).collect();
            let sql = format!(
                "SELECT id, source_partition, source_offset, deleted FROM {} WHERE generation = {} AND id IN ({}) FOR UPDATE",
                self.documents,
                self.dialect.text(&self.generation),
                ids.join(",")
            );
            stored.extend(client.query(&sql)?.into_iter().filter_map(|row| {
                let [id, partition, offset, deleted] = <[_; 4]>::try_from(row).ok()?;
                Some((
                    self.cell(&id?),
                    (partition?.parse().ok()?, offset?.parse().ok()?, matches!(deleted?.as_str(), "t" | "1")),
                ))
            }));
        }
        Ok(stored)
    }
}

impl Mapping for Projection {
    fn prepare(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        let (name, document) = self.dialect.pick(("text", "jsonb"), ("varbinary(1024)", "json"));
        let columns = format!(
            "generation {name} NOT NULL PRIMARY KEY, consumer_group {name} NOT NULL UNIQUE, topic {name} NOT NULL"
        );
        self.bindings.create_if_missing(client, &columns)?;
        let wanted = [&self.generation, &self.group, &self.topic];
        let [generation, group, topic] = wanted.map(|part| self.dialect.text(part));
        self.bindings.insert_if_missing(
            client,
            "generation, consumer_group, topic",
            &format!("{generation}, {group}, {topic}"),
        )?;
        let sql = format!(
            "SELECT generation, consumer_group, topic FROM {} WHERE generation = {generation} OR consumer_group = {group}",
            self.bindings
        );
        if let Some(other) = client.query(&sql)?.into_iter().find(|bound| !bound.iter().flatten().eq(wanted)) {
            let [generation, group, topic] = [0, 1, 2].map(|at| other[at].as_deref().unwrap_or_default());
            return Err(mismatch(format!(
                "the binding does not match: the generation {generation} is bound to the group {group} and the topic {topic}. \
                 To rebuild, create a connector with a new name and a new {GENERATION}"
            )));
        }
        let columns = format!(
            "generation {name} NOT NULL, id {name} NOT NULL, document {document}, deleted boolean NOT NULL, \
             source_partition integer NOT NULL, source_offset bigint NOT NULL, PRIMARY KEY (generation, id)"
        );
        self.documents.create_if_missing(client, &columns).map(drop)
    }

    fn map(&mut self, _: &mut dyn Client, record: SinkRecord<'_>) -> SqlResult<Action> {
        let (value, partition, offset) = (record.value(), record.original_partition(), record.offset());
        let members = Members::of(value)?;
        let (document, is_deleted) = match members
            .text("op")
            .filter(|_| members.has("source") && (members.has("after") || members.has("before")))
        {
            Some("t") if record.is_replayed() => return Ok(Action::Skip("outdated_changes")),
            Some("t") => {
                return Ok(Action::Write(Write::Whole(format!(
                    "UPDATE {} SET deleted = TRUE, source_offset = CASE source_partition WHEN {partition} THEN {offset} \
                     ELSE source_offset END WHERE generation = {}",
                    self.documents,
                    self.dialect.text(&self.generation)
                ))));
            }
            Some("d") => (members.get("before"), true),
            Some(_) => (members.get("after"), false),
            None => (value, value.is_null()),
        };
        let unavailable = Members::of(document)?.0.into_iter().filter(|(_, value)| self.placeholder.matches(*value));
        let names =
            Some(Vec::from_iter(unavailable.map(|(name, _)| name.to_owned()))).filter(|names| !names.is_empty());
        let target = self.targets.keeping(Vec::from_iter(names.map(|names| Kept::Members(DOCUMENT, names))));
        let document = (!document.is_null()).then(|| json(document)).transpose()?.map(|text| self.cell(&text));
        let [generation, id] = [self.generation.clone(), id(record.key())?].map(|text| Some(self.cell(&text)));
        let [deleted, partition, offset] =
            [is_deleted.into(), partition.into(), offset].map(|number: i64| Some(number.to_string()));
        let row = [generation, id, document, deleted, partition, offset];
        let bytes = row.iter().flatten().map(String::len).sum();
        let cells = Cells::new(row.len(), bytes, |place, out| Ok(cells::copy(row[place].as_deref(), out)))?;
        Ok(Action::Write(Write::Row(target, cells)))
    }

    /// Offsets order changes only within a partition, so a document is changed only from the one that it came from.
    fn admit<'a>(&self, client: &mut dyn Client, changes: &[&'a Change]) -> SqlResult<(Vec<&'a Write>, u64)> {
        let cells =
            |change: &'a Change| if let Some(Write::Row(_, cells)) = change.write() { Some(cells) } else { None };
        let ids: Vec<_> = changes.iter().filter_map(|change| cells(change)?.get(ID)).collect();
        let (mut stored, mut writes, mut outdated) = (self.stored(client, &ids)?, Vec::new(), 0);
        for change in changes {
            if let Some((cells, id)) = cells(change).and_then(|cells| Some((cells, cells.get(ID)?))) {
                let is_deleted = cells.get(DELETED) == Some("1");
                match stored.get(id) {
                    Some(&(partition, offset, _)) if partition != change.at.partition || offset > change.offset => {
                        outdated += 1;
                        continue;
                    }
                    // The tombstone that follows a delete adds nothing.
                    Some((.., true)) if is_deleted && cells.get(DOCUMENT).is_none() => continue,
                    _ => stored.insert(id.into(), (change.at.partition, change.offset, is_deleted)),
                };
            }
            writes.extend(change.write());
        }
        Ok((writes, outdated))
    }

    fn keeps_positions(&self) -> bool {
        true
    }
}
