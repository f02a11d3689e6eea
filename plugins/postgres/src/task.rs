//! Connects PostgreSQL to the capture driver, and decides whether a snapshot or the stream comes next.

use ferrule_lib_capture_driver::{Chunks, Database, Phase, SnapshotQueue, SnapshotStep, StreamStep};
use ferrule_lib_capture_sql::SqlChunks;
use ferrule_lib_sql::{Client, SqlResult};
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::capture::publication_sync::{SyncTrigger, sync_publication, sync_publication_if_due};
use crate::offset::{Lsn, Offset};
use crate::resume;
use crate::server::backlog::{MEASURING_INTERVAL, report_backlog};
use crate::server::slot::{Slot, SlotKind};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::snapshot::chunks::{ChunkReader, ChunkState};
use crate::snapshot::plan::SnapshotKind;
use crate::state::FollowedTables;
use crate::stream::{MAX_WAIT, Stream};

pub struct Task {
    capture: Capture,
    /// The slot is measured again once the monotonic clock shows this.
    next_measurement: Duration,
}

pub struct Streaming {
    stream: Stream,
    chunk_state: ChunkState,
}

impl Task {
    pub fn start(settings: Settings) -> Result<Self> {
        let stored = position(&settings.rules.partition())?;
        let mut capture = Capture::new(settings);
        let Some(stored) = stored else { return Ok(Self { capture, next_measurement: Duration::ZERO }) };
        let mut offset = Offset::parse(&stored.offset)?;
        // Another writer may count the changes at one LSN differently. Sending them all loses nothing.
        if let Some(sent) = &mut offset.sent
            && (stored.stale || stored.state.is_empty())
        {
            sent.changes = 0;
        }
        capture.followed_tables = FollowedTables::load(&stored)?;
        if !capture.followed_tables.has_same_stream(&capture.settings) {
            offset.last_event = None;
        }
        capture.events.restore(Some(&stored))?;
        capture.offset = Some(offset);
        capture.durable = offset.resume;
        capture.is_offset_from_operator = stored.stale;
        Ok(Self { capture, next_measurement: Duration::ZERO })
    }

    /// A measurement that fails must not end a snapshot or a stream, which notice an outage by themselves.
    fn measure_slot_if_due(&mut self) {
        if runtime::monotonic() < self.next_measurement || !self.capture.settings.snapshot.mode.streams {
            return;
        }
        let settings = self.capture.settings.clone();
        if self.capture.server().and_then(|server| report_backlog(server, &settings.slot)).is_err() {
            self.capture.session = None;
        }
        self.next_measurement = runtime::monotonic() + MEASURING_INTERVAL;
    }

    fn prepare_publication(&mut self, trigger: SyncTrigger) -> Result<()> {
        let capture = &mut self.capture;
        sync_publication(capture, trigger)?;
        // A table may have been published just before the task ended.
        if !capture.events.queue.is_empty() {
            capture.xid_horizon = capture.xid_horizon.max(capture.server()?.visibility()?.next);
        }
        if capture.routing.leaves.is_empty() {
            runtime::log(Level::Warn, "no table is captured yet. Check the include lists");
        }
        Ok(())
    }

    /// Returns the snapshot that must run before the stream may go on, if there is one.
    fn blocking_snapshot(&mut self) -> Option<SnapshotKind> {
        let backfills = self.capture.followed_tables.backfills();
        if backfills.is_empty() {
            self.capture.events.queue.begin_blocking().map(SnapshotKind::Signal)
        } else {
            Some(SnapshotKind::Backfill(backfills.clone()))
        }
    }

    fn open_stream(&mut self, at_slot: Option<Offset>) -> Result<Streaming> {
        let capture = &mut self.capture;
        let offset = match capture.offset.or(at_slot) {
            Some(offset) => Offset { is_in_snapshot: false, ..offset },
            None => Slot::create(&capture.settings, SlotKind::Permanent)?.offset(),
        };
        capture.offset = Some(offset);
        let stream = Stream::open(capture, offset, None)?;
        let settings = &capture.settings;
        let is_captured = |name: &str| name.match_indices('.').any(|(at, _)| settings.captures(&name[..at], name));
        capture.events.track_tables(capture.routing.names(), is_captured);
        for table in capture.routing.tables.values() {
            if capture.events.queue.remembered_key(&table.name()).is_some_and(<[_]>::is_empty) {
                capture.events.queue.remember_key(&table.name(), &table.key);
            }
        }
        Ok(Streaming { stream, chunk_state: ChunkState::default() })
    }

    /// Sends a status update on the phase's stream, if it has one. If that fails, the next poll connects again.
    fn send_status(&mut self, phase: &mut Phase<Self>, send: fn(&mut Stream, &Capture) -> SqlResult<()>) {
        let stream = match phase {
            Phase::Streaming(streaming) => Some(&mut streaming.stream),
            Phase::Snapshot(snapshot) => snapshot.catch_up_stream(),
            Phase::Planning | Phase::Finished(_) => None,
        };
        if let Some(stream) = stream
            && let Err(error) = send(stream, &self.capture)
        {
            runtime::log(Level::Warn, format!("the stream is lost, and will be opened again: {}", error.message));
            *phase = Phase::Planning;
            self.capture.session = None;
        }
    }
}

impl Database for Task {
    type Snapshot = Box<Snapshot>;
    type Stream = Box<Streaming>;
    type LogPosition = Lsn;

    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>> {
        let settings = self.capture.settings.clone();
        let mode = settings.snapshot.mode;
        if let Some(problem) = self.capture.server()?.check_settings(&settings)?.first() {
            return Err(Error::bad_config(&problem.message));
        }
        let at_slot = if mode.streams { resume::check_slot(&mut self.capture)? } else { None };
        let is_snapshot_due = repeats_snapshot || self.capture.offset.is_none_or(|offset| offset.is_in_snapshot);
        let reads_all_tables = is_snapshot_due && mode.sends_rows;
        if mode.streams {
            let is_first_start = reads_all_tables || self.capture.offset.is_none();
            self.prepare_publication(if is_first_start { SyncTrigger::FirstStart } else { SyncTrigger::Restart })?;
        }
        let snapshot = if reads_all_tables {
            Some(SnapshotKind::Initial)
        } else if mode.streams && !is_snapshot_due {
            self.blocking_snapshot()
        } else {
            None
        };
        Ok(match snapshot {
            Some(kind) => {
                let has_slot = at_slot.is_some();
                Phase::Snapshot(Snapshot::begin(&mut self.capture, kind, has_slot)?.into())
            }
            None if mode.streams => Phase::Streaming(self.open_stream(at_slot)?.into()),
            None => Phase::Finished("finished"),
        })
    }

    fn poll_snapshot(&mut self, snapshot: &mut Box<Snapshot>, out: &mut SourceBatch) -> Result<SnapshotStep> {
        self.measure_slot_if_due();
        snapshot.poll(&mut self.capture, out)
    }

    fn needs_new_plan(&mut self, _: &mut Box<Streaming>) -> Result<bool> {
        sync_publication_if_due(&mut self.capture)?;
        self.measure_slot_if_due();
        Ok(!self.capture.followed_tables.backfills().is_empty())
    }

    fn poll_stream(
        &mut self,
        streaming: &mut Box<Streaming>,
        out: &mut SourceBatch,
        max_wait: Duration,
    ) -> Result<StreamStep> {
        streaming.stream.poll(&mut self.capture, out, max_wait.min(MAX_WAIT))?;
        Ok(StreamStep::Continue { lag_ms: streaming.stream.lag_ms() })
    }

    fn after_heartbeat(&mut self) -> Result<()> {
        if let Some(sql) = self.capture.settings.rules.heartbeat_query.clone() {
            self.capture.server()?.client.query(&sql)?;
        }
        Ok(())
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        self.capture.session = None;
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        self.capture.offset.map(Offset::to_json)
    }

    fn has_state_changes(&self) -> bool {
        self.capture.events.has_new_topics() || self.capture.followed_tables.has_changes()
    }

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        let checkpoint = self.capture.events.store_topics(checkpoint);
        self.capture.followed_tables.store_changes(checkpoint);
    }

    fn durable(&mut self, phase: &mut Phase<Self>, offset: &Json) -> Result<()> {
        let offset = Offset::parse(offset)?;
        // An offset from before a failover may be a position that this server's stream has yet to reach.
        if self.capture.offset.is_some_and(|current| current.timeline == offset.timeline) {
            self.capture.durable = self.capture.durable.max(offset.resume);
        }
        if let Phase::Snapshot(snapshot) = phase {
            snapshot.durable(&offset);
        }
        self.send_status(phase, Stream::confirm);
        Ok(())
    }

    fn keep_alive(&mut self, phase: &mut Phase<Self>) {
        self.send_status(phase, Stream::keep_alive);
        self.measure_slot_if_due();
    }

    fn stop(self) {
        let settings = &self.capture.settings;
        if settings.drops_slot
            && let Err(error) = Slot::remove(settings)
        {
            runtime::log(Level::Warn, format!("the slot {} was not dropped: {}", settings.slot, error.message));
        }
    }

    fn snapshot_queue(&mut self) -> Option<&mut SnapshotQueue> {
        Some(&mut self.capture.events.queue)
    }

    fn chunks<'a>(&'a mut self, streaming: &'a mut Box<Streaming>) -> Option<Box<dyn Chunks<LogPosition = Lsn> + 'a>> {
        let Streaming { stream, chunk_state } = &mut **streaming;
        let capture = &mut self.capture;
        let reader = ChunkReader { capture, offset: stream.offset, reached: stream.reached, state: chunk_state };
        Some(Box::new(SqlChunks(reader)))
    }
}
