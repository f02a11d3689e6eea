//! Growing sequences of bytes, which share one scratch file and a little memory.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use ferrule_sdk::http::Request;
use ferrule_sdk::model::bytes::append;
use ferrule_sdk::prelude::*;
use ferrule_sdk::requests::{self, StoredBody};
use ferrule_sdk::scratch::ScratchFile;

const BLOCK_BYTES: usize = 1 << 20;
/// Once all spools hold this much in memory, each writes to the file as soon as it has a small block.
const MEMORY_BYTES: usize = 24 << 20;
const SMALL_BLOCK_BYTES: usize = 2 << 10;

#[derive(Default)]
struct Space {
    /// The file is dropped whenever nothing is in it.
    file: Option<ScratchFile>,
    end: u64,
    /// The positions of free blocks, by the logarithm of their size.
    free: [Vec<u64>; BLOCK_BYTES.ilog2() as usize + 1],
    blocks: usize,
    memory_bytes: usize,
}

thread_local!(static SPACE: RefCell<Space> = RefCell::default());

fn size_class(len: u32) -> usize {
    len.next_power_of_two().ilog2() as usize
}

impl Space {
    fn file(&mut self) -> Result<&ScratchFile> {
        match &mut self.file {
            Some(file) => Ok(file),
            none => Ok(none.insert(ScratchFile::create()?)),
        }
    }

    fn store(&mut self, data: &[u8]) -> Result<u64> {
        let class = size_class(data.len() as u32);
        let position = self.free[class].pop().unwrap_or_else(|| {
            self.end += 1 << class;
            self.end - (1 << class)
        });
        self.file()?.write(position, data)?;
        self.blocks += 1;
        Ok(position)
    }

    fn release(&mut self, block: &Block) {
        self.free[size_class(block.len)].push(block.position);
        self.blocks -= 1;
        if self.blocks == 0 {
            *self = Self { memory_bytes: self.memory_bytes, ..Self::default() };
        }
    }
}

struct Block {
    /// Where it starts within its spool.
    start: u64,
    position: u64,
    len: u32,
}

#[derive(Default)]
pub struct Spool {
    blocks: Vec<Block>,
    tail: Vec<u8>,
}

impl Drop for Spool {
    fn drop(&mut self) {
        SPACE.with_borrow_mut(|space| {
            space.memory_bytes -= self.tail.capacity();
            self.blocks.iter().for_each(|block| space.release(block));
        });
    }
}

impl Spool {
    pub fn of(data: &[u8]) -> Result<Self> {
        let mut spool = Self::default();
        spool.append(data)?;
        Ok(spool)
    }

    fn stored_len(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.start + u64::from(block.len))
    }

    pub fn len(&self) -> u64 {
        self.stored_len() + self.tail.len() as u64
    }

    /// After an error the spool may hold a part of the data.
    #[inline]
    pub fn append(&mut self, mut data: &[u8]) -> Result<()> {
        while data.len() > self.tail.capacity() - self.tail.len() {
            let (fitting, rest) = data.split_at(self.tail.capacity() - self.tail.len());
            self.tail.extend_from_slice(fitting);
            data = rest;
            self.make_room()?;
        }
        append(&mut self.tail, data);
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        let capacity = self.tail.capacity();
        let may_grow = SPACE.with_borrow(|space| space.memory_bytes < MEMORY_BYTES) && capacity < BLOCK_BYTES;
        if !may_grow && capacity >= SMALL_BLOCK_BYTES {
            return self.store_tail();
        }
        self.tail.reserve_exact(capacity.max(256));
        SPACE.with_borrow_mut(|space| space.memory_bytes += self.tail.capacity() - capacity);
        Ok(())
    }

    fn store_tail(&mut self) -> Result<()> {
        if !self.tail.is_empty() {
            let position = SPACE.with_borrow_mut(|space| space.store(&self.tail))?;
            self.blocks.push(Block { start: self.stored_len(), position, len: self.tail.len() as u32 });
            self.tail.clear();
        }
        Ok(())
    }

    /// Moves all of the spool to the file, and frees its memory.
    pub fn seal(&mut self) -> Result<()> {
        self.store_tail()?;
        SPACE.with_borrow_mut(|space| space.memory_bytes -= std::mem::take(&mut self.tail).capacity());
        Ok(())
    }

    /// Gives the position and the length of each stored part of the range.
    fn pieces(&self, range: &Range<u64>) -> Vec<(u64, u32)> {
        let first = self.blocks.partition_point(|block| block.start + u64::from(block.len) <= range.start);
        let piece = |block: &Block| {
            let start = range.start.max(block.start);
            let end = range.end.min(block.start + u64::from(block.len));
            (block.position + start - block.start, (end - start) as u32)
        };
        self.blocks[first..].iter().take_while(|block| block.start < range.end).map(piece).collect()
    }

    /// Reads less than was asked only at the end.
    pub fn read(&self, start: u64, len: usize) -> Result<Vec<u8>> {
        let range = start.min(self.len())..start.saturating_add(len as u64).min(self.len());
        let mut data = Vec::new();
        for (position, len) in self.pieces(&range) {
            let piece = SPACE.with_borrow_mut(|space| Ok::<_, Error>(space.file()?.read(position, len)?))?;
            if data.is_empty() { data = piece } else { data.extend(piece) }
        }
        let in_tail = |at: u64| at.saturating_sub(self.stored_len()) as usize;
        data.extend_from_slice(&self.tail[in_tail(range.start)..in_tail(range.end)]);
        Ok(data)
    }

    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        (0..self.len()).step_by(BLOCK_BYTES).map(|start| self.read(start, BLOCK_BYTES))
    }

    /// The spool must be sealed.
    pub fn region(&self, range: Range<u64>) -> Region<'_> {
        assert!(self.tail.is_empty(), "a spool is sealed before it is sent");
        Region { spool: self, range }
    }

    /// Appends the parts as one entry, which [`Spool::entries`] gives back.
    pub fn push_entry(&mut self, parts: &[&[u8]]) -> Result<()> {
        self.append(&parts.iter().map(|part| part.len() as u32).sum::<u32>().to_le_bytes())?;
        parts.iter().try_for_each(|part| self.append(part))
    }

    pub fn entries(&self) -> Entries<'_> {
        Entries { spool: self, position: 0, buffer: Vec::new(), at: 0 }
    }
}

impl io::Write for Spool {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.append(data).map_err(io::Error::other)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Recovers the error of a spool that a library has written to or read from.
pub fn from_io(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(Error::fatal)
}

pub struct Entries<'a> {
    spool: &'a Spool,
    /// Where the buffer starts in the spool.
    position: u64,
    buffer: Vec<u8>,
    at: usize,
}

impl Entries<'_> {
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        if self.at + len > self.buffer.len() {
            self.position += self.at as u64;
            self.buffer = self.spool.read(self.position, len.max(BLOCK_BYTES))?;
            self.at = 0;
        }
        self.at += len;
        Ok(&self.buffer[self.at - len..self.at])
    }

    pub fn next_entry(&mut self) -> Result<Option<&[u8]>> {
        if self.position + self.at as u64 == self.spool.len() {
            return Ok(None);
        }
        let len = u32::from_le_bytes(self.take(4)?.try_into().expect("it has four bytes"));
        self.take(len as usize).map(Some)
    }
}

/// A range of a sealed spool, as the body of a request.
#[derive(Clone)]
pub struct Region<'a> {
    spool: &'a Spool,
    range: Range<u64>,
}

impl Region<'_> {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn start_request(&self, request: Request, timeout: Duration) -> Result<u64> {
        let pieces = self.spool.pieces(&self.range);
        SPACE.with_borrow_mut(|space| {
            Ok(requests::start(request, Some(StoredBody { file: space.file()?, pieces }), timeout)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_spools_give_back_what_each_was_given_within_their_memory() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut spools = Vec::from_iter((0..200).map(|_| (Spool::default(), Vec::<Vec<u8>>::new())));
        for step in 0..4000 {
            let (spool, expected) = &mut spools[random.usize(..200)];
            match random.u8(..100) {
                0 => (*spool, *expected) = Default::default(),
                1 => spool.seal().unwrap(),
                kind => {
                    let len = random.usize(..if kind == 2 { 3 << 20 } else { 9000 });
                    spool.push_entry(&[expected.push_mut(vec![step as u8; len])]).unwrap();
                }
            }
            assert!(SPACE.with_borrow(|space| space.memory_bytes) < MEMORY_BYTES + 2 * BLOCK_BYTES);
        }
        for (spool, expected) in spools {
            let mut entries = spool.entries();
            expected.iter().for_each(|entry| assert!(entries.next_entry().unwrap() == Some(entry)));
            assert!(entries.next_entry().unwrap().is_none());
        }
        assert!(SPACE.with_borrow(|space| space.file.is_none() && space.memory_bytes == 0));
    }
}
