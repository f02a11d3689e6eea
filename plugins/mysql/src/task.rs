//! Connects MySQL to the capture driver, and decides whether a snapshot, a schema recovery or the stream comes next.

use ferrule_lib_capture_driver::{Chunks, Database, Phase, SnapshotQueue, SnapshotRequest, SnapshotStep, StreamStep};
use ferrule_lib_capture_sql::SqlChunks;
use ferrule_lib_sql::{Client, SqlResult};
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::binlog_filters;
use crate::columns::definition::TableId;
use crate::offset::{Offset, TransactionProgress};
use crate::recovery::Recovery;
use crate::resume::Resumption;
use crate::server::Server;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::snapshot::chunks::{ChunkReader, ChunkState};
use crate::state::SchemaHistory;
use crate::stream::{Stream, StreamStatus};
use crate::{backlog, resume};

/// How often the stream checks that the binlog still has all captured databases.
const FILTER_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The binlog's times are whole seconds, so a stream that keeps up can seem this far behind.
const MAX_LAG_MS_IN_STEP: u64 = 2000;
/// The end of the message with which the server gives up sending its log.
const LOG_REFUSED: &str = "(error 1236)";

pub struct Task {
    capture: Capture,
    /// An ordinary connection, for queries while the stream runs.
    session: Option<Server>,
    /// It is `None` if the server's settings filter nothing out of the binlog.
    next_filter_check: Option<Duration>,
    /// The backlog is measured again once the monotonic clock shows this.
    next_measurement: Duration,
    /// The backlog has not been reported as zero since the stream was last behind.
    has_backlog: bool,
}

/// The driver polls a schema recovery as it does a snapshot.
pub enum SnapshotPhase {
    Snapshot(Box<Snapshot>),
    Recovery(Box<Recovery>),
}

pub struct Streaming {
    stream: Stream,
    chunk_state: ChunkState,
}

impl Task {
    pub fn start(settings: Settings) -> Result<Self> {
        let stored = position(&settings.rules.partition())?;
        let mut capture = Capture::new(settings);
        if let Some(stored) = stored {
            let history = if stored.stale { None } else { SchemaHistory::load(&stored.state)? };
            capture.events.restore(Some(&stored))?;
            let mut offset = Offset::parse(&stored.offset)?;
            if history.is_none() {
                // Another writer may count a transaction's events differently. Sending it whole loses nothing.
                offset.sent = TransactionProgress::default();
            }
            capture.offset = Some(offset);
            capture.has_history = history.is_some();
            capture.history = history.unwrap_or_default();
        }
        Ok(Self {
            capture,
            session: None,
            next_filter_check: None,
            next_measurement: Duration::ZERO,
            has_backlog: true,
        })
    }

    fn session(&mut self) -> SqlResult<&mut Server> {
        match &mut self.session {
            Some(server) => Ok(server),
            empty => Ok(empty.insert(Server::connect(&self.capture.settings)?)),
        }
    }

    /// A measurement that fails must not end the stream, which notices an outage by itself.
    fn measure_backlog_if_due(&mut self) {
        let is_due = runtime::monotonic() >= self.next_measurement;
        let Some(at) = self.capture.offset.as_ref().filter(|_| is_due).map(|offset| offset.coordinates.clone()) else {
            return;
        };
        match self.session().and_then(|server| backlog::bytes_after(server, &at)) {
            Ok(Some(bytes)) => backlog::report(bytes),
            Ok(None) => {}
            Err(_) => self.session = None,
        }
        self.next_measurement = runtime::monotonic() + backlog::MEASURING_INTERVAL;
    }

    /// Checks the server's settings, and notes which server the task's other connections must reach.
    fn connect(&mut self) -> Result<Server> {
        let capture = &mut self.capture;
        let mut server = Server::connect(&capture.settings)?;
        if let Some(problem) = server.check_settings(&capture.settings).first() {
            return Err(Error::bad_config(&problem.message));
        }
        if let Some(problem) = binlog_filters::check(&mut server, &capture.settings)? {
            return Err(Error::bad_config(problem.message));
        }
        let has_filters = binlog_filters::has_any(&mut server)?;
        self.next_filter_check = has_filters.then_some(runtime::monotonic() + FILTER_CHECK_INTERVAL);
        capture.identify(&mut server)?;
        Ok(server)
    }

    fn begin_snapshot(&mut self, server: Server, request: Option<SnapshotRequest>) -> Result<Phase<Self>> {
        let snapshot = Snapshot::begin(&mut self.capture, server, request)?;
        Ok(Phase::Snapshot(SnapshotPhase::Snapshot(snapshot.into())))
    }

    fn begin_recovery(&self, offset: &Offset, only: Option<TableId>) -> Result<Phase<Self>> {
        let recovery = Recovery::begin(&self.capture, offset, only)?;
        Ok(Phase::Snapshot(SnapshotPhase::Recovery(recovery.into())))
    }

    fn open_stream(&mut self, offset: &Offset) -> Result<Streaming> {
        let capture = &mut self.capture;
        let stream = Stream::open(capture, offset, None)?;
        let captured = capture.captured_tables();
        let settings = &capture.settings;
        let is_captured = |name: &str| name.match_indices('.').any(|(at, _)| settings.captures_name(&name[..at], name));
        capture.events.track_tables(captured, is_captured);
        Ok(Streaming { stream, chunk_state: ChunkState::default() })
    }
}

impl Database for Task {
    type Snapshot = SnapshotPhase;
    type Stream = Box<Streaming>;
    type LogPosition = Offset;

    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>> {
        if let Some(id) = self.capture.undefined_table.take()
            && let Some(offset) = &self.capture.offset
        {
            return self.begin_recovery(offset, Some(id));
        }
        let mode = self.capture.settings.snapshot.mode;
        let mut server = self.connect()?;
        let Some(stored) = self.capture.offset.clone() else {
            if mode.is_recovery {
                return Err(Error::bad_config("there is no offset to recover. Choose another snapshot.mode"));
            }
            return self.begin_snapshot(server, None);
        };
        let is_snapshot_due = repeats_snapshot || stored.is_in_snapshot;
        if !is_snapshot_due && !mode.streams {
            return Ok(Phase::Finished("finished"));
        }
        let offset = match resume::check_offset(&mut server, &self.capture, &stored)? {
            Resumption::From(offset) => offset,
            Resumption::Gap(gap) if mode.replaces_lost_log => {
                let outcome = "A new snapshot is taken, and rows that the server no longer has get no event";
                runtime::log(Level::Warn, format!("{}. {outcome}", gap.describe(&stored)));
                self.capture.offset = None;
                return self.begin_snapshot(server, None);
            }
            Resumption::Gap(gap) => return Err(gap.error(&stored)),
        };
        self.capture.offset = Some(offset.clone());
        if !self.capture.has_history {
            self.begin_recovery(&offset, None)
        } else if is_snapshot_due {
            self.begin_snapshot(server, None)
        } else if let Some(request) = self.capture.events.queue.begin_blocking() {
            self.begin_snapshot(server, Some(request))
        } else {
            Ok(Phase::Streaming(self.open_stream(&offset)?.into()))
        }
    }

    fn poll_snapshot(&mut self, phase: &mut SnapshotPhase, out: &mut SourceBatch) -> Result<SnapshotStep> {
        match phase {
            SnapshotPhase::Snapshot(snapshot) => snapshot.poll(&mut self.capture, out),
            SnapshotPhase::Recovery(recovery) => recovery.poll(&mut self.capture),
        }
    }

    fn needs_new_plan(&mut self, _: &mut Box<Streaming>) -> Result<bool> {
        if self.next_filter_check.is_some_and(|due| runtime::monotonic() >= due) {
            self.next_filter_check = Some(runtime::monotonic() + FILTER_CHECK_INTERVAL);
            let settings = self.capture.settings.clone();
            if let Some(problem) = binlog_filters::check(self.session()?, &settings)? {
                return Err(Error::bad_config(problem.message));
            }
        }
        Ok(false)
    }

    fn poll_stream(
        &mut self,
        streaming: &mut Box<Streaming>,
        out: &mut SourceBatch,
        max_wait: Duration,
    ) -> Result<StreamStep> {
        let status = streaming.stream.poll(&mut self.capture, out, max_wait)?;
        let lag_ms = streaming.stream.lag_ms();
        if lag_ms > MAX_LAG_MS_IN_STEP {
            self.has_backlog = true;
            self.measure_backlog_if_due();
        } else if std::mem::take(&mut self.has_backlog) {
            backlog::report(0);
        }
        Ok(match status {
            StreamStatus::Continue => StreamStep::Continue { lag_ms },
            StreamStatus::ReachedGoal | StreamStatus::Reopen => StreamStep::Replan,
        })
    }

    fn after_heartbeat(&mut self) -> Result<()> {
        if let Some(sql) = self.capture.settings.rules.heartbeat_query.clone() {
            self.session()?.client.query(&sql)?;
        }
        Ok(())
    }

    /// If the log was reset or purged under the stream, the error becomes retriable, so that the next plan handles it.
    fn recover(&mut self, error: Error) -> Result<()> {
        self.session = None;
        if let Some(offset) = &self.capture.offset
            && error.message.contains(LOG_REFUSED)
        {
            let mut server = Server::connect(&self.capture.settings)?;
            if let Resumption::Gap(gap) = resume::check_offset(&mut server, &self.capture, offset)? {
                return Err(Error::retriable(gap.describe(offset)));
            }
        }
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        self.capture.offset.as_ref().map(Offset::to_json)
    }

    fn can_checkpoint(&self) -> bool {
        self.capture.has_history
    }

    fn has_state_changes(&self) -> bool {
        self.capture.events.has_new_topics() || self.capture.history.has_changes()
    }

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        let checkpoint = self.capture.events.store_topics(checkpoint);
        self.capture.history.store_changes(checkpoint);
    }

    fn durable(&mut self, phase: &mut Phase<Self>, offset: &Json) -> Result<()> {
        if let Phase::Snapshot(SnapshotPhase::Snapshot(snapshot)) = phase {
            snapshot.durable(offset);
        }
        Ok(())
    }

    fn keep_alive(&mut self, _: &mut Phase<Self>) {
        self.has_backlog = true;
        self.measure_backlog_if_due();
    }

    fn snapshot_queue(&mut self) -> Option<&mut SnapshotQueue> {
        Some(&mut self.capture.events.queue)
    }

    fn chunks<'a>(
        &'a mut self,
        streaming: &'a mut Box<Streaming>,
    ) -> Option<Box<dyn Chunks<LogPosition = Offset> + 'a>> {
        let Streaming { stream, chunk_state } = &mut **streaming;
        Some(Box::new(SqlChunks(ChunkReader {
            capture: &mut self.capture,
            offset: stream.offset(),
            has_stream: true,
            state: chunk_state,
        })))
    }
}
