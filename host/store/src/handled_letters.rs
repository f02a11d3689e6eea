//! Which dead letters of a partition an operator has replayed or discarded.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// This many fit in one record of a cluster's topic.
const MAX_MARKS: usize = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    Replayed,
    Discarded,
    /// It was waiting when its connector was deleted. A new one of that name gets it only if it is named.
    Inherited,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    offsets: Range<i64>,
    handling: Handling,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandledLetters {
    /// No letter before this offset is waiting. One that has no mark was replayed.
    pub next_offset: i64,
    /// Where marks overlap, the earlier one holds.
    #[serde(default)]
    marks: Vec<Mark>,
}

impl HandledLetters {
    pub fn replayed_up_to(next_offset: i64) -> Self {
        Self { next_offset, marks: Vec::new() }
    }

    /// Returns `None` for a letter that is waiting.
    pub fn handling(&self, offset: i64) -> Option<Handling> {
        let marked = self.marks.iter().find(|mark| mark.offsets.contains(&offset)).map(|mark| mark.handling);
        marked.or((offset < self.next_offset).then_some(Handling::Replayed))
    }

    /// A new letter at an offset that is not past all handled ones shows that the topic was created again.
    pub fn reaches(&self, offset: i64) -> bool {
        self.next_offset > offset || self.marks.iter().any(|mark| mark.offsets.end > offset)
    }

    /// Marks one letter that is waiting or inherited. Returns false, and marks nothing, if there are too many marks.
    pub fn add_one(&mut self, offset: i64, handling: Handling) -> bool {
        if self.handling(offset) == Some(Handling::Inherited) {
            let has_room = self.marks.len() < MAX_MARKS;
            if has_room {
                self.marks.insert(0, Mark { offsets: offset..offset + 1, handling });
            }
            return has_room;
        }
        let is_extended = |last: &&mut Mark| last.handling == handling && last.offsets.end == offset;
        if let Some(last) = self.marks.last_mut().filter(is_extended) {
            last.offsets.end += 1;
            return true;
        }
        self.make_room();
        let has_room = self.marks.len() < MAX_MARKS;
        if has_room {
            self.marks.push(Mark { offsets: offset..offset + 1, handling });
        }
        has_room
    }

    /// Marks every letter before `end` that is waiting.
    pub fn add_all_before(&mut self, end: i64, handling: Handling) {
        let offsets = self.next_offset..end;
        if offsets.is_empty() {
            return;
        }
        self.next_offset = end;
        if handling != Handling::Replayed {
            self.make_room();
            self.marks.push(Mark { offsets, handling });
        }
    }

    /// The marks that this drops only say how a letter was handled, and not whether.
    fn make_room(&mut self) {
        if self.marks.len() >= MAX_MARKS {
            self.marks.retain(|mark| mark.offsets.end > self.next_offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_letter_keeps_its_first_handling() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let mut handled = HandledLetters::default();
            let mut expected = [None; 40];
            for _ in 0..30 {
                let offset = random.usize(..expected.len());
                let handling = if random.bool() { Handling::Replayed } else { Handling::Discarded };
                if random.u8(..8) == 0 {
                    handled.add_all_before(offset as i64, handling);
                    expected[..offset].iter_mut().for_each(|letter| *letter = letter.or(Some(handling)));
                } else if expected[offset].is_none() {
                    assert!(handled.add_one(offset as i64, handling));
                    expected[offset] = Some(handling);
                }
                assert_eq!(Vec::from_iter((0..40).map(|offset| handled.handling(offset))), expected);
            }
        }
    }

    #[test]
    fn past_the_limit_a_mark_is_refused_until_all_are_handled() {
        let mut handled = HandledLetters::default();
        assert!((0..MAX_MARKS as i64).all(|number| handled.add_one(2 * number, Handling::Discarded)));
        assert!(!handled.add_one(20_000, Handling::Discarded));
        assert_eq!(handled.handling(20_000), None);
        handled.add_all_before(19_000, Handling::Replayed);
        assert!(handled.add_one(20_000, Handling::Discarded));
    }
}
