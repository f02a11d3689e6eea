//! Reads rows for a verification, with the queries of incremental snapshots.

use ferrule_lib_capture_driver::{Job, ResendRequest, catch_up_signal};
use ferrule_lib_capture_relational::Chunk;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::verification::{Keys, RowReader, Sample};

use crate::chunks::ChunkQueries;
use crate::key_lookup::KeyLookup;
use crate::key_ranges::{KeyRanges, KeyedTable};

const SAMPLE_ROWS: u32 = 10;

/// A connector's connection and catalogue, with no stream.
pub trait ChunkSource {
    /// Their reads are never too early, since no stream has sent anything.
    fn queries(&mut self) -> impl ChunkQueries + '_;
}

pub struct SqlRowReader<S> {
    source: S,
    /// This is the table that was last described.
    current: Option<KeyedTable>,
}

impl<S: ChunkSource + 'static> SqlRowReader<S> {
    pub fn boxed(source: S) -> Box<dyn RowReader> {
        Box::new(Self { source, current: None })
    }

    fn open(&mut self, name: &str) -> Result<(impl ChunkQueries + '_, &KeyedTable)> {
        let mut queries = self.source.queries();
        let table = match self.current.take().filter(|table| table.events.name == name) {
            Some(table) => table,
            None => queries.describe(name)?.ok_or_else(|| Error::bad_record("it is no longer captured"))?,
        };
        Ok((queries, self.current.insert(table)))
    }

    /// Runs work on one table. A lasting error concerns only that table, and the others are still verified.
    fn with_table<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).map_err(|error| {
            self.current = None;
            if error.kind == ErrorKind::Retriable { error } else { Error::bad_record(error.message) }
        })
    }
}

fn check_verifiable(queries: &mut impl ChunkQueries, table: &KeyedTable, names: &[String]) -> Result<()> {
    let rules = &queries.events().rules;
    let obstacle = if table.key.is_empty() {
        "it has no primary key"
    } else if !table.events.has_unique_key {
        "message.key.columns gives it a key that may not tell its rows apart"
    } else if rules.skips("c") || rules.skips("u") {
        "skipped.operations leaves out some of its changes"
    } else if names.iter().any(|name| rules.signals.has_override(name)) {
        "snapshot.select.statement.overrides leaves out some of its rows"
    } else {
        return Ok(());
    };
    Err(Error::bad_record(obstacle))
}

/// Reads the chunk after the job's key, and moves that on. The job is complete once it has reached its last key.
fn next_chunk(queries: &mut impl ChunkQueries, table: &KeyedTable, job: &mut Job, rows: u32) -> Result<Chunk> {
    let ranges = KeyRanges::new(table, job)?;
    if job.key_fields != ranges.key_names() {
        let last_key = ranges.last_key(queries.client()?)?.unwrap_or_default();
        job.begin(ranges.key_names(), last_key, None);
    }
    if job.last_key.is_empty() {
        return Ok(Chunk::new());
    }
    let end_key = ranges.chunk_end(queries.client()?, job, rows.max(1))?;
    let chunk = queries.read(&table.events.name, &ranges.chunk_clauses(&job.sent_key, &end_key))?;
    job.sent_key = end_key;
    chunk.ok_or_else(too_early)
}

fn too_early() -> Error {
    Error::retriable("the table cannot be read yet")
}

fn send(queries: &mut impl ChunkQueries, name: &str, chunk: &Chunk, out: &mut SourceBatch) -> Result<()> {
    let source = queries.source(name);
    let events = queries.events();
    events.read_clock();
    chunk.iter().try_for_each(|(table, row)| events.send_chunk_row(out, table, row, &source))
}

impl<S: ChunkSource + 'static> RowReader for SqlRowReader<S> {
    fn collections(&mut self) -> Result<Vec<String>> {
        let mut queries = self.source.queries();
        let mut names = queries.captured()?;
        names.retain(|name| !queries.events().rules.signals.is_table(name));
        Ok(names)
    }

    fn sample(&mut self, name: &str, as_read: &mut SourceBatch, as_changed: &mut SourceBatch) -> Result<Sample> {
        self.with_table(|this| {
            let (mut queries, table) = this.open(name)?;
            let names = [vec![name.into()], queries.parents(name)].concat();
            check_verifiable(&mut queries, table, &names)?;
            let mut chunk = next_chunk(&mut queries, table, &mut Job::default(), SAMPLE_ROWS)?;
            let is_empty = chunk.is_empty();
            if is_empty {
                chunk.push((table.events.clone(), table.events.any_absent_row()?));
            }
            send(&mut queries, name, &chunk, as_read)?;
            let source = queries.source(name);
            let events = queries.events();
            chunk.iter().try_for_each(|(table, row)| events.send_as_changed(as_changed, table, row, &source))?;
            let has_secret_cursors = table.key.iter().any(|column| events.rules.restricts(&names, column));
            Ok(Sample { is_empty, estimated_rows: table.estimated_rows, has_secret_cursors })
        })
    }

    fn read(&mut self, name: &str, cursor: Option<&str>, rows: u32, out: &mut SourceBatch) -> Result<Option<String>> {
        self.with_table(|this| {
            let mut job = cursor.map(serde_json::from_str).transpose().map_err(Error::fatal)?.unwrap_or_default();
            let (mut queries, table) = this.open(name)?;
            let chunk = next_chunk(&mut queries, table, &mut job, rows)?;
            send(&mut queries, name, &chunk, out)?;
            Ok((job.sent_key != job.last_key).then(|| json!(job).to_string()))
        })
    }

    fn unknown_keys(&mut self, name: &str, keys: &Keys) -> Result<Vec<u32>> {
        self.with_table(|this| {
            let (mut queries, table) = this.open(name)?;
            KeyLookup::new(table)?.unknown_keys(queries.client()?, keys)
        })
    }

    fn look_up(&mut self, name: &str, keys: &Keys, out: &mut SourceBatch) -> Result<()> {
        self.with_table(|this| {
            let (mut queries, table) = this.open(name)?;
            let lookup = KeyLookup::new(table)?;
            let chunk = lookup.read(&mut queries, &lookup.own_keys(keys)?)?.ok_or_else(too_early)?;
            send(&mut queries, name, &chunk, out)
        })
    }

    fn resend_signal(&mut self, name: &str, keys: &Keys) -> Result<Json> {
        self.with_table(|this| {
            let (_, table) = this.open(name)?;
            let keys = KeyLookup::new(table)?.own_keys(keys)?;
            Ok(ResendRequest { data_collection: name.into(), keys }.to_signal())
        })
    }

    fn catch_up_signal(&self, id: &str) -> Json {
        catch_up_signal(id)
    }
}
