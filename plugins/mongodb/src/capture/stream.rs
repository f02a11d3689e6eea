//! Reads the change stream.

use ferrule_lib_bson::{Document, Item, JsonWriter, Layout, Mode, Raw};
use ferrule_lib_capture_driver::{SnapshotQueue, StreamStep};
use ferrule_lib_common::counters;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;

use super::events::{Change, Events};
use super::offset::Offset;
use super::settings::CaptureSettings;
use crate::client::{Connection, Cursor, MongoError, MongoResult};

/// An event has at most two documents and an update, of 16 MB each.
const MAX_EVENT_BYTES: usize = 64 << 20;
const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct Stream {
    connection: Connection,
    cursor: Cursor,
    /// The members so far of an event that came split.
    fragments: Document,
    fragment_bytes: usize,
    /// When the server last sent an event, or was last asked for its role.
    checked_at: Duration,
    lag_ms: u64,
}

/// What an event acts on.
pub struct Receiver<'a> {
    pub settings: &'a CaptureSettings,
    pub events: &'a mut Events,
    pub queue: &'a mut SnapshotQueue,
    pub offset: &'a mut Offset,
    pub out: &'a mut SourceBatch,
}

impl Stream {
    pub fn new(connection: Connection, cursor: Cursor) -> Self {
        Self {
            connection,
            cursor,
            fragments: Document::default(),
            fragment_bytes: 0,
            checked_at: runtime::monotonic(),
            lag_ms: 0,
        }
    }

    /// A primary that is cut off from the others goes on answering, with nothing new.
    pub fn has_lost_its_role(&mut self) -> MongoResult<bool> {
        if runtime::monotonic() < self.checked_at + ROLE_CHECK_INTERVAL {
            return Ok(false);
        }
        self.checked_at = runtime::monotonic();
        Ok(!self.connection.is_still_fit()?)
    }

    pub fn poll(&mut self, receiver: &mut Receiver<'_>, max_wait: Duration) -> MongoResult<StreamStep> {
        let has_batch = self.cursor.fill(&mut self.connection, max_wait)?;
        let is_idle = has_batch && self.cursor.is_batch_taken();
        receiver.events.read_clock();
        let mut last_change_ms = None;
        while !receiver.out.is_full()
            && let Some(event) = self.cursor.next()
        {
            let Some(split) = event.get("splitEvent").and_then(Item::nested) else {
                last_change_ms = receiver.take(event)?;
                continue;
            };
            self.fragment_bytes += event.as_bytes().len();
            if self.fragment_bytes > MAX_EVENT_BYTES {
                return Err(MongoError::protocol(format!("an event of over {MAX_EVENT_BYTES} bytes")));
            }
            // The token of the last fragment replaces those of the others.
            self.fragments.extend(Document::read(event)?);
            if split.integer("fragment") == split.integer("of") {
                self.fragment_bytes = 0;
                let whole = std::mem::take(&mut self.fragments).to_bytes()?;
                last_change_ms = receiver.take(Raw::new(&whole)?)?;
            }
        }
        if let Some(millis) = last_change_ms {
            self.checked_at = runtime::monotonic();
            self.lag_ms = runtime::now_ms().saturating_sub(millis).max(0) as u64;
        }
        if self.cursor.is_batch_taken() && self.fragments.is_empty() {
            if let Some(token) = self.cursor.resume_token().filter(|_| has_batch) {
                receiver.offset.move_to(token);
            }
            if is_idle {
                self.lag_ms = 0;
                receiver.events.end_transaction(receiver.out)?;
            }
        }
        // The server ends a stream whose collection or database was dropped or renamed.
        if self.cursor.has_ended() {
            return Ok(StreamStep::Replan);
        }
        Ok(StreamStep::Continue { lag_ms: self.lag_ms })
    }
}

fn namespace(parts: Raw<'_>) -> String {
    [parts.text("db").unwrap_or_default(), ".", parts.text("coll").unwrap_or_default()].concat()
}

impl Receiver<'_> {
    /// Returns when the server made the change.
    fn take(&mut self, event: Raw<'_>) -> MongoResult<Option<i64>> {
        let mut change = Change::default();
        let mut token = None;
        let mut kind = "";
        let mut own = Raw::EMPTY;
        for element in event.iter() {
            match element? {
                (b"_id", value) => token = value.nested(),
                (b"operationType", value) => kind = value.text().unwrap_or_default(),
                (b"ns", Item::Document(parts)) => own = parts,
                (b"documentKey", value) => change.key = value.nested(),
                (b"fullDocument", value) => change.after = value.nested(),
                (b"fullDocumentBeforeChange", value) => change.before = value.nested(),
                (b"updateDescription", value) => change.update = value.nested(),
                (b"clusterTime", value) => change.time = value.timestamp(),
                (b"wallTime", Item::DateTime(millis)) => change.wall_ms = Some(millis),
                (b"lsid", value) => change.session = value.nested(),
                (b"txnNumber", value) => change.transaction_number = value.integer(),
                _ => {}
            }
        }
        let token = token.ok_or_else(|| MongoError::protocol("an event has no resume token"))?;
        let millis = change.millis();
        match kind {
            "insert" => self.send(own, Change { op: "c", ..change })?,
            "update" | "replace" => self.send(own, Change { op: "u", ..change })?,
            "delete" => self.send(own, Change { op: "d", ..change })?,
            "rename" | "drop" => self.follow(&namespace(own), &namespace(event.nested("to"))),
            "" => return Err(Error::fatal("an event has no operationType. Keep it in cursor.pipeline").into()),
            _ => {}
        }
        self.offset.move_to(token);
        Ok(millis)
    }

    fn send(&mut self, parts: Raw<'_>, change: Change<'_>) -> Result<()> {
        if parts == Raw::EMPTY {
            return Err(Error::fatal("an event has no ns. Keep it in cursor.pipeline"));
        }
        let Some(collection) = self.events.collection(&namespace(parts))? else { return Ok(()) };
        let is_signal = change.op == "c" && self.settings.signal_collection.as_ref() == Some(&collection.namespace);
        if let Some(document) = change.after.filter(|_| is_signal && self.settings.reads_signals) {
            self.take_signal(document)?;
        }
        if self.settings.rules.skips(change.op) {
            counters::add(
                "operations_skipped",
                1,
                Level::Info,
                format_args!("skipped.operations leaves out an event with op={}", change.op),
            );
            return Ok(());
        }
        self.events.send(self.out, &collection, &change)
    }

    fn take_signal(&mut self, document: Raw<'_>) -> Result<()> {
        let writer = JsonWriter { mode: Mode::Relaxed, layout: Layout::Compact, has_java_faults: true };
        let mut signal: Json = writer.to_text(&Document::read(document)?.into())?.parse().unwrap_or_default();
        if let Some(id) = signal["_id"]["$oid"].as_str().or(signal["_id"].as_str()) {
            signal["id"] = id.into();
        }
        if let Err(error) = self.queue.signal(&signal) {
            runtime::count("signals_refused", 1);
            runtime::log(Level::Warn, format!("in the signal collection, {error}"));
        }
        Ok(())
    }

    /// No event carries the documents of a collection that is renamed, as the result of `$out` is.
    fn follow(&mut self, old_name: &str, new_name: &str) {
        if self.settings.captures(old_name) {
            let what = format_args!("{old_name} was dropped or renamed, for which no events are sent");
            counters::add("collections_dropped", 1, Level::Warn, what);
        }
        if new_name != "." && self.settings.captures(new_name) && self.settings.rules.is_strict {
            self.queue.require([new_name.into()]);
        }
    }
}
