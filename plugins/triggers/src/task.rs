//! What the capture driver calls: the plan, the snapshot and the stream.

use ferrule_lib_capture_driver::{Database, Phase, SnapshotStep, StreamStep};
use ferrule_lib_capture_odbc::Connection;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::dialect::TriggerDialect;
use crate::offset::Offset;
use crate::partitions::check_partitions;
use crate::resume;
use crate::snapshot::{self, Snapshot};
use crate::state::TableState;
use crate::stream::{Queue, QueueReader, Stream, routes};

pub struct Task {
    connection: Connection,
    capture: Capture,
    is_planning: bool,
    /// A fatal error has been answered with a new plan, and the offset has not moved since.
    has_replanned: bool,
}

impl Task {
    pub fn start(dialect: &'static dyn TriggerDialect, config: &Config) -> Result<Self> {
        let capture = Capture::load(dialect, config)?;
        Ok(Self {
            connection: Connection::new(capture.settings.clone()),
            capture,
            is_planning: false,
            has_replanned: false,
        })
    }

    /// Runs a step that may move the offset.
    fn run<T>(&mut self, step: impl FnOnce(&mut Capture, &mut Session) -> Result<T>) -> Result<T> {
        let before = self.capture.offset;
        let outcome = step(&mut self.capture, self.connection.session()?);
        if self.capture.offset != before {
            self.has_replanned = false;
        }
        outcome
    }

    fn next_phase(&mut self) -> Result<Phase<Self>> {
        let capture = &mut self.capture;
        let session = self.connection.session()?;
        if capture.triggers.removes {
            capture.uninstall(session)?;
            return Ok(Phase::Finished("removed"));
        }
        let (tables, found) = capture.install(session)?;
        let queue = Queue::read(&capture.triggers, session)?;
        let offset = resume::usable_offset(capture, &queue)?;
        resume::update_state(capture, &offset, &found);
        check_partitions(capture, &found)?;
        let mut scan = snapshot::plan_scan(capture, &tables, &found, queue.read_at_micros)?;
        // The routes depend on what had been sent before this snapshot, so they are made before the state changes.
        let reader = QueueReader::new(queue, routes(capture, &found, &tables, &scan));
        let view = match scan.tables().next() {
            Some(_) => Some(snapshot::open_view(capture, self.connection.open_session()?, &scan, &queue)?),
            None => None,
        };
        for decoder in scan.tables() {
            capture.state.set(decoder.name(), TableState::Incomplete);
        }
        snapshot::note_finished(capture, &mut scan, &found.working);
        capture.offset = Some(Offset { snapshot: view.is_some().then_some(queue.read_at_micros), ..offset });
        Ok(match view {
            Some(view) => Phase::Snapshot(Snapshot::new(view, scan, reader, found.working)),
            None if capture.settings.snapshot.mode.streams => {
                Phase::Streaming(Stream::new(capture, reader, &tables, found))
            }
            None => Phase::Finished("finished"),
        })
    }
}

impl Database for Task {
    type Snapshot = Snapshot;
    type Stream = Stream;
    type LogPosition = ();

    /// Each attempt at a snapshot moves the offset, even one that then fails.
    const CHECKPOINTS_RESET_RETRIES: bool = false;

    /// A repeated snapshot is noted for each table in the state, so the driver's word on it is not needed.
    fn plan(&mut self, _repeats_snapshot: bool) -> Result<Phase<Self>> {
        self.is_planning = true;
        let phase = self.next_phase()?;
        self.is_planning = false;
        Ok(phase)
    }

    fn poll_snapshot(&mut self, snapshot: &mut Snapshot, out: &mut SourceBatch) -> Result<SnapshotStep> {
        self.run(|capture, session| snapshot.poll(capture, session, out))
    }

    fn needs_new_plan(&mut self, stream: &mut Stream) -> Result<bool> {
        stream.needs_new_plan(&self.capture, self.connection.session()?)
    }

    fn poll_stream(&mut self, stream: &mut Stream, out: &mut SourceBatch, _max_wait: Duration) -> Result<StreamStep> {
        let step = self.run(|capture, session| stream.poll(capture, session, out))?;
        self.connection.note_success();
        Ok(step)
    }

    fn after_heartbeat(&mut self) -> Result<()> {
        self.connection.run_heartbeat_query()
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        self.connection.close();
        // A table may have been altered since the plan, so a fatal error gets one more try.
        if error.kind == ErrorKind::Fatal && !self.is_planning && !self.has_replanned {
            self.has_replanned = true;
            runtime::log(Level::Info, format!("reading the catalogue again, since {error}"));
            return Ok(());
        }
        self.connection.note_failure();
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        self.capture.offset.map(Offset::to_json)
    }

    fn can_checkpoint(&self) -> bool {
        self.capture.state.is_known
    }

    fn has_state_changes(&self) -> bool {
        self.capture.state.has_changes(&self.capture.events)
    }

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        self.capture.state.store_changes(&mut self.capture.events, checkpoint);
    }

    fn durable(&mut self, _phase: &mut Phase<Self>, offset: &Json) -> Result<()> {
        self.capture.durable = Some(Offset::parse(offset)?);
        Ok(())
    }
}
