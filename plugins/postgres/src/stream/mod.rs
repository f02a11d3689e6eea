//! Turns the slot's stream into events, and moves the offset with them.
//!
//! Only commits come in the order of their LSNs. So the stream resumes at the last commit, and what was sent of the
//! transaction after it is counted again but not sent.

mod connection;
mod generated;
mod lookup;
mod messages;
mod pgoutput;
mod read_ahead;
mod relations;
mod replay;
mod rows;
mod shared_keys;

use ferrule_lib_capture_relational::Change;
use ferrule_lib_sql::{SqlError, SqlResult};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use self::connection::{ReplicationConnection, Reply};
use self::messages::LogicalMessages;
use self::pgoutput::{Message, WalChange};
use self::read_ahead::ReadAhead;
use self::relations::{CapturedRelation, Relations};
use self::replay::{Replay, Verdict};
use self::rows::RowSender;
use crate::capture::Capture;
use crate::capture::source_block::SourceInfo;
use crate::offset::{ChangePosition, LastEvent, Lsn, Offset};
use crate::server::slot::Slot;
use crate::state::Backfill;
use crate::wire::Input;

/// The longest that a poll waits for the server. Status updates and checks of the catalogue happen between polls.
pub const MAX_WAIT: Duration = Duration::from_secs(1);
const MIN_WAIT: Duration = Duration::from_millis(1);
/// Each move of the offset costs a write to disk, so WAL with nothing to capture moves it only this often.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(1);
const MESSAGES_PER_POLL: usize = 20_000;
/// The server writes each message by itself. While it has a backlog, waiting this long lets one read take many.
const BATCHING_DELAY: Duration = Duration::from_millis(5);
const BATCHING_DELAYS_PER_POLL: usize = 10;
const BACKLOG_MICROS: i64 = 250_000;

const COPY_DATA: u8 = b'd';
const COPY_DONE: u8 = b'c';
const COMMAND_COMPLETE: u8 = b'C';
const KEEPALIVE: u8 = b'k';

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamStatus {
    Continue,
    ReachedGoal,
}

struct Transaction {
    commit: Lsn,
    xid: u64,
    micros: i64,
    origin: Option<(String, Lsn)>,
    /// The last change that this stream has read.
    read: ChangePosition,
    /// The last change that was sent before this stream was opened.
    sent: ChangePosition,
}

pub struct Stream {
    connection: ReplicationConnection,
    pub offset: Offset,
    /// Every transaction that commits before it has been read.
    pub reached: Lsn,
    /// Transactions that commit there or later are left to another stream.
    goal: Option<Lsn>,
    /// It is present until the stream is back at the offset.
    replay: Option<Replay>,
    transaction: Option<Transaction>,
    /// How old the last transaction was when the server sent it. It is zero when the server has no more.
    lag_micros: i64,
    next_advance: Duration,
    xmin: Option<i64>,
    next_xmin_fetch: Duration,
    read_ahead: ReadAhead,
    relations: Relations,
    rows: RowSender,
    messages: LogicalMessages,
}

impl Stream {
    pub fn open(capture: &mut Capture, offset: Offset, goal: Option<Lsn>) -> Result<Self> {
        capture.events.forget_transaction();
        let replay = Replay::new(offset, capture.confirmed);
        let start = replay.as_ref().map_or(offset.resume, |replay| replay.start);
        let connection = ReplicationConnection::open(&capture.settings, start, offset.timeline)?;
        runtime::log(Level::Info, format!("streaming from {} of the slot {}", offset.resume, capture.settings.slot));
        Ok(Self {
            connection,
            offset,
            reached: start,
            goal,
            replay,
            transaction: None,
            lag_micros: 0,
            next_advance: Duration::ZERO,
            xmin: None,
            next_xmin_fetch: Duration::ZERO,
            read_ahead: ReadAhead::default(),
            relations: Relations::default(),
            rows: RowSender::default(),
            messages: LogicalMessages::new(&capture.events),
        })
    }

    pub fn lag_ms(&self) -> u64 {
        self.lag_micros.max(0) as u64 / 1000
    }

    /// Returns how far the slot may move. It stays where it is until the replay has shown that the WAL is the same.
    fn confirmable(&self, capture: &Capture) -> Lsn {
        // It also stays while a snapshot's catch-up has found nothing, which keeps the earlier attempt's offset usable.
        let is_empty_catch_up = self.goal.is_some() && matches!(self.offset.last_event, Some(LastEvent::Start(_)));
        if self.replay.is_some() || is_empty_catch_up { Lsn(0) } else { capture.durable.min(self.offset.resume) }
    }

    pub fn keep_alive(&mut self, capture: &Capture) -> SqlResult<()> {
        self.connection.send_status(&capture.settings, self.reached, self.confirmable(capture), Reply::NotRequested)
    }

    pub fn confirm(&mut self, capture: &Capture) -> SqlResult<()> {
        self.connection.send_status_if_due(&capture.settings, self.reached, self.confirmable(capture))
    }

    /// The task's offset follows the records even if the poll fails.
    pub fn poll(&mut self, capture: &mut Capture, out: &mut SourceBatch, max_wait: Duration) -> Result<StreamStatus> {
        let started = runtime::monotonic();
        let status = self.read(capture, out, max_wait);
        // Each write to another table brings a keepalive, which ends the wait. The worker would slow down its polls of a
        // source that neither waits nor has records.
        if out.is_empty() && !max_wait.is_zero() && runtime::monotonic() - started < MIN_WAIT {
            runtime::wait(MIN_WAIT);
        }
        let now = runtime::monotonic();
        let is_advance_due = status == Ok(StreamStatus::ReachedGoal) || now >= self.next_advance;
        if self.transaction.is_none() && self.reached > self.offset.resume && is_advance_due {
            self.offset.resume = self.reached;
            self.next_advance = now + ADVANCE_INTERVAL;
        }
        let has_moved = capture.offset != Some(self.offset);
        capture.offset = Some(self.offset);
        if has_moved
            && status.is_ok()
            && let Some(timeline) = self.connection.timeline()?
        {
            self.offset.timeline = Some(timeline);
            capture.offset = Some(self.offset);
        }
        status
    }

    fn read(&mut self, capture: &mut Capture, out: &mut SourceBatch, max_wait: Duration) -> Result<StreamStatus> {
        self.confirm(capture)?;
        self.refresh_xmin(capture)?;
        let mut wait = if out.is_empty() { max_wait } else { Duration::ZERO };
        let mut delays = 0;
        let mut is_clock_stale = true;
        for _ in 0..MESSAGES_PER_POLL {
            if self.goal.is_some_and(|goal| self.reached >= goal) && self.replay.is_none() {
                return Ok(StreamStatus::ReachedGoal);
            } else if out.is_full() {
                break;
            }
            if let Some((kind, body)) = self.read_ahead.pop() {
                wait = Duration::ZERO;
                if std::mem::take(&mut is_clock_stale) {
                    capture.events.read_clock();
                }
                self.handle_message(capture, out, kind, &body)?;
                continue;
            }
            let client = &mut self.connection.server.client;
            // The delay comes before the read, which would return with the very next message.
            if self.lag_micros >= BACKLOG_MICROS && !is_clock_stale && client.is_drained() {
                if delays == BATCHING_DELAYS_PER_POLL {
                    break;
                }
                runtime::wait(BATCHING_DELAY);
                delays += 1;
                is_clock_stale = true;
            }
            // The server is sending the rest of the transaction right now, and one poll costs less than several.
            if self.transaction.is_some() {
                wait = wait.max(MIN_WAIT);
            }
            let Some((kind, body)) = client.try_read(wait)? else { break };
            wait = Duration::ZERO;
            if std::mem::take(&mut is_clock_stale) {
                capture.events.read_clock();
            }
            self.handle_message(capture, out, kind, &body)?;
        }
        Ok(StreamStatus::Continue)
    }

    #[inline]
    fn handle_message(&mut self, capture: &mut Capture, out: &mut SourceBatch, kind: u8, body: &[u8]) -> Result<()> {
        match kind {
            COPY_DATA => self.handle_copy_data(capture, out, Input(body)),
            COPY_DONE | COMMAND_COMPLETE => Err(Error::retriable("PostgreSQL has ended the stream")),
            _ => Ok(()),
        }
    }

    fn refresh_xmin(&mut self, capture: &mut Capture) -> Result<()> {
        let settings = capture.settings.clone();
        if !settings.xmin_interval.is_zero() && runtime::monotonic() >= self.next_xmin_fetch {
            self.xmin = Slot::find(capture.server()?, &settings)?.and_then(|slot| slot.xmin);
            self.next_xmin_fetch = runtime::monotonic() + settings.xmin_interval;
        }
        Ok(())
    }

    fn reach(&mut self, lsn: Lsn) {
        let within_goal = self.goal.map_or(lsn, |goal| lsn.min(goal));
        self.reached = self.reached.max(within_goal);
    }

    #[cold]
    fn apply_verdict(&mut self, capture: &mut Capture, verdict: &Verdict) -> Result<()> {
        match verdict {
            Verdict::Diverged => {
                // The next plan decides what to do, once it has seen that the slot has not just moved.
                capture.diverged_from = Some(capture.confirmed);
                return Err(Error::retriable("the WAL before the offset is not what was read before"));
            }
            Verdict::Done => self.replay = None,
            Verdict::Skip | Verdict::Handle => {}
        }
        Ok(())
    }

    #[inline]
    fn handle_copy_data(&mut self, capture: &mut Capture, out: &mut SourceBatch, mut input: Input<'_>) -> Result<()> {
        let kind = input.byte()?;
        let lsn = input.lsn()?;
        if kind == KEEPALIVE {
            return self.handle_keepalive(capture, lsn, input);
        }
        let _end_of_wal = input.lsn()?;
        let sent_at = input.time()?;
        let message = pgoutput::parse(&mut input)?;
        if let Some(replay) = &mut self.replay {
            let verdict = replay.check_message(&message);
            self.apply_verdict(capture, &verdict)?;
            if verdict == Verdict::Skip {
                return Ok(());
            }
        }
        if !matches!(message, Message::Change(_)) {
            self.rows.source.invalidate();
        }
        match message {
            Message::Change(change) => self.handle_change(capture, out, lsn, change)?,
            Message::Begin { commit, .. } if self.goal.is_some_and(|goal| commit >= goal) => self.reach(commit),
            Message::NonTransactional { end, .. } if self.goal.is_some_and(|goal| end > goal) => self.reach(end),
            Message::Begin { commit, micros, xid } => {
                self.lag_micros = sent_at.saturating_sub(micros);
                self.begin_transaction(capture, commit, xid, micros);
                capture.events.begin_transaction(out, || format!("{xid}:{}", lsn.0), micros)?;
            }
            Message::Commit { end } => self.end_transaction(capture, out, end)?,
            Message::NonTransactional { end, prefix, content } => {
                let last_commit = self.offset.last_commit;
                let source =
                    SourceInfo { micros: sent_at, lsn: end, last_commit, xmin: self.xmin, ..SourceInfo::default() };
                self.messages.send(capture, out, &source, prefix, content)?;
                self.offset =
                    Offset { resume: end, last_commit: end, last_event: Some(LastEvent::Start(end)), ..self.offset };
                self.reach(end);
            }
            Message::Origin { lsn, name } => {
                let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
                transaction.origin = Some((name.into(), lsn));
            }
            Message::Relation(relation) => {
                self.rows.shared_keys.forget_rows();
                self.relations.describe(capture, relation)?;
            }
            Message::Type { oid, schema, name } => self.relations.note_type(oid, schema, name),
        }
        Ok(())
    }

    fn handle_keepalive(&mut self, capture: &mut Capture, lsn: Lsn, mut input: Input<'_>) -> Result<()> {
        if let Some(replay) = &self.replay {
            self.apply_verdict(capture, &replay.check_keepalive(lsn))?;
        }
        if self.transaction.is_none() {
            self.reach(lsn);
            self.lag_micros = 0;
        }
        let _sent_at = input.time()?;
        // A server that shuts down asks for replies until we have confirmed all of its WAL.
        let wants_reply = input.byte()? == 1;
        if wants_reply {
            self.next_advance = Duration::ZERO;
            self.keep_alive(capture)?;
        }
        Ok(())
    }

    fn begin_transaction(&mut self, capture: &mut Capture, commit: Lsn, xid: u32, micros: i64) {
        if self.offset.xid != u64::from(xid) {
            self.offset.sent = None;
        }
        let is_resumed = self.offset.sent.is_some();
        self.transaction = Some(Transaction {
            commit,
            xid: xid.into(),
            micros,
            origin: None,
            read: ChangePosition::default(),
            sent: self.offset.sent.unwrap_or_default(),
        });
        capture.events.is_repeating = is_resumed;
        capture.note_streamed(xid);
        self.rows.shared_keys.begin_transaction(is_resumed);
    }

    fn end_transaction(&mut self, capture: &mut Capture, out: &mut SourceBatch, end: Lsn) -> Result<()> {
        let Transaction { commit, xid, micros, .. } = self.transaction.take().ok_or_else(outside_transaction)?;
        capture.events.is_repeating = false;
        capture.events.rename_transaction(|| format!("{xid}:{}", end.0));
        capture.events.end_transaction(out, micros)?;
        let last_event = Some(LastEvent::Commit(commit));
        self.offset = Offset { resume: end, last_commit: end, xid, sent: None, micros, last_event, ..self.offset };
        self.reach(end);
        Ok(())
    }

    #[inline]
    fn handle_change(
        &mut self,
        capture: &mut Capture,
        out: &mut SourceBatch,
        lsn: Lsn,
        change: WalChange<'_>,
    ) -> Result<()> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        transaction.read.add(lsn);
        capture.events.is_repeating = transaction.read <= transaction.sent;
        if capture.events.is_repeating && !capture.events.reports_transactions() {
            return Ok(());
        }
        capture.events.rename_transaction(|| format!("{}:{}", transaction.xid, lsn.0));
        let source = SourceInfo {
            micros: transaction.micros,
            marker: None,
            xid: transaction.xid,
            last_commit: self.offset.last_commit,
            lsn,
            xmin: self.xmin,
            origin: transaction.origin.as_ref().map(|(name, lsn)| (name.as_str(), *lsn)),
        };
        match change {
            WalChange::Row(mut row) => {
                if self.relations.has_generated_columns(row.oid) {
                    let client = &mut self.connection.server.client;
                    self.read_ahead.evaluate_for(capture, client, &mut self.relations, &mut row)?;
                }
                if let Some(captured) = self.relations.get(row.oid)? {
                    self.rows.source.update(capture, row.oid, &captured.decoder.definition.info, &source);
                    self.rows.send(capture, out, captured, row)?;
                }
            }
            WalChange::Truncate(oids) => {
                self.rows.shared_keys.forget_rows();
                send_truncates(&mut self.relations, capture, out, &source, &oids)?;
            }
            WalChange::Message { prefix, content } => self.messages.send(capture, out, &source, prefix, content)?,
        }
        self.offset.xid = transaction.xid;
        self.offset.sent = Some(transaction.read.max(transaction.sent));
        self.offset.micros = transaction.micros;
        self.offset.last_event = Some(LastEvent::Commit(transaction.commit));
        Ok(())
    }
}

fn outside_transaction() -> SqlError {
    SqlError::protocol("a change came outside a transaction")
}

fn send_truncates(
    relations: &mut Relations,
    capture: &mut Capture,
    out: &mut SourceBatch,
    source: &SourceInfo<'_>,
    oids: &[u32],
) -> Result<()> {
    for (oid, is_whole) in relations.truncated_topics(capture, oids)? {
        let Some(CapturedRelation { decoder, .. }) = relations.get(oid)? else { continue };
        capture.events.forget_chunk(|table| table == decoder.table.name);
        if is_whole {
            let block = source.encode(capture, Some(&decoder.definition.info));
            capture.events.send(out, &decoder.table, Change::Truncate, &[&block])?;
        } else if !capture.events.skips("t") && !capture.events.is_repeating {
            // No event can say that only a partition was emptied.
            capture.followed_tables.add_backfill(decoder.definition.info.oid, Backfill::Replacement);
        }
    }
    Ok(())
}
