//! What the capture driver calls: the plan, the snapshot and the stream.

use ferrule_lib_capture_driver::{Database, Phase, SnapshotStep, StreamStep};
use ferrule_lib_capture_odbc::Connection;
use ferrule_sdk::NewCheckpoint;
use ferrule_sdk::odbc::Session;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use crate::capture::Capture;
use crate::catalogue::Register;
use crate::error::{StepError, StepResult};
use crate::offset::{LogPosition, Offset};
use crate::resume;
use crate::snapshot::Snapshot;
use crate::stream::Stream;

pub struct Task {
    connection: Connection,
    capture: Capture,
    /// The last offset that the worker has stored.
    durable: Option<Offset>,
}

impl Task {
    pub fn start(config: &Config) -> Result<Self> {
        let capture = Capture::load(config)?;
        Ok(Self { connection: Connection::new(capture.settings.clone()), durable: capture.offset, capture })
    }

    /// Runs a step in the session. Returns `None` if the step has found that the task must plan again.
    fn run<T>(&mut self, step: impl FnOnce(&mut Capture, &mut Session) -> StepResult<T>) -> Result<Option<T>> {
        match step(&mut self.capture, self.connection.session()?) {
            Ok(outcome) => Ok(Some(outcome)),
            Err(StepError::CatalogueChanged) => Ok(None),
            Err(StepError::ChangesLost(error)) if self.capture.settings.snapshot.mode.replaces_lost_log => {
                runtime::count("log_gaps", 1);
                runtime::log(
                    Level::Warn,
                    format!("taking a new snapshot, in which rows that were deleted meanwhile do not show: {error}"),
                );
                self.capture.start_over();
                Ok(None)
            }
            Err(StepError::ChangesLost(error) | StepError::Other(error)) => Err(error),
        }
    }
}

fn plan(capture: &mut Capture, session: &mut Session) -> StepResult<Phase<Task>> {
    let mode = capture.settings.snapshot.mode;
    let register = Register::read(&capture.replication, session)?;
    if register.end.is_none() && mode.streams {
        return Err(Error::retriable("IBMSNAP_REGISTER has no position yet. Start Capture").into());
    }
    if let Some(offset) = &capture.offset {
        resume::check_register(offset, &register)?;
    }
    let registrations = capture.read_catalogue(session)?;
    // An interrupted snapshot keeps its first start, so the stream deletes any row that was sent then and is gone since.
    let start =
        Offset { position: LogPosition::after(register.end), serial: 1, time: register.end_time, is_in_snapshot: true };
    let offset = capture.offset.get_or_insert(start);
    offset.is_in_snapshot = (offset.is_in_snapshot || capture.repeats_snapshot) && mode.sends_rows;
    resume::check_history(capture, session, &registrations)?;
    Ok(match Snapshot::begin(capture) {
        Some(snapshot) => Phase::Snapshot(snapshot),
        None if mode.streams => Phase::Streaming(Stream::default()),
        None => Phase::Finished("finished"),
    })
}

impl Database for Task {
    type Snapshot = Snapshot;
    type Stream = Stream;
    type LogPosition = ();

    const CHECKPOINTS_RESET_RETRIES: bool = false;

    fn plan(&mut self, repeats_snapshot: bool) -> Result<Phase<Self>> {
        self.capture.repeats_snapshot = repeats_snapshot;
        Ok(self.run(plan)?.unwrap_or(Phase::Planning))
    }

    fn poll_snapshot(&mut self, snapshot: &mut Snapshot, out: &mut SourceBatch) -> Result<SnapshotStep> {
        snapshot.poll(&mut self.capture, self.connection.session()?, self.durable, out)
    }

    fn needs_new_plan(&mut self, stream: &mut Stream) -> Result<bool> {
        Ok(self.run(|capture, session| stream.check_catalogue(capture, session))?.is_none())
    }

    fn poll_stream(&mut self, stream: &mut Stream, out: &mut SourceBatch, _max_wait: Duration) -> Result<StreamStep> {
        let Some(step) = self.run(|capture, session| stream.poll(capture, session, out))? else {
            return Ok(StreamStep::Replan);
        };
        self.connection.note_success();
        Ok(step)
    }

    fn after_heartbeat(&mut self) -> Result<()> {
        self.connection.run_heartbeat_query()
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        self.connection.note_failure();
        self.connection.close();
        Err(error)
    }

    fn offset(&self) -> Option<Json> {
        self.capture.offset.map(Offset::to_json)
    }

    fn has_state_changes(&self) -> bool {
        self.capture.state.has_changes()
    }

    fn store_state_changes(&mut self, checkpoint: NewCheckpoint<'_>) {
        self.capture.state.store_changes(&mut self.capture.events, checkpoint);
    }

    fn durable(&mut self, _phase: &mut Phase<Self>, offset: &Json) -> Result<()> {
        self.durable = Some(Offset::parse(offset)?);
        Ok(())
    }
}
