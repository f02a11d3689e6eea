//! Follows the log's transactions, and keeps the offset from which exactly the rest would be read.

use std::rc::Rc;

use bytes::Bytes;
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use uuid::Uuid;

use super::connection::{BinlogConnection, Replica};
use super::event::{Event, EventHeader, Operation, RowsEvent};
use super::event_type;
use super::query::QueryEvent;
use crate::offset::gtids::{Gtid, Gtids};
use crate::offset::{BinlogIdentity, Coordinates, Offset, TransactionProgress};
use crate::server::Server;
use crate::settings::Settings;
use crate::wire::{Input, Malformed, Parsed};

/// This flag marks an event that a replica may skip if it does not know the type.
const IGNORABLE: u16 = 0x80;
/// Each event counts as this many more bytes, so that many small ones also end a poll.
const COST_PER_EVENT: usize = 100;

pub struct Transaction {
    pub start: Coordinates,
    pub thread: Option<u32>,
    /// Its rows are logged before it is known whether they are committed.
    pub is_xa: bool,
    /// The number of its events that are done.
    pub events: u64,
    /// The bytes of rows in those events.
    row_bytes: u64,
    sent_before: TransactionProgress,
    /// `sent_before` is from another server's log, and it is not yet known that this log has the same events.
    is_unconfirmed: bool,
}

pub struct BinlogReader {
    connection: BinlogConnection,
    server: Rc<str>,
    /// Whether the offset's coordinates are in this server's log. After a failover they are not, until a transaction is
    /// read.
    is_offset_in_this_log: bool,
    /// When the file that is being read was created.
    file_created: u32,
    pub offset: Offset,
    /// Where the reading is to end.
    goal: Option<Offset>,
    /// The header of the current event.
    pub header: EventHeader,
    pub gtid: Option<Gtid>,
    pub transaction: Option<Transaction>,
    committed_micros: Option<i64>,
    /// Whether the reader is between a GTID and the end of the transaction or statement that it names.
    is_in_group: bool,
    ends_group: bool,
    /// Whether the current event is one of those that an offset counts.
    is_counted: bool,
    row_bytes: u64,
    pub bytes_read: usize,
}

impl BinlogReader {
    pub fn open(settings: &Settings, server_id: &Rc<str>, offset: &Offset, goal: Option<Offset>) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        server.check_is(server_id)?;
        let gtids = server.usable_gtids(settings, offset)?;

        // When asked by file, MySQL may start after a transaction's GTID, so the set is unknown until the next file
        // names it.
        let known = if gtids.is_some() { gtids.clone() } else { server.mariadb_gtids(&offset.coordinates)? };
        let known = known.or_else(|| offset.gtids.clone().filter(|gtids| *gtids == Gtids::EMPTY));
        let replica = Replica { id: settings.server_id, wants_queries: settings.includes_query };
        let connection = BinlogConnection::open(server, replica, &offset.coordinates, gtids.as_ref())?;
        Ok(Self {
            connection,
            server: server_id.clone(),
            is_offset_in_this_log: offset.identity.server.as_ref() == Some(server_id),
            file_created: 0,
            offset: Offset { gtids: known, ..offset.clone() },
            goal,
            header: EventHeader::default(),
            gtid: None,
            transaction: None,
            committed_micros: None,
            is_in_group: false,
            ends_group: false,
            is_counted: false,
            row_bytes: 0,
            bytes_read: 0,
        })
    }

    pub fn has_reached_goal(&self) -> bool {
        !self.is_in_group && self.goal.as_ref().is_some_and(|goal| self.offset.covers(goal))
    }

    pub fn micros(&self) -> i64 {
        self.committed_micros.unwrap_or(i64::from(self.header.seconds) * 1_000_000)
    }

    /// Whether the current event was handled before a restart.
    pub fn is_repeat(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.events < open.sent_before.events)
    }

    /// Whether this row of the current event was sent before a restart.
    #[inline]
    pub fn is_repeated_row(&self, row: u64) -> bool {
        self.transaction
            .as_ref()
            .is_some_and(|open| (open.events, row) < (open.sent_before.events, open.sent_before.rows))
    }

    /// Call `event_done` before the next call. Returns `None` after `wait`, or sooner.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Event>> {
        let Some((header, body)) = self.connection.next(wait)? else { return Ok(None) };
        self.header = header;
        self.is_counted = true;
        self.ends_group = false;
        self.bytes_read += COST_PER_EVENT + body.len();
        if self.header.kind == event_type::FORMAT_DESCRIPTION {
            self.enter_file()?;
        }
        let event = self.classify(body)?;
        self.confirm_repeats()?;
        self.row_bytes = if let Event::Rows(rows) = &event { rows.rows.len() as u64 } else { 0 };
        Ok(Some(event))
    }

    fn enter_file(&mut self) -> Result<()> {
        self.file_created = self.header.seconds;
        let is_offsets_file = self.is_offset_in_this_log && self.header.start.file == self.offset.coordinates.file;
        if is_offsets_file && ![0, self.file_created].contains(&self.offset.identity.file_created) {
            return Err(Error::retriable("the server's binlog has just been replaced"));
        }
        Ok(())
    }

    /// The events that were skipped, since they were sent from another server, must hold the same rows here. If they do
    /// not, the whole transaction is sent again.
    fn confirm_repeats(&mut self) -> Result<()> {
        let Some(open) = self.transaction.as_mut().filter(|open| open.is_unconfirmed) else { return Ok(()) };
        let has_passed_them = open.events == open.sent_before.events;
        if has_passed_them && open.row_bytes == open.sent_before.row_bytes {
            open.is_unconfirmed = false;
        } else if has_passed_them || self.ends_group {
            self.offset.sent = TransactionProgress::default();
            return Err(Error::retriable(
                "this server has logged the open transaction in another way, so it is sent again",
            ));
        }
        Ok(())
    }

    fn classify(&mut self, body: Bytes) -> Parsed<Event> {
        let kind = self.header.kind;
        if let Some(operation) = Operation::of_event(kind) {
            return RowsEvent::parse(kind, operation, &body).map(Event::Rows);
        }
        Ok(match kind {
            event_type::QUERY | event_type::EXECUTE_LOAD_QUERY | event_type::COMPRESSED_QUERY => {
                self.query(QueryEvent::parse(kind, self.header.seconds, &body)?)
            }
            event_type::XID | event_type::XA_PREPARE => self.end(Event::Commit),
            event_type::TABLE_MAP => Event::TableMap(body),
            event_type::ROWS_QUERY => Event::Annotation(body.slice(body.len().min(1)..)),
            event_type::ANNOTATE_ROWS => {
                // MariaDB sends it only if it is asked to, so counting it would tie an offset to the config.
                self.is_counted = false;
                Event::Annotation(body)
            }
            event_type::GTID | event_type::ANONYMOUS_GTID | event_type::TAGGED_GTID => {
                self.mysql_gtid(kind, Input(&body))?
            }
            event_type::MARIADB_GTID => self.mariadb_gtid(Input(&body))?,
            event_type::PREVIOUS_GTIDS => {
                if self.offset.gtids.is_none() {
                    self.offset.gtids = Gtids::decode(&body);
                }
                Event::Ignored
            }
            event_type::INCIDENT => {
                Event::Unreadable("the server has logged an incident, so changes may be missing".into())
            }
            _ if event_type::WITHOUT_EFFECT.contains(&kind) || self.header.flags & IGNORABLE != 0 => Event::Ignored,
            _ => Event::Unreadable(format!("an event has the unknown type {kind}")),
        })
    }

    fn query(&mut self, query: QueryEvent) -> Event {
        match &query.sql[..] {
            b"COMMIT" => self.end(Event::Commit),
            b"ROLLBACK" => self.end(Event::Rollback),
            sql if sql == b"BEGIN" || sql.starts_with(b"XA START") => {
                let is_xa = sql != b"BEGIN";
                self.begin(Some(query.thread), is_xa)
            }
            _ if self.transaction.is_none() => self.end(Event::Statement(query)),
            _ => Event::Statement(query),
        }
    }

    fn begin(&mut self, thread: Option<u32>, is_xa: bool) -> Event {
        // After a failover another transaction may come first, and then none of it may be left out.
        let start = self.header.start.clone();
        let sent = self.offset.sent;
        let is_same = if self.is_offset_in_this_log {
            start == self.offset.coordinates && sent.is_compressed == self.header.is_compressed
        } else {
            self.gtid.is_some() && self.gtid == self.offset.identity.open_gtid
        };
        self.transaction = Some(Transaction {
            start,
            thread,
            is_xa,
            events: 0,
            row_bytes: 0,
            sent_before: if is_same { sent } else { TransactionProgress::default() },
            is_unconfirmed: is_same && !self.is_offset_in_this_log,
        });
        self.is_in_group = true;
        Event::Begin
    }

    fn end(&mut self, event: Event) -> Event {
        self.ends_group = true;
        event
    }

    fn mysql_gtid(&mut self, kind: u8, mut input: Input<'_>) -> Parsed<Event> {
        const HAS_ORIGINAL: u64 = 1 << 55;
        self.is_in_group = true;
        self.gtid = None;
        self.committed_micros = None;
        if kind != event_type::GTID {
            if self.offset.gtids.take().is_some() {
                runtime::log(
                    Level::Warn,
                    "a transaction has a tagged GTID or none, so the offset is a file and a position again",
                );
            }
            return Ok(Event::Ignored);
        }
        let _flags = input.byte()?;
        let source = Uuid::from_slice(input.take(16)?).map_err(|_| Malformed)?;
        self.gtid = Some(Gtid::MySql { source, number: input.number(8)? });
        // MySQL 5.7 has no times here.
        let immediate = input.take(17).and_then(|_| input.number(7)).unwrap_or(0);
        let original = if immediate & HAS_ORIGINAL == 0 { 0 } else { input.number(7)? };
        self.committed_micros =
            [original, immediate & !HAS_ORIGINAL].into_iter().find(|micros| *micros > 0).map(|micros| micros as i64);
        Ok(Event::Ignored)
    }

    fn mariadb_gtid(&mut self, mut input: Input<'_>) -> Parsed<Event> {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 0x40;
        let number = input.number(8)?;
        let domain = input.number(4)? as u32;
        let flags = input.byte()?;
        self.is_in_group = true;
        self.gtid = Some(Gtid::MariaDb { domain, server: self.header.server_id, number });
        let is_xa = flags & PREPARED_XA != 0;
        Ok(if flags & STANDALONE == 0 { self.begin(None, is_xa) } else { Event::Ignored })
    }

    /// Notes that the current event's rows have been sent, up to and including this one.
    #[inline]
    pub fn row_done(&mut self, row: u64) {
        if self.transaction.is_some() && !self.is_repeated_row(row) {
            self.offset.sent.rows = row + 1;
        }
    }

    pub fn event_done(&mut self) {
        match (&mut self.transaction, &self.header.end) {
            (_, Some(end)) if self.ends_group => {
                self.move_to(end.clone(), TransactionProgress::default());
                self.offset.identity.last_event = Some(self.header.mark());
                if let Some(gtid) = self.gtid.take()
                    && let Some(gtids) = &mut self.offset.gtids
                {
                    gtids.add(gtid);
                }
                self.transaction = None;
                self.is_in_group = false;
                self.committed_micros = None;
            }
            (Some(open), _) => {
                open.events += u64::from(self.is_counted);
                open.row_bytes += self.row_bytes;
                if self.is_counted && open.events > open.sent_before.events {
                    let is_compressed = self.header.is_compressed;
                    let sent =
                        TransactionProgress { events: open.events, rows: 0, is_compressed, row_bytes: open.row_bytes };
                    let start = open.start.clone();
                    self.move_to(start, sent);
                    self.offset.identity.open_gtid = self.gtid;
                }
            }
            // The next file's identity comes only with its first event.
            (None, _) if self.header.kind == event_type::ROTATE => {}
            // When asked by GTIDs, the server starts at the top of a file, which may be before the offset.
            (None, Some(end))
                if self.is_offset_in_this_log && !self.is_in_group && end.order(&self.offset.coordinates).is_gt() =>
            {
                self.move_to(end.clone(), TransactionProgress::default())
            }
            _ => {}
        }
    }

    fn move_to(&mut self, coordinates: Coordinates, sent: TransactionProgress) {
        let offset = &mut self.offset;
        if !self.is_offset_in_this_log || coordinates.file != offset.coordinates.file {
            let server = Some(self.server.clone());
            offset.identity = BinlogIdentity { server, file_created: self.file_created, ..BinlogIdentity::default() };
            self.is_offset_in_this_log = true;
        }
        offset.identity.open_gtid = None;
        offset.coordinates = coordinates;
        offset.sent = sent;
        offset.server_id = self.header.server_id;
        offset.seconds = self.header.seconds.into();
    }
}
