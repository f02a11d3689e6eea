//! How far each partition has been written, stored in the transaction that writes it.

use ferrule_plugin_lib::sql::{Client, Dialect, Fault, SqlError, SqlResult};
use ferrule_sdk::prelude::*;

use crate::delivery::Change;
use crate::tables::TableName;

pub struct Positions {
    dialect: Dialect,
    table: TableName,
    group: String,
    /// As this task last saw them.
    known: Offsets,
}

impl Positions {
    pub fn new(dialect: Dialect, table: &str, group: &str) -> Self {
        Self { dialect, table: TableName::new(dialect, table, true), group: dialect.text(group), known: Offsets::new() }
    }

    pub fn create_table(&self, client: &mut dyn Client) -> SqlResult<()> {
        let text = self.dialect.pick("text", "varbinary(1024)");
        let columns = format!(
            "consumer_group {text} NOT NULL, topic {text} NOT NULL, topic_partition integer NOT NULL, \
             next_offset bigint NOT NULL, PRIMARY KEY (consumer_group, topic, topic_partition)"
        );
        self.table.create_if_missing(client, &columns).map(drop)
    }

    fn condition(&self, at: &TopicPartition) -> String {
        format!(
            "consumer_group = {} AND topic = {} AND topic_partition = {}",
            self.group,
            self.dialect.text(&at.topic),
            at.partition
        )
    }

    /// Outside any transaction.
    pub fn next_offset(&mut self, client: &mut dyn Client, at: &TopicPartition) -> SqlResult<i64> {
        if let Some(known) = self.known.get(at) {
            return Ok(*known);
        }
        let values = format!("{}, {}, {}, 0", self.group, self.dialect.text(&at.topic), at.partition);
        self.table.insert_if_missing(client, "consumer_group, topic, topic_partition, next_offset", &values)?;
        let stored = client.query(&format!("SELECT next_offset FROM {} WHERE {}", self.table, self.condition(at)))?;
        let stored = stored
            .into_iter()
            .flatten()
            .flatten()
            .next()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| moved(at))?;
        self.known.insert(at.clone(), stored);
        Ok(stored)
    }

    /// Moves each position from where this task saw it. Pass the result to `committed` after the commit.
    pub fn advance(&self, client: &mut dyn Client, changes: &[Change]) -> SqlResult<Offsets> {
        let runs = changes.chunk_by(|a, b| a.at == b.at).filter_map(|run| run.last()).filter(|last| !last.replayed);
        let mut next: Offsets = runs.map(|last| (last.at.clone(), last.offset + 1)).collect();
        next.retain(|at, offset| *offset > self.known[at]);
        for (at, offset) in &next {
            let (table, condition, seen) = (&self.table, self.condition(at), self.known[at]);
            if client
                .run(&format!("UPDATE {table} SET next_offset = {offset} WHERE {condition} AND next_offset = {seen}"))?
                != 1
            {
                return Err(moved(at));
            }
        }
        Ok(next)
    }

    pub fn committed(&mut self, moved: Offsets) {
        self.known.extend(moved);
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }
}

fn moved(at: &TopicPartition) -> SqlError {
    SqlError::new(
        Fault::Outage,
        format!("another task has moved the position of {at}, so this transaction was not committed"),
    )
}
