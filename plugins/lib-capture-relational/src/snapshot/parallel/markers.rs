//! Chooses the markers for the first and last rows of ranges that are read side by side. A row is held until it is known
//! what follows it.

use std::collections::BTreeMap;

use crate::events::Marker;

struct OpenTable<R> {
    has_sent: bool,
    /// The last row of the range that ended most recently.
    held: Option<R>,
}

pub struct MarkedRows<R> {
    /// The rows to send next, in order.
    pub ready: Vec<(R, Marker)>,
    has_sent: bool,
    /// The tables that have shown a row, and have not ended.
    open: BTreeMap<usize, OpenTable<R>>,
    /// A table's last row, while no other is known to follow.
    last: Option<R>,
}

impl<R> MarkedRows<R> {
    pub fn new() -> Self {
        Self { ready: Vec::new(), has_sent: false, open: BTreeMap::new(), last: None }
    }

    /// Takes a row that another row of its table will follow.
    pub fn add_first(&mut self, table: usize, row: R) {
        let has_sent = std::mem::replace(&mut self.open(table).has_sent, true);
        self.mark(row, if has_sent { Marker::Within } else { Marker::FirstInTable });
    }

    /// Takes the last row of a range, which may be the last of its table.
    pub fn add_last(&mut self, table: usize, row: R) {
        if let Some(earlier) = self.open(table).held.replace(row) {
            self.add_first(table, earlier);
        }
    }

    pub fn end_table(&mut self, table: usize) {
        match self.open.remove(&table).and_then(|open| open.held) {
            Some(row) if self.open.is_empty() => self.last = Some(row),
            Some(row) => self.mark(row, Marker::LastInTable),
            None => {}
        }
    }

    pub fn end(&mut self) {
        if let Some(row) = self.last.take() {
            self.ready.push((row, Marker::Last));
        }
    }

    fn open(&mut self, table: usize) -> &mut OpenTable<R> {
        if let Some(row) = self.last.take() {
            self.mark(row, Marker::LastInTable);
        }
        self.open.entry(table).or_insert(OpenTable { has_sent: false, held: None })
    }

    fn mark(&mut self, row: R, marker: Marker) {
        self.ready.push((row, if self.has_sent { marker } else { Marker::First }));
        self.has_sent = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marker_fits_its_place_however_the_ranges_interleave() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut marked_rows = MarkedRows::new();
            // Each range has its table, its number of rows, and how many of them were read.
            let mut ranges =
                Vec::from_iter((0..random.usize(..8)).map(|_| (random.usize(..4), random.usize(..5), 0usize)));
            let total: usize = ranges.iter().map(|(_, rows, _)| rows).sum();
            while !ranges.is_empty() {
                let at = random.usize(..ranges.len());
                let (table, rows, read) = ranges[at];
                ranges[at].2 += 1;
                match rows - read {
                    0 => {}
                    1 => marked_rows.add_last(table, table),
                    _ if read == 0 => marked_rows.add_first(table, table),
                    _ => marked_rows.ready.push((table, Marker::Within)),
                }
                if rows - read <= 1 {
                    ranges.remove(at);
                    if ranges.iter().all(|(other, ..)| *other != table) {
                        marked_rows.end_table(table);
                    }
                }
            }
            marked_rows.end();
            assert_eq!(marked_rows.ready.len(), total, "seed {seed}");
            for (at, (table, marker)) in marked_rows.ready.iter().enumerate() {
                let is_among = |rows: &[(usize, Marker)]| rows.iter().any(|(other, _)| other == table);
                let expected = match at {
                    _ if at == total - 1 => Marker::Last,
                    0 => Marker::First,
                    _ if !is_among(&marked_rows.ready[at + 1..]) => Marker::LastInTable,
                    _ if !is_among(&marked_rows.ready[..at]) => Marker::FirstInTable,
                    _ => Marker::Within,
                };
                assert!(*marker == expected, "seed {seed}, row {at}");
            }
        }
    }
}
