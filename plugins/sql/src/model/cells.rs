//! A row's values in the form that the dialect sends: as bare text, or as expressions.

use ferrule_lib_sql::SqlResult;

/// The cells share one buffer, since a guest's allocations are slow.
#[derive(Clone)]
pub struct Cells {
    text: String,
    /// Where each cell ends, and whether it has a value rather than a null.
    ends: Vec<(usize, bool)>,
}

/// The first cells of a row.
#[derive(PartialEq, Eq, Hash)]
pub struct RowKey<'a>(&'a str, &'a [(usize, bool)]);

impl Cells {
    /// `write` appends the text of the cell with an index, and returns false for null.
    #[inline]
    pub fn new(
        count: usize,
        bytes: usize,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> SqlResult<bool>,
    ) -> SqlResult<Self> {
        let mut text = Vec::with_capacity(bytes);
        let mut ends = Vec::with_capacity(count);
        for index in 0..count {
            let has_value = write(index, &mut text)?;
            ends.push((text.len(), has_value));
        }
        Ok(Self { text: String::from_utf8(text).expect("cells are written as text"), ends })
    }

    /// Adds a cell at the end.
    pub fn push(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.ends.push((self.text.len(), true));
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.ends[before].0)
    }

    /// Returns `None` for null.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&str> {
        let (end, has_value) = self.ends[index];
        has_value.then(|| &self.text[self.start(index)..end])
    }

    pub fn key(&self, len: usize) -> RowKey<'_> {
        RowKey(&self.text[..self.start(len)], &self.ends[..len])
    }

    /// Estimates how much the row adds to a statement.
    pub fn bytes(&self) -> usize {
        self.text.len() + 5 * self.ends.len()
    }
}

/// Appends a cell that was made beforehand, and returns false for null.
pub fn copy_cell(cell: Option<&str>, out: &mut Vec<u8>) -> bool {
    let Some(text) = cell else { return false };
    out.extend_from_slice(text.as_bytes());
    true
}
