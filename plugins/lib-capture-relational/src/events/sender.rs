//! Sends changes as records: envelopes, tombstones and changes of a key.

use std::cell::RefCell;
use std::rc::Rc;

use ferrule_lib_capture_driver::{
    ChunkRead, ChunkSent, SnapshotQueue, SourceInfo, Topics, Transactions, context_headers, new_run_id,
};
use ferrule_lib_common::counters;
use ferrule_lib_common::values::{children, item};
use ferrule_lib_events::{put, put_struct};
use ferrule_sdk::model::msgpack::{Item, NIL};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::{CommonHeaders, NewCheckpoint, NewRecord, Position};

use super::held_chunk::{Chunk, HeldChunk};
use super::table::{Row, Table};
use crate::rules::Rules;

/// It differs from the present in every part of a date.
const ANOTHER_TIME_MS: i64 = 981_173_106_007;

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// A snapshot has read the row.
    Read(&'a Row),
    Create(&'a Row),
    Update {
        before: &'a Row,
        after: &'a Row,
    },
    /// An update whose old row the database has not logged. Its key is unchanged.
    UpdateTo(&'a Row),
    Delete(&'a Row),
    Truncate,
}

/// Makes one task's records, and keeps what must be the same from one to the next.
pub struct Events {
    pub rules: Rc<Rules>,
    pub source: SourceInfo,
    /// The stream is passing changes that were sent before a restart. They are only counted, so that their
    /// transaction's metadata comes out the same.
    pub is_repeating: bool,
    /// It is here because a new row of the signal table is a signal.
    pub queue: SnapshotQueue,
    /// A table that is first seen in the log gets its topic as it is built.
    pub(crate) topics: RefCell<Topics>,
    /// The id that the headers give this run of the task.
    pub(crate) run_id: String,
    context_headers: CommonHeaders,
    held_chunk: Option<HeldChunk>,
    transactions: Option<Transactions>,
    /// The envelope's last three fields, which give the time of processing.
    packed_times: Vec<u8>,
    key_buffer: Vec<u8>,
    value_buffer: Vec<u8>,
}

/// A signal's filter becomes part of a query, so it must not add a statement.
fn check_sql_filter(filter: &str) -> Result<(), String> {
    let mut outside_quotes = filter.split('\'').step_by(2);
    if outside_quotes.any(|code| code.contains(';')) {
        return Err("a filter must be one piece of SQL, with no semicolon".into());
    }
    Ok(())
}

/// Whether a stored position has snapshots that are asked for and not yet done.
pub fn has_pending_snapshots(stored: &Position) -> Result<bool> {
    let mut queue = SnapshotQueue::new(check_sql_filter);
    queue.restore(stored)?;
    Ok(!queue.is_empty())
}

fn pack_key<'a>(table: &'a Table, row: Option<&Row>, out: &'a mut Vec<u8>) -> Datum<'a> {
    let Some((schema, row)) = table.key_schema.as_ref().zip(row) else { return Datum::NULL };
    out.clear();
    put_struct(out, row.key.len());
    row.key.iter().for_each(|part| out.extend_from_slice(part));
    Datum::msgpack(out).with_schema(schema)
}

/// Setting up, and what is stored with the offset.
impl Events {
    /// `source_fields` are those that the connector adds to the `source` block.
    pub fn new(rules: Rc<Rules>, source_fields: Vec<(&str, Schema)>) -> Self {
        let run_id = new_run_id();
        Self {
            source: SourceInfo::new(&rules, rules.connector, source_fields),
            is_repeating: false,
            queue: SnapshotQueue::new(check_sql_filter),
            topics: RefCell::default(),
            context_headers: context_headers(&rules, &run_id),
            run_id,
            held_chunk: None,
            transactions: rules.transaction_topic.clone().map(Transactions::new),
            packed_times: Vec::new(),
            key_buffer: Vec::new(),
            value_buffer: Vec::new(),
            rules,
        }
    }

    /// Restores the tables' topics and the snapshot queue.
    pub fn restore(&mut self, stored: Option<&Position>) -> Result<()> {
        let Some(stored) = stored else { return Ok(()) };
        self.restore_topics(stored)?;
        self.queue.restore(stored)
    }

    pub fn restore_topics(&mut self, stored: &Position) -> Result<()> {
        self.topics = Topics::load(stored)?.into();
        Ok(())
    }

    /// Takes the database or schema and the name of each captured table. Call it before a snapshot and before a stream,
    /// so that a topic that several tables want does not go to whichever has the first row.
    pub fn assign_topics<'a>(&mut self, tables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        let tables = tables.into_iter().map(|(namespace, table)| (namespace.into(), table.into())).collect();
        self.topics.get_mut().assign(&self.rules, tables)
    }

    pub fn has_new_topics(&self) -> bool {
        self.topics.borrow().has_changes()
    }

    pub fn store_topics<'a>(&mut self, checkpoint: NewCheckpoint<'a>) -> NewCheckpoint<'a> {
        self.topics.get_mut().store_changes(checkpoint)
    }

    /// Gives a reader's records the run id of its task.
    pub(crate) fn join_run(&mut self, run_id: String) {
        self.context_headers = context_headers(&self.rules, &run_id);
        self.run_id = run_id;
    }

    /// Call it when a stream opens, with the captured tables that exist. It queues a snapshot for each that has become
    /// captured, if the config asks for that.
    pub fn track_tables(&mut self, existing: Vec<String>, is_captured: impl Fn(&str) -> bool) {
        let rules = &self.rules.signals;
        let mut added = self.queue.register_collections(existing, is_captured);
        added.retain(|table| rules.snapshots_new_tables && !rules.is_table(table));
        // Chunks would hold the rows that a table's own query leaves out.
        let (overridden, chunked): (Vec<_>, Vec<_>) = added.into_iter().partition(|table| rules.has_override(table));
        self.queue.request_blocking(&overridden);
        self.queue.require(chunked);
        self.held_chunk = None;
    }
}

/// Transaction metadata. These do nothing unless the config asks for it.
impl Events {
    pub fn reports_transactions(&self) -> bool {
        self.transactions.is_some()
    }

    pub fn begin_transaction(&mut self, out: &mut SourceBatch, id: impl FnOnce() -> String, micros: i64) -> Result<()> {
        let Some(transactions) = &mut self.transactions else { return Ok(()) };
        transactions.begin(id());
        if self.is_repeating { Ok(()) } else { transactions.send_begin(out, micros) }
    }

    pub fn end_transaction(&mut self, out: &mut SourceBatch, micros: i64) -> Result<()> {
        let Some(transactions) = &mut self.transactions else { return Ok(()) };
        transactions.send_end(out, micros)?;
        transactions.end();
        Ok(())
    }

    /// Changes the open transaction's id. PostgreSQL's ids hold the position of each event.
    #[inline]
    pub fn rename_transaction(&mut self, id: impl FnOnce() -> String) {
        if let Some(transactions) = &mut self.transactions {
            transactions.rename(id());
        }
    }

    /// Counts an event that is not a row's, and appends its `transaction` block.
    pub fn put_transaction_block(&mut self, collection: &str, out: &mut Vec<u8>) {
        match &mut self.transactions {
            Some(transactions) => transactions.put_block(collection, out),
            None => out.push(NIL),
        }
    }

    /// Call it after a lost connection.
    pub fn forget_transaction(&mut self) {
        self.is_repeating = false;
        if let Some(transactions) = &mut self.transactions {
            transactions.end();
        }
    }
}

/// The chunk of an incremental snapshot.
impl Events {
    /// Holds the rows up to `end_key`. Each change that is sent from now on evicts its row from them.
    pub fn hold_chunk(&mut self, table: &str, chunk: Chunk, end_key: Vec<String>) -> ChunkRead {
        let held = self.held_chunk.insert(HeldChunk::new(table, chunk));
        if held.has_unique_keys() { ChunkRead::Held { end_key } } else { ChunkRead::HeldWithoutKey { end_key } }
    }

    /// The table whose chunk is held.
    pub fn chunk_table(&self) -> Option<&str> {
        self.held_chunk.as_ref().map(|held| held.table.as_str())
    }

    /// Call it when tables are truncated or altered. A held chunk of one of them is then read again.
    pub fn forget_chunk(&mut self, is_affected: impl Fn(&str) -> bool) {
        if self.chunk_table().is_some_and(is_affected) {
            self.held_chunk = None;
        }
    }

    /// Sends the held rows with this `source` block, until the batch is full.
    pub fn send_chunk(&mut self, out: &mut SourceBatch, source: &[u8]) -> Result<ChunkSent> {
        let mut held = self.held_chunk.take().expect("a chunk is held");
        self.read_clock();
        let mut rows = 0;
        while !out.is_full() {
            let Some(entry) = held.rows.pop() else { return Ok(ChunkSent { rows, is_complete: true }) };
            rows += 1;
            if let Some((table, row)) = entry {
                self.send_chunk_row(out, &table, &row, source)?;
            }
        }
        self.held_chunk = Some(held);
        Ok(ChunkSent { rows, is_complete: false })
    }

    /// Sends a row as a snapshot does, or a delete if the row is absent.
    pub fn send_chunk_row(&mut self, out: &mut SourceBatch, table: &Table, row: &Row, source: &[u8]) -> Result<()> {
        if !row.is_absent {
            return self.send(out, table, Change::Read(row), &[source]);
        }
        // The delete is no part of the transaction that the stream has open.
        let transactions = self.transactions.take();
        let sent = self.send(out, table, Change::Delete(row), &[source]);
        self.transactions = transactions;
        sent
    }

    /// Sends the row as if a transaction had changed it long ago, at another position in the log.
    pub fn send_as_changed(&mut self, out: &mut SourceBatch, table: &Table, row: &Row, source: &[u8]) -> Result<()> {
        self.set_clock(ANOTHER_TIME_MS);
        if let Some(transactions) = &mut self.transactions {
            transactions.begin(ANOTHER_TIME_MS.to_string());
        }
        let change = if row.is_absent { Change::Delete(row) } else { Change::Update { before: row, after: row } };
        let source = self.source.at_another_position(source, ANOTHER_TIME_MS)?;
        let sent = self.send_event(out, table, change, &[&source], None);
        self.forget_transaction();
        sent
    }
}

/// Changes.
impl Events {
    /// Sets the time of processing for the events that follow. Call it after each wait.
    pub fn read_clock(&mut self) {
        self.set_clock(runtime::now_ms());
    }

    fn set_clock(&mut self, now: i64) {
        self.packed_times.clear();
        for time in [now, now * 1000, now * 1_000_000] {
            put(&mut self.packed_times, Item::Int64(time));
        }
    }

    /// Adds the `__debezium.context` headers to a record that is not a row's.
    pub fn add_context(&self, record: NewRecord<'_>) -> Result<()> {
        record.headers(&self.context_headers)?;
        Ok(())
    }

    /// Adds the records of one change, between which no checkpoint may come. `source` is the block, in parts.
    pub fn send(&mut self, out: &mut SourceBatch, table: &Table, change: Change<'_>, source: &[&[u8]]) -> Result<()> {
        match change {
            Change::Create(row) if table.is_signal_table && !self.is_repeating => {
                self.take_signal(table, row)?;
                self.send_event(out, table, change, source, None)
            }
            Change::Update { .. } if self.skips("u") => Ok(()),
            Change::Update { before, after } if before.key != after.key => {
                self.send_event(out, table, Change::Delete(before), source, Some(("__debezium.newkey", after)))?;
                self.send_event(out, table, Change::Create(after), source, Some(("__debezium.oldkey", before)))
            }
            Change::Update { before, after } if self.rules.skips_unchanged && before.value == after.value => {
                self.count_skipped("unchanged_skipped", "an update changed none of the columns that are sent");
                Ok(())
            }
            _ => self.send_event(out, table, change, source, None),
        }
    }

    /// Whether `skipped.operations` leaves out an event with this `op`. If so, the event is counted.
    #[inline]
    pub fn skips(&self, op: &str) -> bool {
        let is_skipped = self.rules.skips(op);
        if is_skipped {
            let reason = format_args!("skipped.operations leaves out an event with op={op}");
            self.count_skipped("operations_skipped", reason);
        }
        is_skipped
    }

    fn count_skipped(&self, counter: &'static str, reason: impl std::fmt::Display) {
        if !self.is_repeating {
            counters::add(counter, 1, Level::Info, reason);
        }
    }

    /// The first three columns of the signal table are the id, the type and the data.
    #[cold]
    fn take_signal(&mut self, table: &Table, row: &Row) -> Result<()> {
        let cells = children(Datum::msgpack(&row.value).with_schema(table.envelope.fields()[0].schema()))?;
        let text = |at: usize| match cells.get(at).map(|cell| item(*cell)) {
            Some(Ok(Item::String(text))) => text,
            _ => "",
        };
        if !self.rules.signals.reads_table {
            return Ok(());
        }
        if let Err(error) = self.queue.signal(&json!({ "id": text(0), "type": text(1), "data": text(2) })) {
            runtime::count("signals_refused", 1);
            runtime::log(Level::Warn, format!("in the row {:.100} of {}, {error}", text(0), table.name));
        }
        Ok(())
    }

    /// Adds one envelope, and a delete's tombstone. `key_header` names a header that holds another row's key.
    fn send_event(
        &mut self,
        out: &mut SourceBatch,
        table: &Table,
        change: Change<'_>,
        source: &[&[u8]],
        key_header: Option<(&str, &Row)>,
    ) -> Result<()> {
        let (op, before, after) = match change {
            Change::Read(row) => ("r", None, Some(row)),
            Change::Create(row) => ("c", None, Some(row)),
            Change::Update { before, after } => ("u", Some(before), Some(after)),
            Change::UpdateTo(row) => ("u", None, Some(row)),
            Change::Delete(row) => ("d", Some(row), None),
            Change::Truncate => ("t", None, None),
        };
        if self.skips(op) {
            return Ok(());
        }
        let value = &mut self.value_buffer;
        value.clear();
        put_struct(value, table.envelope.fields().len());
        let mut put_row = |row: Option<&Row>| match row {
            Some(row) => value.extend_from_slice(&row.value),
            None => value.push(NIL),
        };
        put_row(before);
        put_row(after);
        source.iter().for_each(|part| value.extend_from_slice(part));
        match &mut self.transactions {
            Some(transactions) if op != "r" => transactions.put_block(&table.name, value),
            _ => value.push(NIL),
        }
        put(value, Item::String(op));
        value.extend_from_slice(&self.packed_times);
        if self.is_repeating && op != "r" {
            return Ok(());
        }
        let keyed_row = after.or(before);
        if let Some(held) = &mut self.held_chunk
            && held.table == table.name
            && let Some(row) = keyed_row
        {
            held.evict(row);
        }
        let key = pack_key(table, keyed_row, &mut self.key_buffer);
        let envelope = Datum::msgpack(value).with_schema(&table.envelope);
        let tombstone = (matches!(change, Change::Delete(_)) && self.rules.sends_tombstones).then_some(Datum::NULL);
        for value in [envelope].into_iter().chain(tombstone) {
            match key_header {
                Some((name, row)) => out
                    .push(&table.topic, key, value)?
                    .header(name, pack_key(table, Some(row), &mut Vec::new()))?
                    .headers(&self.context_headers)?,
                None => out.push_with(&table.topic, key, value, &self.context_headers)?,
            };
        }
        Ok(())
    }
}
