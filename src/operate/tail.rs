//! `ferrule tail`.

use std::collections::{BTreeMap, VecDeque};
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;

use super::print;
use super::session::Session;
use crate::command::Result;
use crate::remote::{escaped, items};

const PAGE_RECORDS: usize = 10_000;
/// The REST API does not wait for records.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    topic: String,
    /// How many of the last records to print.
    #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=PAGE_RECORDS as i64))]
    records: u16,
    /// Prints all records instead, partition by partition.
    #[arg(long, conflicts_with = "records")]
    from_beginning: bool,
    /// Goes on printing records as they come.
    #[arg(short, long)]
    follow: bool,
    /// By default, all.
    #[arg(short, long)]
    partition: Option<u32>,
    /// Leaves Avro, Protobuf and JSON Schema as the topic holds them.
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, serde::Deserialize)]
struct Bounds {
    partition: i64,
    start_offset: i64,
    end_offset: i64,
}

struct Reader<'a> {
    session: &'a Session,
    path: String,
    decodes: bool,
}

impl Reader<'_> {
    async fn bounds(&self, partition: Option<u32>) -> Result<Vec<Bounds>> {
        let only = partition.map(|partition| format!("&partition={partition}")).unwrap_or_default();
        let mut page = self.session.get(&format!("{}?limit=0{only}", self.path)).await?;
        serde_json::from_value(page["partitions"].take()).map_err(|error| error.to_string())
    }

    /// Returns the offset past the last record. The end may lie further, since transactions take offsets too.
    async fn read(&self, partition: i64, offsets: std::ops::Range<i64>, mut take: impl FnMut(&Value)) -> Result<i64> {
        let mut next = offsets.start;
        while next < offsets.end {
            let query = format!("partition={partition}&offset={next}&limit={PAGE_RECORDS}&decode={}", self.decodes);
            let page = self.session.get(&format!("{}?{query}", self.path)).await?;
            if let Some(reason) = page["decode_error"].as_str() {
                eprintln!("Some records are not decoded: {}", print::escape_controls(reason));
            }
            let offset = |record: &Value| record["offset"].as_i64().unwrap_or(i64::MAX);
            let records = items(&page["records"]);
            let records = &records[..records.partition_point(|record| offset(record) < offsets.end)];
            records.iter().for_each(&mut take);
            let Some(last) = records.last() else { break };
            next = offset(last) + 1;
        }
        Ok(next)
    }

    /// Returns the last records of a partition, and the offset past them.
    async fn last(&self, bounds: Bounds, count: usize) -> Result<(VecDeque<Value>, i64)> {
        let Bounds { partition, start_offset: start, end_offset: end } = bounds;
        let mut lookback = count as i64;
        loop {
            let from = (end - lookback).max(start);
            let mut records = VecDeque::new();
            let keep = |record: &Value| {
                records.push_back(record.clone());
                records.drain(..records.len().saturating_sub(count));
            };
            let next = self.read(partition, from..end, keep).await?;
            if records.len() == count || from == start {
                return Ok((records, next));
            }
            // Compaction and transactions leave gaps.
            lookback = lookback.saturating_mul(4);
        }
    }

    fn print(&self, record: &Value) {
        match &record["value"] {
            _ if self.session.json => print::line(record),
            Value::String(text) if std::io::stdout().is_terminal() => print::line(print::escape_controls(text)),
            Value::String(text) => print::line(text),
            other => print::line(other),
        }
    }
}

/// Merges by timestamp, without reordering either list, and keeps the last `count` records.
fn merge(mut left: VecDeque<Value>, mut right: VecDeque<Value>, count: usize) -> VecDeque<Value> {
    let time = |records: &VecDeque<Value>| records.back().map(|record| record["timestamp"].as_i64());
    let latest = || if time(&left) > time(&right) { left.pop_back() } else { right.pop_back() };
    Vec::from_iter(std::iter::from_fn(latest).take(count)).into_iter().rev().collect()
}

pub async fn run(session: &Session, arguments: Arguments) -> Result<ExitCode> {
    let path = format!("/ferrule/v1/topics/{}/records", escaped(&arguments.topic));
    let reader = Reader { session, path, decodes: !arguments.raw };
    // For each partition, this has the next offset and the end that was last seen.
    let mut positions = BTreeMap::new();
    let mut last = VecDeque::new();
    let count = arguments.records.into();
    if !arguments.from_beginning {
        for bounds in reader.bounds(arguments.partition).await? {
            let (records, next) = reader.last(bounds, count).await?;
            last = merge(last, records, count);
            positions.insert(bounds.partition, (next, bounds.end_offset));
        }
        last.iter().for_each(|record| reader.print(record));
        if !arguments.follow {
            return Ok(ExitCode::SUCCESS);
        }
    }
    loop {
        for Bounds { partition, start_offset: start, end_offset: end } in reader.bounds(arguments.partition).await? {
            let (next, seen) = positions.entry(partition).or_insert((start, start));
            if *seen != end {
                *seen = end;
                *next = reader.read(partition, *next..end, |record| reader.print(record)).await?;
            }
        }
        if !arguments.follow {
            return Ok(ExitCode::SUCCESS);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
