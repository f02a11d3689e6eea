//! Follows the log's transactions, and keeps the offset from which exactly the rest would be read.

use bytes::Bytes;

use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use uuid::Uuid;

use super::Query;
use super::log::{FORMAT_DESCRIPTION, Header, Log, ROTATE, inflate};
use crate::gtids::{Gtid, Gtids};
use crate::offset::{Offset, Place, Sent};
use crate::server::Server;
use crate::settings::Settings;
use crate::wire::{Input, Malformed, Parsed, bit};

const IGNORABLE: u16 = 0x80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// Of part of a JSON value.
    PartialUpdate,
}

pub enum Entry {
    Begin,
    Commit,
    Rollback,
    Statement(Query),
    TableMap(Bytes),
    Rows {
        table: u64,
        operation: Operation,
        has_all_columns: bool,
        rows: Bytes,
    },
    /// The statement behind the rows that follow.
    Annotation(Bytes),
    /// What it may stand for.
    Unreadable(String),
    Nothing,
}

pub struct Transaction {
    pub start: Place,
    pub thread: Option<u32>,
    /// Its rows are logged before it is known whether they are committed.
    pub is_xa: bool,
    /// Those that are done.
    pub events: u64,
    sent_before: Sent,
}

pub struct Reader {
    log: Log,
    pub offset: Offset,
    /// Where the reading is to end.
    goal: Option<Offset>,
    /// Of the current entry.
    pub header: Header,
    pub gtid: Option<Gtid>,
    pub transaction: Option<Transaction>,
    committed_micros: Option<i64>,
    /// From a GTID to the end of what it stands for.
    is_in_group: bool,
    ends_group: bool,
    /// Whether the entry is one of those that an offset counts.
    counts: bool,
    pub bytes_read: usize,
}

impl Reader {
    pub fn open(settings: &Settings, offset: &Offset, goal: Option<Offset>) -> Result<Self> {
        let mut server = Server::connect(settings)?;
        let gtids = server.usable_gtids(settings, offset)?;

        // By its file, MySQL may start after a transaction's GTID. The next file names them all again.
        let known = if gtids.is_some() { gtids.clone() } else { server.mariadb_gtids(&offset.place)? };
        let log = Log::open(server, settings, &offset.place, gtids.as_ref())?;
        Ok(Self {
            log,
            offset: Offset { gtids: known, ..offset.clone() },
            goal,
            header: Header::default(),
            gtid: None,
            transaction: None,
            committed_micros: None,
            is_in_group: false,
            ends_group: false,
            counts: false,
            bytes_read: 0,
        })
    }

    pub fn has_reached_goal(&self) -> bool {
        !self.is_in_group && self.goal.as_ref().is_some_and(|goal| self.offset.covers(goal))
    }

    pub fn micros(&self) -> i64 {
        self.committed_micros.unwrap_or(i64::from(self.header.seconds) * 1_000_000)
    }

    /// Whether the current entry was dealt with before a restart.
    pub fn is_repeat(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.events < open.sent_before.events)
    }

    /// Likewise for one of its rows.
    #[inline]
    pub fn is_repeated_row(&self, row: u64) -> bool {
        self.transaction
            .as_ref()
            .is_some_and(|open| (open.events, row) < (open.sent_before.events, open.sent_before.rows))
    }

    /// Call `done` before the next. `None` after `wait`, or sooner.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Entry>> {
        let Some((header, body)) = self.log.next(wait)? else { return Ok(None) };
        (self.header, self.counts, self.ends_group) = (header, true, false);
        self.bytes_read += 100 + body.len();
        Ok(Some(self.classify(body)?))
    }

    fn classify(&mut self, body: Bytes) -> Parsed<Entry> {
        use Operation::{Delete, Insert, PartialUpdate, Update};
        let kind = self.header.kind;
        Ok(match kind {
            2 | 18 | 165 => self.query(Query::parse(&body, if kind == 18 { 13 } else { 0 }, kind == 165)?),
            // An XID, or the end of an XA transaction's first phase.
            16 | 38 => self.end(Entry::Commit),
            19 => Entry::TableMap(body),
            23..=25 | 30..=32 | 39 | 166..=168 => {
                let first = [166, 30, 23].into_iter().find(|first| kind >= *first).unwrap_or(kind);
                rows(
                    &body,
                    [Insert, Update, Delete].get(usize::from(kind - first)).copied().unwrap_or(PartialUpdate),
                    first == 30,
                    first == 166,
                )?
            }
            29 => Entry::Annotation(body.slice(body.len().min(1)..)),
            // MariaDB sends it only if it is asked to, so counting it would tie an offset to the config.
            160 => (self.counts = false, Entry::Annotation(body)).1,
            33 | 34 | 42 => self.mysql_gtid(kind, Input(&body))?,
            162 => self.mariadb_gtid(Input(&body))?,
            35 => {
                self.offset.gtids = self.offset.gtids.take().or_else(|| Gtids::decoded(&body));
                Entry::Nothing
            }
            26 => Entry::Unreadable("the server has logged an incident, so changes may be missing".into()),
            3 | ROTATE | 5 | 9 | 11 | 13 | 14 | FORMAT_DESCRIPTION | 17 | 28 | 36 | 37 | 161 | 163 | 164 => {
                Entry::Nothing
            }
            _ if self.header.flags & IGNORABLE != 0 => Entry::Nothing,
            _ => Entry::Unreadable(format!("an event has the unknown type {kind}")),
        })
    }

    fn query(&mut self, query: Query) -> Entry {
        match &query.sql[..] {
            b"COMMIT" => self.end(Entry::Commit),
            b"ROLLBACK" => self.end(Entry::Rollback),
            sql if sql == b"BEGIN" || sql.starts_with(b"XA START") => self.begin(Some(query.thread), sql != b"BEGIN"),
            _ if self.transaction.is_none() => self.end(Entry::Statement(query)),
            _ => Entry::Statement(query),
        }
    }

    fn begin(&mut self, thread: Option<u32>, is_xa: bool) -> Entry {
        // After a failover another transaction may come first, and then none of it may be left out.
        let (start, sent) = (self.header.start.clone(), self.offset.sent);
        let is_same = start == self.offset.place && sent.is_compressed == self.header.is_compressed;
        self.transaction = Some(Transaction {
            start,
            thread,
            is_xa,
            events: 0,
            sent_before: if is_same { sent } else { Sent::default() },
        });
        self.is_in_group = true;
        Entry::Begin
    }

    fn end(&mut self, entry: Entry) -> Entry {
        self.ends_group = true;
        entry
    }

    fn mysql_gtid(&mut self, kind: u8, mut input: Input<'_>) -> Parsed<Entry> {
        const HAS_ORIGINAL: u64 = 1 << 55;
        (self.is_in_group, self.gtid, self.committed_micros) = (true, None, None);
        if kind != 33 {
            if self.offset.gtids.take().is_some() {
                runtime::log(
                    Level::Warn,
                    "a transaction has a tagged GTID or none, so the offset is a file and a position again",
                );
            }
            return Ok(Entry::Nothing);
        }
        let (_flags, source) = (input.byte()?, Uuid::from_slice(input.take(16)?).map_err(|_| Malformed)?);
        self.gtid = Some(Gtid::MySql { source, number: input.number(8)? });
        // MySQL 5.7 has no times here.
        let immediate = input.take(17).and_then(|_| input.number(7)).unwrap_or(0);
        let original = if immediate & HAS_ORIGINAL == 0 { 0 } else { input.number(7)? };
        self.committed_micros =
            [original, immediate & !HAS_ORIGINAL].into_iter().find(|micros| *micros > 0).map(|micros| micros as i64);
        Ok(Entry::Nothing)
    }

    fn mariadb_gtid(&mut self, mut input: Input<'_>) -> Parsed<Entry> {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 0x40;
        let (number, domain, flags) = (input.number(8)?, input.number(4)? as u32, input.byte()?);
        (self.is_in_group, self.gtid) = (true, Some(Gtid::MariaDb { domain, server: self.header.server_id, number }));
        Ok(if flags & STANDALONE == 0 { self.begin(None, flags & PREPARED_XA != 0) } else { Entry::Nothing })
    }

    /// The current entry's rows are dealt with up to and with this one.
    #[inline]
    pub fn row_done(&mut self, row: u64) {
        if self.transaction.is_some() && !self.is_repeated_row(row) {
            self.offset.sent.rows = row + 1;
        }
    }

    pub fn done(&mut self) {
        let (Header { end, is_compressed, server_id, seconds, .. }, offset) = (&self.header, &mut self.offset);
        match (&mut self.transaction, end) {
            (_, Some(end)) if self.ends_group => {
                (offset.place, offset.sent) = (end.clone(), Sent::default());
                offset.gtids.iter_mut().zip(self.gtid.take()).for_each(|(gtids, gtid)| gtids.add(gtid));
                (self.transaction, self.is_in_group, self.committed_micros) = (None, false, None);
            }
            (Some(open), _) => {
                open.events += u64::from(self.counts);
                if !self.counts || open.events <= open.sent_before.events {
                    return;
                }
                (offset.place, offset.sent) =
                    (open.start.clone(), Sent { events: open.events, rows: 0, is_compressed: *is_compressed });
            }
            // When it goes by GTIDs, the server starts at the top of a file.
            (None, Some(end)) if !self.is_in_group && end.order(&offset.place).is_gt() => {
                (offset.place, offset.sent) = (end.clone(), Sent::default())
            }
            _ => return,
        }
        (offset.server_id, offset.seconds) = (*server_id, (*seconds).into());
    }
}

fn rows(body: &Bytes, operation: Operation, has_extra_data: bool, is_compressed: bool) -> Parsed<Entry> {
    let mut input = Input(body);
    let (table, _flags) = (input.number(6)?, input.take(2)?);
    let extra_len = if has_extra_data { input.number(2)?.saturating_sub(2) } else { 0 };
    let (_, columns, mut has_all_columns) = (input.take(extra_len as usize)?, input.packed()? as usize, true);
    for _ in 0..if matches!(operation, Operation::Insert | Operation::Delete) { 1 } else { 2 } {
        let present = input.take(columns.div_ceil(8))?;
        has_all_columns &= (0..columns).all(|column| bit(present, column));
    }
    let rows = if is_compressed { inflate(input.0)?.into() } else { body.slice_ref(input.0) };
    Ok(Entry::Rows { table, operation, has_all_columns, rows })
}
