//! What was worked out for the shapes that records had lately.

const MAX_SHAPES: usize = 8;
/// A shape is learnt at most once in this many records, on average. Some topics have a new one in each.
const RECORDS_PER_LESSON: usize = 64;
/// A larger value is not learnt from.
const MAX_VALUE_BYTES: usize = 64 << 10;

pub struct Shapes<T> {
    /// The last one used comes first.
    known: Vec<T>,
    /// How many records have yet to pass for the lessons so far.
    debt: usize,
}

impl<T> Default for Shapes<T> {
    fn default() -> Self {
        Self { known: Vec::new(), debt: 0 }
    }
}

impl<T> Shapes<T> {
    /// Tries each shape on a record.
    #[inline]
    pub fn find_map<R>(&mut self, mut attempt: impl FnMut(&T) -> Option<R>) -> Option<R> {
        self.debt = self.debt.saturating_sub(1);
        let (at, result) = self.known.iter().enumerate().find_map(|(at, shape)| Some((at, attempt(shape)?)))?;
        if at > 0 {
            self.known[..=at].rotate_right(1);
        }
        Some(result)
    }

    /// After a value of this size has fitted none.
    pub fn learn(&mut self, bytes: usize, lesson: impl FnOnce() -> Option<T>) {
        if bytes <= MAX_VALUE_BYTES && self.debt < MAX_SHAPES * RECORDS_PER_LESSON {
            self.debt += RECORDS_PER_LESSON;
            self.known.splice(..0, lesson());
            self.known.truncate(MAX_SHAPES);
        }
    }
}
