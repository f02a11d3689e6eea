//! Takes a task from a plan to a snapshot or the stream, and back to a plan after each of them and after each error.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_lib_events::is_in_snapshot;
use ferrule_sdk::model::ErrorKind;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Progress;

use super::database::{Database, Phase, SnapshotStep, StreamStep};
use super::heartbeat::Heartbeat;
use crate::notifications::{Notifier, initial};
use crate::settings::keys::{HEARTBEAT_INTERVAL, MAX_RETRIES, SNAPSHOT_DELAY, SNAPSHOT_MODE, STREAMING_DELAY};
use crate::settings::{SnapshotMode, TopicNaming};
use crate::snapshots::{CatchUps, IncrementalSnapshots, catch_up_id};

/// The longest that one poll waits when there is nothing to do.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct Driver<D: Database> {
    phase: Phase<D>,
    database: D,
    partition: Json,
    /// The offset of the last checkpoint, as the database gave it.
    checkpointed: Option<Json>,
    incremental: IncrementalSnapshots<D::LogPosition>,
    catch_ups: CatchUps<D::LogPosition>,
    heartbeat: Option<Heartbeat>,
    notifier: Notifier,
    /// No plan has succeeded since the task started.
    is_first_plan: bool,
    mode: SnapshotMode,
    /// The mode asks for a snapshot at each start, and this start has not completed one.
    repeats_snapshot: bool,
    streaming_delay: Duration,
    /// The task does nothing until the monotonic clock shows this.
    not_before: Duration,
    /// The polls in a row that have failed.
    failures: u32,
    max_retries: Option<u32>,
}

impl<D: Database> Driver<D> {
    pub fn new(config: &Config, database: D) -> Result<Self> {
        let naming = TopicNaming::read(config)?;
        let mode = SnapshotMode::read(config);
        let offset = database.offset();
        let is_snapshot_due = mode.is_repeated || offset.as_ref().is_none_or(is_in_snapshot);
        let delay = if is_snapshot_due { config.duration(SNAPSHOT_DELAY) } else { Duration::ZERO };
        let notifier = Notifier::new(config)?;
        notifier.listen();
        Ok(Self {
            phase: Phase::Planning,
            database,
            partition: D::partition(&naming.prefix),
            checkpointed: offset,
            incremental: IncrementalSnapshots::new(),
            catch_ups: CatchUps::new(),
            heartbeat: Heartbeat::new(&naming, config.duration(HEARTBEAT_INTERVAL)),
            notifier,
            is_first_plan: true,
            mode,
            repeats_snapshot: mode.is_repeated,
            streaming_delay: config.duration(STREAMING_DELAY),
            not_before: runtime::monotonic() + delay,
            failures: 0,
            max_retries: config.get(MAX_RETRIES).ok(),
        })
    }

    pub fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        let result = match self.advance(out) {
            Ok(()) => Ok(()),
            Err(error) => self.recover(error),
        };
        let result = self.notifier.send_pending(out).and(result);
        // The records that were added before an error are delivered, so they need their checkpoint too.
        self.checkpoint(out);
        let Err(error) = result else { return Ok(()) };
        self.failures = self.failures.saturating_add(1);
        if error.kind == ErrorKind::Retriable && self.max_retries.is_some_and(|limit| self.failures > limit) {
            return Err(Error::fatal(format!("{error}. {MAX_RETRIES} is used up")));
        }
        Err(error)
    }

    pub fn durable(&mut self, offset: &Json) -> Result<()> {
        self.database.durable(&mut self.phase, offset)
    }

    pub fn keep_alive(&mut self) {
        self.database.keep_alive(&mut self.phase);
    }

    pub fn signal(&mut self, signal: &Json) -> Result<()> {
        let Some(queue) = self.database.snapshot_queue() else {
            return Err(Error::bad_config("this connector takes no signals"));
        };
        if !self.mode.streams {
            return Err(Error::bad_config(format!("signals need a {SNAPSHOT_MODE} that streams")));
        }
        match catch_up_id(signal) {
            Some(id) => self.catch_up(id),
            None => queue.signal(signal),
        }
    }

    fn catch_up(&mut self, id: &str) -> Result<()> {
        let chunks = match &mut self.phase {
            Phase::Streaming(stream) => self.database.chunks(stream),
            Phase::Snapshot(_) => return Err(Error::retriable("it has a snapshot to finish")),
            Phase::Planning | Phase::Finished(_) => None,
        };
        let mut chunks = chunks.ok_or_else(|| Error::retriable("it is not streaming"))?;
        self.catch_ups.check(id, &mut *chunks)
    }

    pub fn stop(self) {
        drop(self.phase);
        self.database.stop();
    }

    fn advance(&mut self, out: &mut SourceBatch) -> Result<()> {
        let delay = self.not_before.saturating_sub(runtime::monotonic());
        if !delay.is_zero() {
            runtime::wait(delay);
            return Ok(());
        }
        // A step that fails drops its phase, with the connections that it holds.
        self.phase = match std::mem::replace(&mut self.phase, Phase::Planning) {
            Phase::Planning => self.plan()?,
            Phase::Snapshot(snapshot) => self.poll_snapshot(snapshot, out)?,
            Phase::Streaming(stream) => self.poll_stream(stream, out)?,
            finished @ Phase::Finished(_) => {
                runtime::wait(MAX_WAIT);
                finished
            }
        };
        Ok(())
    }

    fn plan(&mut self) -> Result<Phase<D>> {
        if let Some(queue) = self.database.snapshot_queue() {
            queue.interrupt_blocking();
        }
        self.incremental = IncrementalSnapshots::new();
        // After a failover, the positions may be those of another log.
        self.catch_ups = CatchUps::new();
        let phase = self.database.plan(self.repeats_snapshot)?;
        if std::mem::take(&mut self.is_first_plan) && !matches!(phase, Phase::Snapshot(_)) {
            initial::skipped();
        }
        if let Phase::Finished(name) = phase {
            runtime::report(Progress { phase: name.into(), ..Progress::default() });
        }
        Ok(phase)
    }

    fn poll_snapshot(&mut self, mut snapshot: D::Snapshot, out: &mut SourceBatch) -> Result<Phase<D>> {
        match self.database.poll_snapshot(&mut snapshot, out)? {
            SnapshotStep::Continue => return Ok(Phase::Snapshot(snapshot)),
            SnapshotStep::Complete => {
                initial::completed();
                self.repeats_snapshot = false;
                self.not_before = runtime::monotonic() + self.streaming_delay;
            }
            SnapshotStep::Replan => initial::aborted(),
        }
        Ok(Phase::Planning)
    }

    fn poll_stream(&mut self, mut stream: D::Stream, out: &mut SourceBatch) -> Result<Phase<D>> {
        if self.database.needs_new_plan(&mut stream)?
            || self.database.snapshot_queue().is_some_and(|queue| queue.blocking().is_some())
        {
            return Ok(Phase::Planning);
        }
        let allowed_wait = match self.database.chunks(&mut stream) {
            Some(mut chunks) => self.incremental.poll(&mut *chunks, out)?,
            None => Some(MAX_WAIT),
        };
        let mut idle_pause = None;
        if let Some(wait) = allowed_wait {
            // Whoever has sent a signal waits for the checkpoint that follows this poll.
            let is_checkpoint_due = self.database.snapshot_queue().is_some_and(|queue| queue.has_changes());
            let max_wait = if is_checkpoint_due { Duration::ZERO } else { self.until_heartbeat(wait.min(MAX_WAIT)) };
            let lag_ms = match self.database.poll_stream(&mut stream, out, max_wait)? {
                StreamStep::Continue { lag_ms } => lag_ms,
                StreamStep::Idle { pause } => {
                    idle_pause = Some(pause);
                    0
                }
                StreamStep::Replan => return Ok(Phase::Planning),
            };
            runtime::report(Progress { phase: "streaming".into(), lag_ms: Some(lag_ms), ..Progress::default() });
        }
        self.failures = 0;
        if let Some(heartbeat) = self.heartbeat.as_mut().filter(|heartbeat| heartbeat.due_in().is_zero()) {
            heartbeat.send(out)?;
            self.database.after_heartbeat()?;
        }
        if let Some(pause) = idle_pause {
            self.not_before = runtime::monotonic() + self.until_heartbeat(pause);
        }
        Ok(Phase::Streaming(stream))
    }

    /// Shortens a wait, so that it ends when the next heartbeat is due.
    fn until_heartbeat(&self, wait: Duration) -> Duration {
        let Some(heartbeat) = &self.heartbeat else { return wait };
        wait.min(heartbeat.due_in().max(Duration::from_millis(1)))
    }

    fn recover(&mut self, error: Error) -> Result<()> {
        initial::aborted();
        let Err(error) = self.database.recover(error) else { return Ok(()) };
        match self.database.snapshot_queue() {
            Some(queue) => Err(queue.fail_blocking(error)),
            None => Err(error),
        }
    }

    fn checkpoint(&mut self, out: &mut SourceBatch) {
        let Some(mut offset) = self.database.offset().filter(|_| self.database.can_checkpoint()) else { return };
        let has_moved = self.checkpointed.as_ref() != Some(&offset)
            || self.database.has_state_changes()
            || self.database.snapshot_queue().is_some_and(|queue| queue.has_changes());
        // A snapshot's rows do not move the offset, but need a checkpoint: a Kafka transaction ends only at one.
        if !has_moved && out.is_empty() {
            return;
        }
        self.checkpointed = Some(offset.clone());
        let checkpoint = match self.database.snapshot_queue() {
            Some(queue) => {
                queue.list_jobs_in(&mut offset);
                queue.store_changes(out.checkpoint(&self.partition, &offset))
            }
            None => out.checkpoint(&self.partition, &offset),
        };
        self.database.store_state_changes(checkpoint);
        if has_moved && D::CHECKPOINTS_RESET_RETRIES {
            self.failures = 0;
        }
    }
}
