//! A small cache of fast paths, each of which serves the records that have one set of field names.

const MAX_ENTRIES: usize = 8;
/// On average, at most one entry is built for this many records. On some topics every record has new names.
const RECORDS_PER_BUILD: usize = 64;
/// No entry is built from a larger value.
const MAX_VALUE_BYTES: usize = 64 << 10;

pub struct FastPaths<T> {
    /// The most recently used entry comes first.
    entries: Vec<T>,
    /// Each build adds `RECORDS_PER_BUILD`, and each record takes off one. While it is high, nothing is built.
    throttle: usize,
}

impl<T> Default for FastPaths<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), throttle: 0 }
    }
}

impl<T> FastPaths<T> {
    /// Tries the entries on one record, and returns the result of the first that serves it.
    #[inline]
    pub fn find_map<R>(&mut self, mut attempt: impl FnMut(&T) -> Option<R>) -> Option<R> {
        self.throttle = self.throttle.saturating_sub(1);
        let (at, result) = self.entries.iter().enumerate().find_map(|(at, entry)| Some((at, attempt(entry)?)))?;
        if at > 0 {
            self.entries[..=at].rotate_right(1);
        }
        Some(result)
    }

    /// Builds an entry from a value that none has served, if the limits allow it.
    pub fn add(&mut self, value_bytes: usize, build: impl FnOnce() -> Option<T>) {
        if value_bytes > MAX_VALUE_BYTES || self.throttle >= MAX_ENTRIES * RECORDS_PER_BUILD {
            return;
        }
        self.throttle += RECORDS_PER_BUILD;
        if let Some(entry) = build() {
            self.entries.insert(0, entry);
            self.entries.truncate(MAX_ENTRIES);
        }
    }
}
