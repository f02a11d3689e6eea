//! Positions: how far each partition has been written. Each is stored in the transaction that writes its rows.

use std::collections::BTreeMap;

use ferrule_lib_sql::{Client, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::subscription::topic_identity;

use crate::tables::{FORMAT, FORMAT_COLUMN, Table};

const EXACTLY_ONCE: (&str, &str) = ("exactly_once", "boolean NOT NULL DEFAULT FALSE");
const RESET: &str = "stop the connector and DELETE its offsets";

struct Position {
    next_offset: i64,
    /// The id of the topic that the offset points into. Format 1 stored none, and an old broker gives none.
    topic_id: Option<String>,
}

/// What this task has seen of a partition since it was opened.
#[derive(Clone, Copy)]
struct Span {
    first_offset: i64,
    highest_position: i64,
}

pub struct Positions {
    /// Whether every record moves its position, which is then where reading goes on. Otherwise only keyless rows do.
    pub is_exactly_once: bool,
    table: Table,
    /// The consumer group, as a literal.
    group: String,
    is_prepared: bool,
    /// The positions as this task last saw them.
    known: BTreeMap<TopicPartition, Position>,
    spans: BTreeMap<TopicPartition, Span>,
}

impl Positions {
    pub fn new(table: Table, group: &str, is_exactly_once: bool) -> Self {
        let group = table.dialect.literal(group);
        Self { is_exactly_once, table, group, is_prepared: false, known: BTreeMap::new(), spans: BTreeMap::new() }
    }

    pub fn table_exists(&self, client: &mut dyn Client) -> SqlResult<bool> {
        Ok(self.table.columns(client)?.is_some())
    }

    pub fn start(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        if self.is_exactly_once {
            return self.prepare(client);
        }
        if !self.table.has_column(client, EXACTLY_ONCE.0)? {
            return Ok(());
        }
        // The group will get ahead of the positions that it stored while it had exactly-once.
        let own = format!("consumer_group = {}", self.group);
        match client.run(&format!("UPDATE {} SET exactly_once = FALSE WHERE {own} AND exactly_once", self.table)) {
            Err(SqlError { fault: Fault::Denied, .. }) => Ok(()),
            updated => updated.map(drop),
        }
    }

    /// Returns the offsets to read from. The database may be behind the group, after a failover or a restore.
    pub fn open(&mut self, client: &mut dyn Client, partitions: &[TopicPartition]) -> SqlResult<Offsets> {
        let mut seeks = Offsets::new();
        for partition in partitions {
            let Some(topic_id) = topic_identity(&partition.topic) else { continue };
            let is_usable = format!("exactly_once AND topic_id = {}", self.table.dialect.literal(&topic_id));
            let sql =
                format!("SELECT next_offset FROM {} WHERE {} AND {is_usable}", self.table, self.condition(partition));
            if let Ok(offset) = client.value(&sql)?.parse() {
                self.spans.insert(partition.clone(), Span { first_offset: offset, highest_position: offset });
                seeks.insert(partition.clone(), offset);
            }
        }
        Ok(seeks)
    }

    pub fn close(&mut self, partitions: &[TopicPartition]) {
        self.spans.retain(|partition, _| !partitions.contains(partition));
        self.forget();
    }

    pub fn prepare(&mut self, client: &mut dyn Client) -> SqlResult<()> {
        if self.is_prepared {
            return Ok(());
        }
        let text = self.table.dialect.internal_types().key;
        let columns = format!(
            "consumer_group {text} NOT NULL, topic {text} NOT NULL, topic_partition integer NOT NULL, \
             next_offset bigint NOT NULL, PRIMARY KEY (consumer_group, topic, topic_partition)"
        );
        self.table.refuse_newer_format(client, &format!("consumer_group = {}", self.group))?;
        let added = [("topic_id", text), ("former_topic_id", text), EXACTLY_ONCE, FORMAT_COLUMN];
        self.table.create_or_upgrade(client, &columns, &added)?;
        self.is_prepared = true;
        Ok(())
    }

    fn condition(&self, partition: &TopicPartition) -> String {
        let topic = self.table.dialect.literal(&partition.topic);
        format!("consumer_group = {} AND topic = {topic} AND topic_partition = {}", self.group, partition.partition)
    }

    fn literal(&self, topic_id: Option<&str>) -> String {
        topic_id.map_or("NULL".into(), |id| self.table.dialect.literal(id))
    }

    fn insert_if_missing(
        &self,
        client: &mut dyn Client,
        partition: &TopicPartition,
        position: &Position,
    ) -> SqlResult<()> {
        let topic = self.table.dialect.literal(&partition.topic);
        let topic_id = self.literal(position.topic_id.as_deref());
        let values = format!(
            "{}, {topic}, {}, {}, {topic_id}, {}, {FORMAT}",
            self.group, partition.partition, position.next_offset, self.is_exactly_once
        );
        self.table.insert_if_missing(
            client,
            "consumer_group, topic, topic_partition, next_offset, topic_id, exactly_once, format",
            &values,
        )
    }

    /// Fails unless the position is still as it was `seen`.
    fn update(
        &self,
        client: &mut dyn Client,
        partition: &TopicPartition,
        seen: &Position,
        changes: &str,
    ) -> SqlResult<()> {
        let sql = format!(
            "UPDATE {} SET {changes} WHERE {} AND next_offset = {} AND topic_id {} {}",
            self.table,
            self.condition(partition),
            seen.next_offset,
            self.table.dialect.null_safe_equals(),
            self.literal(seen.topic_id.as_deref())
        );
        if client.run(&sql)? == 1 { Ok(()) } else { Err(moved_by_another_task(partition)) }
    }

    pub fn next_offset(&self, partition: &TopicPartition) -> Option<i64> {
        self.known.get(partition).map(|position| position.next_offset)
    }

    /// Reads a position, outside any transaction. `first_offset` is that of the first record to be written.
    pub fn load(&mut self, client: &mut dyn Client, partition: &TopicPartition, first_offset: i64) -> SqlResult<i64> {
        self.prepare(client)?;
        let span = *self.spans.entry(partition.clone()).or_insert(Span { first_offset, highest_position: 0 });
        let position = self.read_and_bind(client, partition, span)?;
        let next_offset = position.next_offset;
        if next_offset < span.highest_position {
            let remedy = match position.topic_id {
                Some(_) if self.is_exactly_once => "Restart the task, which reads again from there",
                _ => "Stop the connector, and PATCH this partition's offset to that",
            };
            return Err(SqlError::fatal(format!(
                "the database has lost writes, as after a failover to a replica that was behind: {partition} was written \
                 up to offset {}, but {} now has {next_offset}. {remedy}",
                span.highest_position, self.table
            )));
        }
        self.known.insert(partition.clone(), position);
        Ok(next_offset)
    }

    /// Reads or creates a position, and binds it to the topic that now has the name.
    fn read_and_bind(&self, client: &mut dyn Client, partition: &TopicPartition, span: Span) -> SqlResult<Position> {
        let table = &self.table;
        let topic_id = topic_identity(&partition.topic);
        let start = span.first_offset;
        self.insert_if_missing(client, partition, &Position { next_offset: start, topic_id: topic_id.clone() })?;
        let sql =
            format!("SELECT next_offset, topic_id, former_topic_id FROM {table} WHERE {}", self.condition(partition));
        let row = client.query(&sql)?.pop().and_then(|row| <[_; 3]>::try_from(row).ok());
        let Some([Some(next_offset), stored_id, former_id]) = row else { return Err(moved_by_another_task(partition)) };
        let stored = Position { next_offset: next_offset.parse().map_err(SqlError::protocol)?, topic_id: stored_id };
        let binding = format!("topic_id = {}, format = {FORMAT}", self.literal(topic_id.as_deref()));
        match (&stored.topic_id, &topic_id) {
            (Some(old), Some(new)) if old == new => Ok(stored),
            // A task that has outlived its topic must not take the position back.
            (Some(_), Some(_)) if former_id == topic_id => Err(SqlError::fatal(format!(
                "the position of {partition} in {table} has passed from this topic to a newer one of the same name. \
                 If this topic is the right one, {RESET}, or PATCH them to where it is to go on"
            ))),
            (Some(old), Some(_)) => {
                let changes =
                    format!("next_offset = {start}, former_topic_id = {}, {binding}", self.literal(Some(old)));
                self.update(client, partition, &stored, &changes)?;
                runtime::log(Level::Info, format!("{partition} is in a new topic, so its position starts again"));
                Ok(Position { next_offset: start, topic_id })
            }
            // A group that has made any progress in this topic would not be at its very start.
            _ if start == 0 && span.highest_position == 0 && stored.next_offset > 0 => Err(SqlError::fatal(format!(
                "{partition} is read from its start, but {table} says that it was written up to offset {0}, and cannot tell \
                 whether that was this topic. If the topic is a new one, {RESET}. If it is the same, stop the \
                 connector and PATCH this partition's offset to {0}",
                stored.next_offset
            ))),
            (None, Some(_)) => {
                self.update(client, partition, &stored, &binding)?;
                Ok(Position { topic_id, ..stored })
            }
            (_, None) => Ok(stored),
        }
    }

    /// Moves loaded positions forward from where this task saw them. After the commit, pass the result to
    /// `mark_committed`.
    pub fn advance(&self, client: &mut dyn Client, mut next: Offsets) -> SqlResult<Offsets> {
        next.retain(|partition, offset| *offset > self.known[partition].next_offset);
        for (partition, offset) in &next {
            let changes = format!("next_offset = {offset}, exactly_once = {}", self.is_exactly_once);
            self.update(client, partition, &self.known[partition], &changes)?;
        }
        Ok(next)
    }

    pub fn mark_committed(&mut self, moved: Offsets) {
        for (partition, offset) in moved {
            if let Some(span) = self.spans.get_mut(&partition) {
                span.highest_position = offset;
            }
            if let Some(position) = self.known.get_mut(&partition) {
                position.next_offset = offset;
            }
        }
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Follows an operator's change of the offsets. An empty list resets a group that has no offsets.
    pub fn alter(&self, client: &mut dyn Client, changes: &OffsetChanges) -> SqlResult<()> {
        if changes.is_empty() {
            client.run(&format!("DELETE FROM {} WHERE consumer_group = {}", self.table, self.group))?;
        }
        for (partition, offset) in changes {
            client.run(&format!("DELETE FROM {} WHERE {}", self.table, self.condition(partition)))?;
            if let Some(next_offset) = *offset {
                self.insert_if_missing(
                    client,
                    partition,
                    &Position { next_offset, topic_id: topic_identity(&partition.topic) },
                )?;
            }
        }
        Ok(())
    }
}

fn moved_by_another_task(partition: &TopicPartition) -> SqlError {
    SqlError::new(
        Fault::Outage,
        format!("another task has moved the position of {partition}, so this transaction was not committed"),
    )
}
