//! Splits a stream of bytes into lines, and tracks its position.

/// How many bytes are kept from the start and from before the position, to recognise the stream later.
pub const CONTEXT: usize = 1024;

/// Lines end with LF, CRLF or CR.
#[derive(Default)]
pub struct Lines {
    /// Up to `CONTEXT` bytes that were taken already, then those that were not.
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
    /// From `start` to here there is no line end.
    searched: usize,
    position: u64,
    /// The first bytes of the stream, at most `CONTEXT`.
    head: Vec<u8>,
}

impl Lines {
    /// `head` is what the stream starts with, and `context` what lies just before `position`. Neither reaches past it.
    pub fn resume(position: u64, head: Vec<u8>, context: Vec<u8>) -> Self {
        Self { start: context.len(), searched: context.len(), buffer: context, position, head }
    }

    /// The stream offset of the next line.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The bytes just before the position.
    pub fn context(&self) -> &[u8] {
        &self.buffer[self.start.saturating_sub(CONTEXT)..self.start]
    }

    /// The first bytes of the stream, as many as `context` has.
    pub fn head(&self) -> &[u8] {
        &self.head[..self.context().len()]
    }

    /// The stream offset of the next byte to add.
    pub fn end(&self) -> u64 {
        self.position + self.pending() as u64
    }

    /// How many bytes no line has taken yet.
    pub fn pending(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The last bytes that were added, at most `CONTEXT`.
    pub fn recent(&self) -> &[u8] {
        &self.buffer[self.buffer.len().saturating_sub(CONTEXT)..]
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.head.extend(bytes.iter().take(CONTEXT - self.head.len()));
        let spent = self.start.saturating_sub(CONTEXT);
        self.buffer.drain(..spent);
        self.start -= spent;
        self.searched -= spent;
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next_line(&mut self) -> Option<&[u8]> {
        // The last line was taken at its CR, before this LF had been written.
        if self.start > 0 && self.buffer[self.start - 1..].starts_with(b"\r\n") {
            self.take(1, 0);
        }
        let Some(found) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let end = self.searched + found;
        Some(self.take(end - self.start, if self.buffer[end..].starts_with(b"\r\n") { 2 } else { 1 }))
    }

    /// Takes a last line that will never get its line end.
    pub fn rest(&mut self) -> Option<&[u8]> {
        if self.pending() == 0 { None } else { Some(self.take(self.pending(), 0)) }
    }

    fn take(&mut self, len: usize, ending: usize) -> &[u8] {
        let line = self.start..self.start + len;
        self.start += len + ending;
        self.searched = self.start;
        self.position += (len + ending) as u64;
        &self.buffer[line]
    }
}
