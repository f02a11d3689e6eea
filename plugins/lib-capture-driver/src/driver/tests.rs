//! Runs the driver against a fake database, which has one collection of numbers and no SQL.

use std::cell::RefCell;

use ferrule_lib_events::is_in_snapshot;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::testing::{SourceTask, counter};

use super::{CaptureSource, Connector, Database, Phase, SnapshotStep, StreamStep};
use crate::settings::{TopicNaming, keys};
use crate::snapshots::{ChunkRead, ChunkSent, Chunks, Job, SnapshotQueue};

/// The collection holds the numbers from 1 to this.
const LAST_NUMBER: i64 = 4;
const SNAPSHOT: [&str; 4] = ["snapshot 1", "snapshot 2", "snapshot 3", "snapshot 4"];

#[derive(Default)]
struct Server {
    /// The numbers that have changed, in order.
    log: Vec<i64>,
    /// A change to log while the next chunk is being read.
    racing_change: Option<i64>,
    /// The stream reads this as a signal, as it would a row of a signal table.
    signal: Option<Json>,
    snapshot_error: Option<Error>,
    is_down: bool,
}

thread_local!(static SERVER: RefCell<Server> = RefCell::default());

fn server<T>(action: impl FnOnce(&mut Server) -> T) -> T {
    SERVER.with_borrow_mut(action)
}

fn check_connection() -> Result<()> {
    if server(|server| server.is_down) { Err(Error::retriable("the server is down")) } else { Ok(()) }
}

fn send(out: &mut SourceBatch, topic: &str, number: i64) -> Result<()> {
    out.push(topic, (), &Value::from(number)).map(drop)
}

struct Fake {
    /// How many entries of the log have been sent.
    position: Option<usize>,
    is_in_snapshot: bool,
    queue: SnapshotQueue,
    chunk: Option<Vec<i64>>,
}

impl Plugin for Fake {
    const CLASS: &str = "Fake";
    const VERSION: &str = "1";

    fn keys() -> Vec<Key> {
        [vec![keys::topic_prefix(), keys::heartbeat_interval(), keys::max_retries()], keys::snapshot_details()].concat()
    }
}

impl Connector for Fake {
    type Database = Self;

    fn start(_: &Config) -> Result<Self> {
        let mut fake =
            Self { position: None, is_in_snapshot: false, queue: SnapshotQueue::new(|_| Ok(())), chunk: None };
        if let Some(stored) = position(&TopicNaming::partition("p"))? {
            fake.position = stored.offset["position"].as_u64().map(|position| position as usize);
            fake.is_in_snapshot = is_in_snapshot(&stored.offset);
            fake.queue.restore(&stored)?;
        }
        Ok(fake)
    }

    fn check_offset(_: &Json) -> Result<()> {
        Ok(())
    }
}

impl Database for Fake {
    /// The next number to send.
    type Snapshot = i64;
    type Stream = ();
    type LogPosition = usize;

    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>> {
        check_connection()?;
        self.is_in_snapshot |= repeats_snapshot || self.position.is_none();
        self.position.get_or_insert(server(|server| server.log.len()));
        let takes_snapshot = self.is_in_snapshot || self.queue.begin_blocking().is_some();
        Ok(if takes_snapshot { Phase::Snapshot(1) } else { Phase::Streaming(()) })
    }

    fn poll_snapshot(&mut self, next: &mut i64, out: &mut SourceBatch) -> Result<SnapshotStep> {
        if let Some(error) = server(|server| server.snapshot_error.take()) {
            return Err(error);
        }
        send(out, "snapshot", *next)?;
        *next += 1;
        if *next <= LAST_NUMBER {
            return Ok(SnapshotStep::Continue);
        }
        if !self.is_in_snapshot {
            self.queue.end_blocking();
        }
        self.is_in_snapshot = false;
        Ok(SnapshotStep::Complete)
    }

    fn needs_new_plan(&mut self, (): &mut ()) -> Result<bool> {
        Ok(false)
    }

    fn poll_stream(&mut self, (): &mut (), out: &mut SourceBatch, _: Duration) -> Result<StreamStep> {
        if let Some(signal) = server(|server| server.signal.take()) {
            self.queue.signal(&signal)?;
        }
        let position = self.position.as_mut().unwrap();
        let Some(number) = server(|server| server.log.get(*position).copied()) else {
            return Ok(StreamStep::Idle { pause: Duration::from_secs(1) });
        };
        send(out, "change", number)?;
        *position += 1;
        if let Some(chunk) = &mut self.chunk {
            chunk.retain(|held| *held != number);
        }
        check_connection()?;
        Ok(StreamStep::Continue { lag_ms: 0 })
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        Some(json!({ "position": self.position?, "snapshot": self.is_in_snapshot }))
    }

    fn has_state_changes(&self) -> bool {
        false
    }

    fn store_state_changes(&mut self, _: NewCheckpoint<'_>) {}

    fn durable(&mut self, _: &mut Phase<Self>, _: &Json) -> Result<()> {
        Ok(())
    }

    fn snapshot_queue(&mut self) -> Option<&mut SnapshotQueue> {
        Some(&mut self.queue)
    }

    fn chunks<'a>(&'a mut self, (): &'a mut ()) -> Option<Box<dyn Chunks<LogPosition = usize> + 'a>> {
        Some(Box::new(self))
    }
}

impl Chunks for &mut Fake {
    type LogPosition = usize;

    fn queue(&mut self) -> &mut SnapshotQueue {
        &mut self.queue
    }

    fn captured(&mut self) -> Result<Vec<Vec<String>>> {
        Ok(vec![vec!["numbers".into()]])
    }

    fn end_of_log(&mut self) -> Result<usize> {
        Ok(server(|server| server.log.len()))
    }

    fn has_passed(&mut self, position: &usize) -> Result<bool> {
        Ok(self.position >= Some(*position))
    }

    fn read(&mut self, job: &mut Job) -> Result<ChunkRead> {
        if job.key_fields.is_empty() {
            job.begin(vec!["id".into()], vec![LAST_NUMBER.to_string()], None);
        }
        let sent = job.sent_key.first().map_or(0, |key| key.parse().unwrap());
        self.chunk = Some(vec![sent + 1, sent + 2]);
        server(|server| server.log.extend(server.racing_change.take()));
        Ok(ChunkRead::Held { end_key: vec![(sent + 2).to_string()] })
    }

    fn is_held(&mut self) -> bool {
        self.chunk.is_some()
    }

    fn discard(&mut self) {
        self.chunk = None;
    }

    fn send(&mut self, out: &mut SourceBatch) -> Result<ChunkSent> {
        for number in self.chunk.take().unwrap() {
            send(out, "chunk", number)?;
        }
        Ok(ChunkSent { rows: 2, is_complete: true })
    }
}

type Task = SourceTask<CaptureSource<Fake>>;

fn start(settings: &[(&str, &str)]) -> Task {
    Task::start(&[&[("topic.prefix", "p")], settings].concat()).unwrap()
}

/// Starts a task, and takes it past its snapshot.
fn streaming(settings: &[(&str, &str)]) -> Task {
    let mut task = start(settings);
    assert_eq!(next(&mut task, 4), SNAPSHOT);
    task
}

/// Polls until `count` records have come, or for long enough to show that they will not.
fn next(task: &mut Task, count: usize) -> Vec<String> {
    let mut records = Vec::new();
    for _ in 0..50 {
        if records.len() >= count {
            break;
        }
        records.extend(task.poll().unwrap().into_iter().map(|record| match record.value {
            Value::Int64(number) => format!("{} {number}", record.topic),
            _ => record.topic,
        }));
    }
    records
}

fn rest(task: &mut Task) -> Vec<String> {
    next(task, usize::MAX)
}

fn next_error(task: &mut Task) -> Error {
    (0..50).find_map(|_| task.poll().err()).expect("a poll should fail")
}

fn ask_for_snapshot(kind: &str) {
    let signal = json!({ "type": "execute-snapshot", "data": { "data-collections": ["numbers"], "type": kind } });
    server(|server| server.signal = Some(signal));
}

#[test]
fn an_unfinished_snapshot_is_taken_again_and_a_finished_one_is_not() {
    let mut task = start(&[]);
    assert_eq!(next(&mut task, 1), ["snapshot 1"]);
    server(|server| server.log.push(3));
    task.restart().unwrap();
    assert_eq!(rest(&mut task), [&SNAPSHOT[..], &["change 3"]].concat());
    server(|server| server.log.push(1));
    task.restart().unwrap();
    assert_eq!(rest(&mut task), ["change 1"]);
}

#[test]
fn the_mode_always_takes_one_snapshot_at_each_start() {
    let mut task = streaming(&[("snapshot.mode", "always")]);
    task.restart().unwrap();
    assert_eq!(rest(&mut task), SNAPSHOT);
}

#[test]
fn the_delays_come_only_before_and_after_a_snapshot() {
    let mut task = streaming(&[("snapshot.delay.ms", "5000"), ("streaming.delay.ms", "2000")]);
    assert_eq!(runtime::monotonic().as_secs(), 5);
    for number in [1, 2] {
        server(|server| server.log.push(number));
        assert_eq!(next(&mut task, 1), [format!("change {number}")]);
        assert_eq!(runtime::monotonic().as_secs(), 7);
        task.restart().unwrap();
    }
}

#[test]
fn a_heartbeat_cuts_an_idle_pause_short() {
    let mut task = streaming(&[("heartbeat.interval.ms", "300")]);
    assert_eq!(next(&mut task, 3), ["__debezium-heartbeat.p"; 3]);
    assert_eq!(runtime::monotonic().as_millis(), 600);
}

#[test]
fn records_before_an_error_get_their_checkpoint_and_only_failures_in_a_row_count() {
    let mut task = streaming(&[("errors.max.retries", "2")]);
    for number in [1, 2] {
        server(|server| server.is_down = false);
        assert!(rest(&mut task).is_empty());
        server(|server| server.is_down = true);
        server(|server| server.log.push(number));
        assert_eq!(next(&mut task, 1), [format!("change {number}")]);
        assert_eq!([next_error(&mut task).kind, next_error(&mut task).kind], [ErrorKind::Retriable; 2]);
    }
    assert_eq!(next_error(&mut task), Error::fatal("the server is down. errors.max.retries is used up"));
    server(|server| server.is_down = false);
    task.restart().unwrap();
    assert!(rest(&mut task).is_empty());
}

#[test]
fn a_blocking_snapshot_outlasts_an_outage_but_is_given_up_after_a_lasting_error() {
    let mut task = streaming(&[]);
    for (error, expected) in [(Error::retriable("outage"), &SNAPSHOT[..]), (Error::fatal("bad query"), &[])] {
        ask_for_snapshot("blocking");
        server(|server| server.snapshot_error = Some(error));
        assert_eq!(next_error(&mut task).kind, ErrorKind::Retriable);
        task.restart().unwrap();
        assert_eq!(rest(&mut task), expected);
    }
    assert_eq!(counter("snapshots_failed"), 1);
}

#[test]
fn a_chunk_waits_for_the_stream_and_an_incremental_snapshot_resumes_after_it() {
    let mut task = streaming(&[]);
    ask_for_snapshot("incremental");
    server(|server| server.racing_change = Some(1));
    assert_eq!(next(&mut task, 2), ["change 1", "chunk 2"]);
    task.restart().unwrap();
    assert_eq!(rest(&mut task), ["chunk 3", "chunk 4"]);
}
