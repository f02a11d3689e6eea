//! `ferrule tail`.

use std::collections::{BTreeMap, VecDeque};
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;

use super::Session;
use super::print::{self, items};
use crate::remote::{Result, escaped};

const PAGE: usize = 10_000;
/// The REST API does not wait for records.
const ASK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    topic: String,
    /// How many of the last records to print.
    #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=PAGE as i64))]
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
}

struct Reader<'a> {
    session: &'a Session,
    path: String,
}

impl Reader<'_> {
    /// Each partition with its first offset and its end.
    async fn bounds(&self, partition: Option<u32>) -> Result<Vec<[i64; 3]>> {
        let only = partition.map(|partition| format!("&partition={partition}")).unwrap_or_default();
        let page = self.session.get(&format!("{}?limit=0{only}", self.path)).await?;
        let numbers =
            |at: &Value| ["partition", "start_offset", "end_offset"].map(|name| at[name].as_i64().unwrap_or(0));
        Ok(items(&page["partitions"]).iter().map(numbers).collect())
    }

    /// Returns the offset past the last record. The end may lie further, since transactions take offsets too.
    async fn read(&self, partition: i64, offsets: std::ops::Range<i64>, mut take: impl FnMut(&Value)) -> Result<i64> {
        let mut next = offsets.start;
        while next < offsets.end {
            let page =
                self.session.get(&format!("{}?partition={partition}&offset={next}&limit={PAGE}", self.path)).await?;
            let offset = |record: &Value| record["offset"].as_i64().unwrap_or(i64::MAX);
            let records = items(&page["records"]);
            let records = &records[..records.partition_point(|record| offset(record) < offsets.end)];
            records.iter().for_each(&mut take);
            let Some(last) = records.last() else { break };
            next = offset(last) + 1;
        }
        Ok(next)
    }

    /// The last records before `end`, and the offset past them.
    async fn last(&self, [partition, start, end]: [i64; 3], count: usize) -> Result<(VecDeque<Value>, i64)> {
        let mut reach = count as i64;
        loop {
            let (from, mut records) = ((end - reach).max(start), VecDeque::new());
            let keep = |record: &Value| {
                records.push_back(record.clone());
                records.drain(..records.len().saturating_sub(count));
            };
            let next = self.read(partition, from..end, keep).await?;
            if records.len() == count || from == start {
                return Ok((records, next));
            }
            // Compaction and transactions leave gaps.
            reach = reach.saturating_mul(4);
        }
    }

    fn print(&self, record: &Value) {
        match &record["value"] {
            _ if self.session.json => print::line(record),
            Value::String(text) if std::io::stdout().is_terminal() => print::line(print::harmless(text)),
            Value::String(text) => print::line(text),
            other => print::line(other),
        }
    }
}

/// The last `count` of both, by their times as far as the order within each allows.
fn merge(mut ours: VecDeque<Value>, mut theirs: VecDeque<Value>, count: usize) -> VecDeque<Value> {
    let time = |records: &VecDeque<Value>| records.back().map(|record| record["timestamp"].as_i64());
    let latest = || if time(&ours) > time(&theirs) { ours.pop_back() } else { theirs.pop_back() };
    Vec::from_iter(std::iter::from_fn(latest).take(count)).into_iter().rev().collect()
}

pub async fn run(session: &Session, arguments: Arguments) -> Result<ExitCode> {
    let reader = Reader { session, path: format!("/ferrule/v1/topics/{}/records", escaped(&arguments.topic)) };
    // For each partition, the next offset and the end that was last seen.
    let (mut places, mut last, count) = (BTreeMap::new(), VecDeque::new(), arguments.records.into());
    if !arguments.from_beginning {
        for bounds @ [partition, _, end] in reader.bounds(arguments.partition).await? {
            let (records, next) = reader.last(bounds, count).await?;
            last = merge(last, records, count);
            places.insert(partition, (next, end));
        }
        last.iter().for_each(|record| reader.print(record));
        if !arguments.follow {
            return Ok(ExitCode::SUCCESS);
        }
    }
    loop {
        for [partition, start, end] in reader.bounds(arguments.partition).await? {
            let (next, seen) = places.entry(partition).or_insert((start, start));
            if std::mem::replace(seen, end) != end {
                *next = reader.read(partition, *next..end, |record| reader.print(record)).await?;
            }
        }
        if !arguments.follow {
            return Ok(ExitCode::SUCCESS);
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}
