//! A row's values: for PostgreSQL each as text, and for MySQL as an expression.

use ferrule_plugin_lib::sql::SqlResult;

/// In one buffer, since a guest's allocations are slow.
pub struct Cells {
    text: String,
    /// Where each ends, and whether it is there at all.
    ends: Vec<(usize, bool)>,
}

/// The first cells of a row.
#[derive(PartialEq, Eq, Hash)]
pub struct RowKey<'a>(&'a str, &'a [(usize, bool)]);

impl Cells {
    /// `write` appends the text of the cell at a place, and says false for null.
    #[inline]
    pub fn new(
        count: usize,
        bytes: usize,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> SqlResult<bool>,
    ) -> SqlResult<Self> {
        let (mut text, mut ends) = (Vec::with_capacity(bytes), Vec::with_capacity(count));
        for place in 0..count {
            let is_there = write(place, &mut text)?;
            ends.push((text.len(), is_there));
        }
        Ok(Self { text: String::from_utf8(text).expect("cells are written as text"), ends })
    }

    fn start(&self, place: usize) -> usize {
        place.checked_sub(1).map_or(0, |before| self.ends[before].0)
    }

    /// `None` is null.
    #[inline]
    pub fn get(&self, place: usize) -> Option<&str> {
        let (end, is_there) = self.ends[place];
        is_there.then(|| &self.text[self.start(place)..end])
    }

    pub fn key(&self, len: usize) -> RowKey<'_> {
        RowKey(&self.text[..self.start(len)], &self.ends[..len])
    }

    /// About as much as the row adds to a statement.
    pub fn bytes(&self) -> usize {
        self.text.len() + 5 * self.ends.len()
    }
}

/// Writes a cell that was made beforehand.
pub fn copy(cell: Option<&str>, out: &mut Vec<u8>) -> bool {
    cell.map(|text| out.extend_from_slice(text.as_bytes())).is_some()
}
