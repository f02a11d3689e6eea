//! One task: it chooses between a snapshot and the stream, and keeps the offset.

use std::rc::Rc;

use ferrule_lib_bson::parse_document;
use ferrule_lib_capture_driver::{
    Chunks, Database, NEW_SNAPSHOT, Phase, SnapshotQueue, SnapshotStep, StreamStep, Topics,
};
use ferrule_sdk::prelude::*;
use ferrule_sdk::{NewCheckpoint, Position};

use super::catalogue::{self, Listed};
use super::chunks::Chunk;
use super::events::Events;
use super::offset::Offset;
use super::pipeline::{self, HISTORY_LOST};
use super::settings::{CaptureSettings, OVERSIZE};
use super::snapshot::{Planned, Snapshot};
use super::state::{ScanPosition, Scans};
use super::stream::{Receiver, Stream};
use crate::client::{Connection, MongoError};

const TOO_LARGE: i64 = 10334;

pub struct Task {
    pub(super) settings: Rc<CaptureSettings>,
    pub(super) events: Events,
    pub(super) queue: SnapshotQueue,
    pub(super) offset: Option<Offset>,
    pub(super) chunk: Option<Chunk>,
    scans: Scans,
    /// This reads the chunks of incremental snapshots.
    control: Option<Connection>,
    /// The offset is to be replaced, and a snapshot taken.
    has_lost_history: bool,
}

pub fn new_queue() -> SnapshotQueue {
    SnapshotQueue::new(|filter| {
        parse_document(filter).map(drop).map_err(|error| format!("a filter must be a query, but {error}"))
    })
}

/// Debezium before 2.6 also named the replica set in the partition, or `cluster` for a `mongos`.
fn position_of_replica_set(prefix: &str, connection: &mut Connection) -> Result<Option<Position>> {
    let hello = connection.hello()?;
    position(&json!({ "server_id": prefix, "rs": hello.body().text("setName").unwrap_or("cluster") }))
}

impl Task {
    pub fn start(config: &Config) -> Result<Self> {
        let settings = Rc::new(CaptureSettings::new(config)?);
        let mut task = Self {
            events: Events::new(settings.clone(), Topics::default()),
            queue: new_queue(),
            offset: None,
            chunk: None,
            scans: Scans::default(),
            control: None,
            has_lost_history: false,
            settings,
        };
        task.restore(position(&Self::partition(&task.settings.rules.prefix))?)?;
        Ok(task)
    }

    fn restore(&mut self, stored: Option<Position>) -> Result<()> {
        let Some(stored) = stored else { return Ok(()) };
        self.offset = Some(Offset::parse(&stored.offset)?);
        self.events.topics = Topics::load(&stored)?;
        self.scans = Scans::load(&stored);
        self.queue.restore(&stored)
    }

    pub(super) fn control(&mut self) -> Result<&mut Connection> {
        if self.control.is_none() {
            self.control = Some(self.settings.endpoint.connect()?);
        }
        Ok(self.control.as_mut().expect("it was just opened"))
    }

    /// Sets the offset to where the stream is to begin, unless the stored one holds.
    fn fix_start(&mut self, connection: &mut Connection, repeats_snapshot: bool) -> Result<()> {
        if self.offset.is_none() {
            self.restore(position_of_replica_set(&self.settings.rules.prefix, connection)?)?;
        }
        let holds = |offset: &Offset| offset.time > 0 && (offset.is_in_snapshot || !repeats_snapshot);
        if self.offset.as_ref().is_some_and(holds) && !self.has_lost_history {
            return Ok(());
        }
        let start = match self.settings.start_time.filter(|_| self.offset.is_none()) {
            Some(time) => Offset { time, ..Offset::default() },
            None => pipeline::end_of_stream(&self.settings, connection)?,
        };
        self.offset = Some(Offset { is_in_snapshot: self.settings.mode.sends_rows || self.has_lost_history, ..start });
        self.has_lost_history = false;
        self.scans.clear();
        Ok(())
    }

    /// Returns `None` if no snapshot is due.
    fn plan_snapshot(&mut self, listed: &[Listed]) -> Result<Option<Vec<Planned>>> {
        let is_first = self.offset.as_ref().is_some_and(|offset| offset.is_in_snapshot);
        let request = if is_first { None } else { self.queue.begin_blocking() };
        if !is_first && request.is_none() {
            return Ok(None);
        }
        let wanted =
            request.as_ref().map_or_else(|| self.settings.snapshot_list.clone(), |request| request.collections());
        let mut planned = Vec::new();
        for Listed { namespace, is_view } in
            listed.iter().filter(|listed| wanted.is_empty() || wanted.matches(&listed.namespace))
        {
            let Some(collection) = self.events.collection(namespace)? else { continue };
            let requested =
                request.as_ref().and_then(|request| request.filter(namespace)).map(parse_document).transpose()?;
            let filter =
                requested.or_else(|| self.settings.snapshot_filters.get(namespace).cloned()).unwrap_or_default();
            let position = if is_first { self.scans.get(namespace)? } else { ScanPosition::default() };
            planned.push(Planned { collection, filter, is_view: *is_view, position });
        }
        Ok(Some(planned))
    }

    fn explain(&mut self, failure: MongoError) -> Error {
        let error = failure.error;
        if failure.code == TOO_LARGE {
            return Error::fatal(format!(
                "an event has over 16 MB. Set {OVERSIZE}=split, which needs MongoDB 6.0.9. {error}"
            ));
        }
        if !HISTORY_LOST.contains(&failure.code) {
            return error;
        }
        if self.settings.mode.replaces_lost_log {
            self.has_lost_history = true;
            return Error::retriable("the offset is no longer in the oplog, so a new snapshot is taken");
        }
        Error::fatal(format!(
            "the offset is no longer in the oplog, so changes may be lost. To go on, {NEW_SNAPSHOT}. A larger oplog prevents this. {error}"
        ))
    }
}

impl Database for Task {
    type Snapshot = Snapshot;
    type Stream = Stream;
    type LogPosition = ();

    fn partition(prefix: &str) -> Json {
        json!({ "server_id": prefix })
    }

    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>> {
        self.chunk = None;
        self.control = None;
        let mut connection = self.settings.endpoint.connect()?;
        catalogue::cluster_time(&mut connection)?;
        self.fix_start(&mut connection, repeats_snapshot)?;
        // A collection that is created after this comes whole in the stream.
        let listed = catalogue::captured(&self.settings, &mut connection)?;
        let ids = listed.iter().filter_map(|listed| listed.namespace.split_once('.'));
        self.events
            .topics
            .assign(&self.settings.rules, ids.map(|(database, name)| (database.into(), name.into())).collect())?;
        if let Some(planned) = self.plan_snapshot(&listed)? {
            return Snapshot::new(connection, planned).map(Phase::Snapshot);
        }
        if !self.settings.mode.streams {
            return Ok(Phase::Finished("finished"));
        }
        if self.settings.snapshots_new_collections {
            let existing = listed.into_iter().filter(|listed| !listed.is_view).map(|listed| listed.namespace);
            let added = self.queue.register_collections(existing.collect(), |name| self.settings.captures(name));
            self.queue.require(added);
        }
        match pipeline::open(&self.settings, &mut connection, self.offset.get_or_insert_default()) {
            Ok(cursor) => Ok(Phase::Streaming(Stream::new(connection, cursor))),
            Err(failure) => Err(self.explain(failure)),
        }
    }

    fn poll_snapshot(&mut self, snapshot: &mut Snapshot, out: &mut SourceBatch) -> Result<SnapshotStep> {
        let offset = self.offset.get_or_insert_default();
        // A blocking snapshot does not resume, so its positions are not stored.
        let scans = if offset.is_in_snapshot { &mut self.scans } else { &mut Scans::default() };
        if !snapshot.poll(&mut self.events, scans, out)? {
            return Ok(SnapshotStep::Continue);
        }
        if !std::mem::take(&mut offset.is_in_snapshot) {
            self.queue.end_blocking();
        }
        self.scans.clear();
        Ok(SnapshotStep::Complete)
    }

    fn needs_new_plan(&mut self, stream: &mut Stream) -> Result<bool> {
        Ok(stream.has_lost_its_role()?)
    }

    fn poll_stream(&mut self, stream: &mut Stream, out: &mut SourceBatch, max_wait: Duration) -> Result<StreamStep> {
        let mut receiver = Receiver {
            settings: &self.settings,
            events: &mut self.events,
            queue: &mut self.queue,
            offset: self.offset.get_or_insert_default(),
            out,
        };
        stream.poll(&mut receiver, max_wait).map_err(|failure| self.explain(failure))
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        self.control = None;
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        self.offset.as_ref().map(Offset::to_json)
    }

    fn has_state_changes(&self) -> bool {
        self.scans.has_changes() || self.events.topics.has_changes()
    }

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        self.scans.store_changes(self.events.topics.store_changes(checkpoint));
    }

    /// The oplog is kept by its size, whatever has been read of it.
    fn durable(&mut self, _: &mut Phase<Self>, _: &Json) -> Result<()> {
        Ok(())
    }

    fn snapshot_queue(&mut self) -> Option<&mut SnapshotQueue> {
        Some(&mut self.queue)
    }

    fn chunks<'a>(&'a mut self, _: &'a mut Stream) -> Option<Box<dyn Chunks<LogPosition = ()> + 'a>> {
        Some(Box::new(self))
    }
}
