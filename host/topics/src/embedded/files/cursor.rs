//! Reads a partition's records.

use std::fs::File;
use std::io;
use std::sync::Arc;

use ferrule_model::Batch;
use ferrule_model::plugin::TopicPartition;

use super::frame::{self, Header};
use super::log::segment_path;
use super::partition::Partition;
use crate::api::Fetched;
use crate::error::Result;

/// A place in a partition. A clone is cheap, so a read that is cancelled moves nothing.
#[derive(Clone)]
pub struct Cursor {
    pub partition: Arc<Partition>,
    pub next_offset: i64,
    segment: Option<OpenSegment>,
    frame: Option<OpenFrame>,
}

#[derive(Clone)]
struct OpenSegment {
    first_offset: i64,
    file: Arc<File>,
    /// The next frame starts at this byte.
    position: u64,
}

#[derive(Clone)]
struct OpenFrame {
    body: Arc<Vec<u8>>,
    /// This many bytes of the body have been read.
    at: usize,
    end_offset: i64,
}

impl Cursor {
    pub fn new(partition: Arc<Partition>, next_offset: i64) -> Self {
        Self { partition, next_offset, segment: None, frame: None }
    }

    /// Gives the offset of the first record from that time on, or `before` if that is less. Times have no order, so this reads
    /// from the start. This call blocks.
    pub fn first_since(partition: Arc<Partition>, time_ms: i64, before: i64) -> Result<i64> {
        let mut cursor = Self::new(partition, 0);
        loop {
            cursor.next_offset = cursor.next_offset.max(cursor.partition.bounds().start);
            if cursor.next_offset >= before.min(cursor.partition.bounds().end) {
                return Ok(before);
            }
            let mut fetched = Fetched::default();
            cursor.read(&mut fetched, |fetched| fetched.is_full(usize::MAX))?;
            if let Some(index) = fetched.batch.records.iter().position(|record| record.timestamp >= time_ms) {
                return Ok(fetched.offsets[index].min(before));
            }
            // Retention may remove the frame that it is in.
            cursor.frame = None;
        }
    }

    /// Adds records until `enough` or the end. Stops short if retention has removed them. This call blocks.
    pub fn read(&mut self, out: &mut Fetched, enough: impl Fn(&Fetched) -> bool) -> Result<()> {
        let partition = self.partition.clone();
        let TopicPartition { topic, partition: number } = &partition.name;
        while !enough(out) {
            let OpenFrame { body, at, end_offset } = match self.frame.take() {
                Some(frame) => frame,
                None => match self.load_frame() {
                    Ok(Some(frame)) => frame,
                    Err(error) if self.next_offset >= partition.bounds().start => {
                        return Err(partition.failure("read", &error));
                    }
                    Ok(None) | Err(_) => break,
                },
            };
            let mut rest = &body[at..];
            while self.next_offset < end_offset && !enough(out) {
                let decoded = frame::decode(&mut rest, topic, *number, &mut out.batch)
                    .filter(|()| rest.is_empty() == (self.next_offset + 1 == end_offset));
                decoded.ok_or_else(|| partition.failure("read", &malformed()))?;
                out.offsets.push(self.next_offset);
                self.next_offset += 1;
            }
            let at = body.len() - rest.len();
            self.frame = (at < body.len()).then_some(OpenFrame { body, at, end_offset });
        }
        Ok(())
    }

    /// Opens the frame that holds the next offset, at that record.
    fn load_frame(&mut self) -> io::Result<Option<OpenFrame>> {
        let log = &self.partition.log;
        let wanted = self.next_offset;
        let (segment, end) = {
            let extent = log.extent.lock();
            let later = extent.segments.partition_point(|segment| segment.first_offset <= wanted);
            let end = extent.segments.get(later).map_or(extent.end, |next| next.first_offset);
            (later.checked_sub(1).filter(|_| wanted < end).map(|at| extent.segments[at]), end)
        };
        let Some(segment) = segment else { return Ok(None) };
        let open = match self.segment.take() {
            Some(open) if open.first_offset == segment.first_offset => open,
            _ => {
                let file = File::open(segment_path(log.folder(), segment.first_offset))?;
                OpenSegment { first_offset: segment.first_offset, file: file.into(), position: 0 }
            }
        };
        let OpenSegment { file, position, .. } = self.segment.insert(open);
        loop {
            let start = *position;
            let header = Header::read(file, *position)?;
            *position += header.frame_len();
            if header.first_offset > wanted || header.end_offset() > end || *position > segment.size {
                return Err(frame::damaged(start));
            } else if header.end_offset() > wanted {
                let body = header.read_body(file, start)?;
                let mut rest = &body[..];
                let mut passed = Batch::default();
                for _ in header.first_offset..wanted {
                    frame::decode(&mut rest, "", 0, &mut passed).ok_or_else(malformed)?;
                }
                let at = body.len() - rest.len();
                return Ok(Some(OpenFrame { body: body.into(), at, end_offset: header.end_offset() }));
            }
        }
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a frame does not hold the records that it counts. Restore its file")
}
