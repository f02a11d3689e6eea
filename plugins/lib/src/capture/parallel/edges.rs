//! Marks the first and last rows of extents that are read side by side. A row is held until it is known what follows.

use std::collections::BTreeMap;

use crate::capture::Marker;

struct Open<R> {
    has_sent: bool,
    held: Option<R>,
}

pub struct Edges<R> {
    /// To be sent, in order.
    pub marked: Vec<(R, Marker)>,
    has_sent: bool,
    /// The tables that have shown a row, and have not ended.
    open: BTreeMap<usize, Open<R>>,
    /// A table's last row, while no other is known to follow.
    last: Option<R>,
}

impl<R> Edges<R> {
    pub fn new() -> Self {
        Self { marked: Vec::new(), has_sent: false, open: BTreeMap::new(), last: None }
    }

    /// Another row of the table will follow it.
    pub fn head(&mut self, table: usize, row: R) {
        let has_sent = std::mem::replace(&mut self.open(table).has_sent, true);
        self.mark(row, if has_sent { Marker::Within } else { Marker::FirstInTable });
    }

    /// It may be the table's last.
    pub fn tail(&mut self, table: usize, row: R) {
        if let Some(earlier) = self.open(table).held.replace(row) {
            self.head(table, earlier);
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
        self.marked.extend(self.last.take().map(|row| (row, Marker::Last)));
    }

    fn open(&mut self, table: usize) -> &mut Open<R> {
        if let Some(row) = self.last.take() {
            self.mark(row, Marker::LastInTable);
        }
        self.open.entry(table).or_insert(Open { has_sent: false, held: None })
    }

    fn mark(&mut self, row: R, marker: Marker) {
        self.marked.push((row, if std::mem::replace(&mut self.has_sent, true) { marker } else { Marker::First }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marker_fits_its_place_however_the_extents_interleave() {
        for seed in 0..2000 {
            let (mut random, mut edges) = (fastrand::Rng::with_seed(seed), Edges::new());
            // Each with its table, its rows, and how many of them were read.
            let mut extents =
                Vec::from_iter((0..random.usize(..8)).map(|_| (random.usize(..4), random.usize(..5), 0usize)));
            let total: usize = extents.iter().map(|(_, rows, _)| rows).sum();
            while !extents.is_empty() {
                let at = random.usize(..extents.len());
                let (table, rows, read) = extents[at];
                extents[at].2 += 1;
                match rows - read {
                    0 => {}
                    1 => edges.tail(table, table),
                    _ if read == 0 => edges.head(table, table),
                    _ => edges.marked.push((table, Marker::Within)),
                }
                if rows - read <= 1 {
                    extents.remove(at);
                    if extents.iter().all(|(other, ..)| *other != table) {
                        edges.end_table(table);
                    }
                }
            }
            edges.end();
            assert_eq!(edges.marked.len(), total, "seed {seed}");
            for (at, (table, marker)) in edges.marked.iter().enumerate() {
                let is_among = |rows: &[(usize, Marker)]| rows.iter().any(|(other, _)| other == table);
                let expected = match at {
                    _ if at == total - 1 => Marker::Last,
                    0 => Marker::First,
                    _ if !is_among(&edges.marked[at + 1..]) => Marker::LastInTable,
                    _ if !is_among(&edges.marked[..at]) => Marker::FirstInTable,
                    _ => Marker::Within,
                };
                assert!(*marker == expected, "seed {seed}, row {at}");
            }
        }
    }
}
