//! The format of a segment file: a run of frames, each written and synced as one.
//!
//! A frame's header is `FRL1`, the body's length (u32), the first offset (i64), the record count (u32),
//! the body's CRC-32 and the CRC-32 of the header so far. A record is its timestamp (i64), key, value,
//! header count (u32), and each header's name and value. Bytes follow their length (i32, -1 for null).
//! Numbers are big-endian.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ferrule_model::batch::{Encoding, Record};
use ferrule_model::{Batch, Datum};

/// The last byte is the format's version.
const MAGIC: &[u8; 4] = b"FRL1";
pub const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub body_len: u32,
    pub first_offset: i64,
    pub count: u32,
    body_crc: u32,
}

impl Header {
    pub fn describe(body: &[u8], first_offset: i64, count: u32) -> Self {
        Self { body_len: body.len() as u32, first_offset, count, body_crc: crc32fast::hash(body) }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let len = self.body_len.to_be_bytes();
        let count = self.count.to_be_bytes();
        let crc = self.body_crc.to_be_bytes();
        let mut bytes = [MAGIC, &len, &self.first_offset.to_be_bytes()[..], &count, &crc].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(MAGIC)?;
        let header = Self {
            body_len: u32::from_be_bytes(take(rest)?),
            first_offset: i64::from_be_bytes(take(rest)?),
            count: u32::from_be_bytes(take(rest)?),
            body_crc: u32::from_be_bytes(take(rest)?),
        };
        (take(rest)? == crc32fast::hash(&bytes[..HEADER_BYTES - 4]).to_be_bytes()).then_some(header)
    }

    pub fn read(file: &File, position: u64) -> io::Result<Self> {
        let mut bytes = [0; HEADER_BYTES];
        match file.read_exact_at(&mut bytes, position) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ if is_of_another_version(&bytes) => Err(io::Error::other("it has a newer format. Run a newer Ferrule")),
            read => read.ok().and(Self::parse(&bytes)).ok_or_else(|| damaged(position)),
        }
    }

    pub fn read_body(self, file: &File, position: u64) -> io::Result<Vec<u8>> {
        let mut body = vec![0; self.body_len as usize];
        file.read_exact_at(&mut body, position + HEADER_BYTES as u64)?;
        if self.matches(&body) { Ok(body) } else { Err(damaged(position)) }
    }

    pub fn matches(self, body: &[u8]) -> bool {
        crc32fast::hash(body) == self.body_crc
    }

    pub fn frame_len(self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.body_len)
    }

    pub fn end_offset(self) -> i64 {
        self.first_offset.saturating_add(self.count.into())
    }
}

pub fn is_of_another_version(bytes: &[u8]) -> bool {
    matches!(bytes, [b'F', b'R', b'L', version @ b'0'..=b'9', ..] if *version != MAGIC[3])
}

pub fn damaged(position: u64) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the frame at byte {position} is damaged"))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

pub fn encode(record: Record<'_>, now_ms: i64, body: &mut Vec<u8>) {
    fn put(datum: Datum<'_>, body: &mut Vec<u8>) {
        let len = if datum.encoding == Encoding::Null { -1 } else { datum.bytes.len() as i32 };
        body.extend_from_slice(&len.to_be_bytes());
        body.extend_from_slice(datum.bytes);
    }
    body.extend_from_slice(&record.timestamp().unwrap_or(now_ms).to_be_bytes());
    put(record.key(), body);
    put(record.value(), body);
    body.extend_from_slice(&(record.headers().len() as u32).to_be_bytes());
    for (name, value) in record.headers() {
        put(Datum::bytes(name), body);
        put(value, body);
    }
}

/// Moves the next record from `body` to `out`.
pub fn decode(body: &mut &[u8], topic: &str, partition: i32, out: &mut Batch) -> Option<()> {
    fn get<'a>(body: &mut &'a [u8]) -> Option<Datum<'a>> {
        match usize::try_from(i32::from_be_bytes(take(body)?)) {
            Ok(len) => body.split_off(..len).map(Datum::bytes),
            Err(_) => Some(Datum::NULL),
        }
    }
    let timestamp = i64::from_be_bytes(take(body)?);
    let key = out.add_datum(get(body)?);
    let value = out.add_datum(get(body)?);
    let record = out.push(topic, key, value);
    record.partition = partition;
    record.timestamp = timestamp;
    for _ in 0..u32::from_be_bytes(take(body)?) {
        let name = get(body)?;
        let value = out.add_datum(get(body)?);
        out.push_header(name.bytes, value);
    }
    Some(())
}
