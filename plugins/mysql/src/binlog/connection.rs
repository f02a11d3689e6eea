//! The replica's connection. It yields the log's events, checked, decompressed and with their coordinates.

use std::io::{Cursor, Read};

use bytes::{Buf, Bytes};
use ferrule_lib_sql::{Client, MySqlClient};
use ferrule_sdk::prelude::*;

use super::event::EventHeader;
use super::event_type;
use crate::offset::gtids::Gtids;
use crate::offset::{Coordinates, FIRST_EVENT_POSITION};
use crate::server::Server;
use crate::wire::{Input, Malformed, Parsed, little};

const HEARTBEATS: [u8; 2] = [event_type::HEARTBEAT, event_type::HEARTBEAT_V2];
/// This flag marks an event that the server made up for the connection.
const ARTIFICIAL: u16 = 0x20;
const HEADER_BYTES: usize = 19;
const MAX_EVENT_BYTES: u64 = 1 << 30;
const COM_BINLOG_DUMP: u8 = 0x12;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
/// The server sends something this often, so that the client can tell a quiet log from a lost connection.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);
const TRANSACTION_ENDS: [u8; 5] = [
    event_type::QUERY,
    event_type::XID,
    event_type::XA_PREPARE,
    event_type::TRANSACTION_PAYLOAD,
    event_type::COMPRESSED_QUERY,
];
pub const ENDED: &str = "the server has ended its binlog connection";

/// How the connection presents itself to the server.
pub struct Replica {
    pub id: u32,
    /// MariaDB sends the statement behind each row change only if it is asked to.
    pub wants_queries: bool,
}

pub struct BinlogConnection {
    client: MySqlClient,
    next: Coordinates,
    has_checksums: bool,
    /// The rest of a compressed transaction.
    payload: Option<(Box<dyn Read>, EventHeader)>,
}

/// Returns the header, the event's length, and the position at which it says that the next event starts.
fn parse_header(bytes: &[u8]) -> Parsed<(EventHeader, u64, u64)> {
    let mut input = Input(bytes);
    let seconds = input.number(4)? as u32;
    let kind = input.byte()?;
    let server_id = input.number(4)? as u32;
    let len = input.number(4)?;
    let next = input.number(4)?;
    let flags = input.number(2)? as u16;
    Ok((EventHeader { kind, flags, seconds, server_id, ..EventHeader::default() }, len, next))
}

impl BinlogConnection {
    /// With `gtids`, the server finds the start by them and ignores `from`.
    pub fn open(mut server: Server, replica: Replica, from: &Coordinates, gtids: Option<&Gtids>) -> Result<Self> {
        let session = format!(
            "SET @master_binlog_checksum = @@global.binlog_checksum, @source_binlog_checksum = @@global.binlog_checksum, \
             @master_heartbeat_period = {0}, @source_heartbeat_period = {0}, @mariadb_slave_capability = 4",
            HEARTBEAT_PERIOD.as_nanos()
        );
        server.client.run(&session)?;
        let id = replica.id.to_le_bytes();
        let annotate = u16::from(server.is_mariadb && replica.wants_queries) << 1;
        let by_file = |file: &str, position: u32| {
            [&position.to_le_bytes()[..], &annotate.to_le_bytes(), &id, file.as_bytes()].concat()
        };
        match gtids {
            Some(Gtids::MySql(sources)) => {
                const THROUGH_GTID: u16 = 4;
                let set = Gtids::encode(sources);
                let mut request = THROUGH_GTID.to_le_bytes().to_vec();
                request.extend(id);
                // The file's name is empty.
                request.extend(0u32.to_le_bytes());
                request.extend(FIRST_EVENT_POSITION.to_le_bytes());
                request.extend((set.len() as u32).to_le_bytes());
                request.extend(set);
                server.client.send(COM_BINLOG_DUMP_GTID, &request)?;
            }
            Some(state) => {
                server.client.run(&format!("SET @slave_connect_state = '{state}', @slave_gtid_strict_mode = 0"))?;
                server.client.send(COM_BINLOG_DUMP, &by_file("", FIRST_EVENT_POSITION as u32))?;
            }
            None => {
                let too_far = |_| {
                    Error::fatal(format!(
                        "a replica cannot ask for {from}, past 4 GiB. Set the offset to the start of the next file"
                    ))
                };
                server
                    .client
                    .send(COM_BINLOG_DUMP, &by_file(&from.file, from.position.try_into().map_err(too_far)?))?;
            }
        }
        let has_checksums = server.variable("binlog_checksum") != "NONE";
        Ok(Self { client: server.client, next: from.clone(), has_checksums, payload: None })
    }

    /// Returns the next event's header and body. Returns `None` after `wait`, after a heartbeat, or when the worker
    /// interrupts.
    pub fn next(&mut self, wait: Duration) -> Result<Option<(EventHeader, Bytes)>> {
        if let Some(inner) = self.next_compressed()? {
            return Ok(Some(inner));
        }
        let Some(packet) = self.client.try_read(wait.min(HEARTBEAT_PERIOD))? else { return Ok(None) };
        if packet.first() != Some(&0) {
            return Err(Error::retriable(ENDED));
        }
        let (header, body) = self.check(packet.freeze().slice(1..))?;
        match header.kind {
            kind if HEARTBEATS.contains(&kind) => Ok(None),
            event_type::TRANSACTION_PAYLOAD => {
                self.payload = Some((decompress_transaction(body)?, header));
                Ok(self.next_compressed()?)
            }
            _ => Ok(Some((header, body))),
        }
    }

    fn check(&mut self, mut event: Bytes) -> Result<(EventHeader, Bytes)> {
        let (mut header, len, next) = parse_header(&event)?;
        // The format description says whether the other events have checksums, and always has room for its own.
        let is_description = header.kind == event_type::FORMAT_DESCRIPTION;
        let covered = event.len().saturating_sub(if self.has_checksums || is_description { 4 } else { 0 });
        if len != event.len() as u64 || covered < HEADER_BYTES {
            return Err(Malformed.into());
        } else if is_description {
            self.has_checksums = event[covered - 1] == 1;
        } else if self.has_checksums && u64::from(crc32fast::hash(&event[..covered])) != little(&event[covered..]) {
            return Err(Error::fatal(format!(
                "the event at {} fails its checksum. Check the binlog with mysqlbinlog",
                self.next
            )));
        }
        if self.has_checksums {
            header.checksum = little(&event[covered..]) as u32;
        } else if TRANSACTION_ENDS.contains(&header.kind) {
            header.checksum = crc32fast::hash(&event);
        }
        event.truncate(covered);
        event.advance(HEADER_BYTES);
        let is_in_log =
            header.flags & ARTIFICIAL == 0 && !HEARTBEATS.contains(&header.kind) && (next != 0 || !is_description);
        // The header's position wraps at 4 GiB, and newer MariaDB leaves it out inside a transaction.
        let expected = self.next.position.checked_add(len).ok_or(Malformed)?;
        let end = if next == 0 || next == expected & u64::from(u32::MAX) { expected } else { next };
        header.start = Coordinates { position: end.saturating_sub(len), file: self.next.file.clone() };
        if header.kind == event_type::ROTATE {
            let mut input = Input(&event);
            self.next = Coordinates { position: input.number(8)?, file: String::from_utf8_lossy(input.0).into() };
        } else if is_in_log {
            self.next.position = end;
        }
        header.end = is_in_log.then(|| self.next.clone());
        Ok((header, event))
    }

    fn next_compressed(&mut self) -> Parsed<Option<(EventHeader, Bytes)>> {
        let Some((events, outer)) = &mut self.payload else { return Ok(None) };
        let mut read = |len: u64| {
            let mut bytes = Vec::new();
            events.take(len).read_to_end(&mut bytes).map(|_| bytes).map_err(|_| Malformed)
        };
        let head = read(HEADER_BYTES as u64)?;
        if head.is_empty() {
            self.payload = None;
            return Ok(None);
        }
        let (inner, len, _) = parse_header(&head)?;
        let len = len.checked_sub(HEADER_BYTES as u64).filter(|len| *len < MAX_EVENT_BYTES).ok_or(Malformed)?;
        let body = Some(read(len)?).filter(|body| body.len() as u64 == len).ok_or(Malformed)?;
        Ok(Some((
            EventHeader {
                start: outer.start.clone(),
                end: outer.end.clone(),
                is_compressed: true,
                checksum: outer.checksum,
                ..inner
            },
            body.into(),
        )))
    }
}

fn decompress_transaction(body: Bytes) -> Parsed<Box<dyn Read>> {
    const COMPRESSION: u64 = 2;
    const ZSTD: u64 = 0;
    let mut input = Input(&body);
    let mut compression = None;
    while let field @ 1.. = input.packed()? {
        let value = Input(input.packed_bytes()?).packed();
        compression = compression.or(value.ok().filter(|_| field == COMPRESSION));
    }
    let events = Cursor::new(body.slice_ref(input.0));
    match compression {
        Some(ZSTD) => Ok(Box::new(ruzstd::decoding::StreamingDecoder::new(events).map_err(|_| Malformed)?)),
        _ => Ok(Box::new(events)),
    }
}

/// MariaDB's compression of one event's rows or statement.
pub fn inflate(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut input = Input(bytes);
    let mut inflated = Vec::new();
    let len_bytes = input.byte()? & 7;
    input.take(len_bytes.into())?;
    flate2::read::ZlibDecoder::new(input.0).take(MAX_EVENT_BYTES).read_to_end(&mut inflated).map_err(|_| Malformed)?;
    Ok(inflated)
}
