//! Reads whole collections in the order of their `_id`s, so that the first snapshot resumes after the last one sent.
//!
//! The stream's start is fixed before the first read. So it repeats each change that a read may have missed.

use std::collections::VecDeque;
use std::rc::Rc;

use ferrule_lib_bson::{Bson, Document, Raw};
use ferrule_lib_capture_driver::{Marker, report_collection};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::{Part, Progress};

use super::catalogue;
use super::events::{Change, Collection, Events};
use super::state::{ScanPosition, Scans};
use crate::client::{Connection, Cursor};

const MAX_WAIT: Duration = Duration::from_secs(5);
const FIRST_BATCH_SIZE: i32 = 100;

pub struct Planned {
    pub collection: Rc<Collection>,
    pub filter: Document,
    pub is_view: bool,
    pub position: ScanPosition,
}

struct Scan {
    planned: Planned,
    cursor: Cursor,
    total: Option<u64>,
    /// The query starts at the last `_id` that was sent, whose document must not be sent again.
    repeated_id: Option<Bson>,
}

/// A document as it was read, and how many of its collection have been read with it.
#[derive(Default)]
struct Read {
    collection: Option<Rc<Collection>>,
    document: Vec<u8>,
    count: u64,
}

pub struct Snapshot {
    connection: Connection,
    /// Every read sees all that was written until this time.
    time: u64,
    waiting: VecDeque<Planned>,
    scan: Option<Scan>,
    sender: Sender,
}

/// Holds each document back until the next has come, since the last one is marked.
#[derive(Default)]
struct Sender {
    held: Read,
    sent: Read,
    total: u64,
}

impl Planned {
    fn report(&self, state: &str, total: Option<u64>) {
        let done = self.position.done;
        let total = if state == "complete" { Some(done) } else { total.map(|total| total.max(done)) };
        report_collection(Part { name: self.collection.namespace.clone(), state: state.into(), done, total });
    }
}

impl Snapshot {
    pub fn new(mut connection: Connection, mut planned: Vec<Planned>) -> Result<Self> {
        planned.iter().for_each(|one| one.report(if one.position.is_complete { "complete" } else { "waiting" }, None));
        let sender = Sender { total: planned.iter().map(|one| one.position.done).sum(), ..Sender::default() };
        planned.retain(|one| !one.position.is_complete);
        Ok(Self {
            time: catalogue::cluster_time(&mut connection)?,
            connection,
            waiting: planned.into(),
            scan: None,
            sender,
        })
    }

    /// Returns true once every document is sent.
    pub fn poll(&mut self, events: &mut Events, scans: &mut Scans, out: &mut SourceBatch) -> Result<bool> {
        let result = self.read(events, scans, out);
        // The records before an error are delivered too.
        self.sender.note_position(scans, false)?;
        runtime::report(Progress { phase: "snapshot".into(), done: Some(self.sender.total), ..Progress::default() });
        result
    }

    fn read(&mut self, events: &mut Events, scans: &mut Scans, out: &mut SourceBatch) -> Result<bool> {
        let Some(scan) = &mut self.scan else {
            let Some(planned) = self.waiting.pop_front() else {
                events.read_clock();
                self.sender.send_held(events, scans, out, Marker::Last)?;
                return Ok(true);
            };
            self.scan = Some(self.begin(planned)?);
            return self.read(events, scans, out);
        };
        scan.cursor.fill(&mut self.connection, MAX_WAIT)?;
        events.read_clock();
        while !out.is_full()
            && let Some(document) = scan.cursor.next()
        {
            if let Some(id) = scan.repeated_id.take()
                && document.get("_id").map(Bson::read).transpose()? == Some(id)
            {
                continue;
            }
            self.sender.send_held(events, scans, out, Marker::Within)?;
            scan.planned.position.done += 1;
            self.sender.hold(&scan.planned, document);
        }
        scan.planned.report(if scan.cursor.has_ended() { "complete" } else { "running" }, scan.total);
        self.scan.take_if(|scan| scan.cursor.has_ended());
        Ok(false)
    }

    fn begin(&mut self, mut planned: Planned) -> Result<Scan> {
        let (database, name) = planned.collection.database_and_name();
        let mut find = catalogue::find(name, planned.filter.clone(), self.time).with("batchSize", FIRST_BATCH_SIZE);
        let mut total = None;
        if planned.is_view {
            planned.position = ScanPosition::default();
        } else {
            find = catalogue::in_order(find, planned.position.last_id.clone());
            total = catalogue::estimated_count(&mut self.connection, &planned.collection.namespace)?;
        }
        let reply = self.connection.run(database, find)?;
        let cursor = Cursor::new(&mut self.connection, reply, None)?;
        Ok(Scan { repeated_id: planned.position.last_id.take(), planned, cursor, total })
    }
}

impl Sender {
    fn hold(&mut self, planned: &Planned, document: Raw<'_>) {
        self.held.collection = Some(planned.collection.clone());
        self.held.count = planned.position.done;
        document.as_bytes().clone_into(&mut self.held.document);
    }

    fn send_held(
        &mut self,
        events: &mut Events,
        scans: &mut Scans,
        out: &mut SourceBatch,
        marker: Marker,
    ) -> Result<()> {
        let Some(collection) = &self.held.collection else { return Ok(()) };
        events.send(out, collection, &Change::read(Raw::new(&self.held.document)?, marker))?;
        if self.sent.collection.as_ref().is_some_and(|earlier| !Rc::ptr_eq(earlier, collection)) {
            self.note_position(scans, true)?;
        }
        std::mem::swap(&mut self.sent, &mut self.held);
        self.held.collection = None;
        self.total += 1;
        Ok(())
    }

    fn note_position(&self, scans: &mut Scans, is_complete: bool) -> Result<()> {
        let Some(collection) = &self.sent.collection else { return Ok(()) };
        let last_id = Raw::new(&self.sent.document)?.get("_id").map(Bson::read).transpose()?;
        scans.set(&collection.namespace, ScanPosition { last_id, done: self.sent.count, is_complete })
    }
}
