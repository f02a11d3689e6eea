//! The types with which a source's rows are compared with a sink's. `wit/verification.wit` documents each.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    pub columns: Vec<String>,
    /// The first key's values, then the second's, and so on.
    pub values: Vec<String>,
}

impl Keys {
    /// Yields the values of each key.
    pub fn rows(&self) -> std::slice::ChunksExact<'_, String> {
        self.values.chunks_exact(self.columns.len().max(1))
    }
}

/// Where a sink writes one kind of record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub table: String,
    pub unrepeatable_columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Same,
    Missing,
    Different,
    /// The record is a delete, and its row is there.
    Extra,
    /// The record is a delete, and its row is not there.
    Absent,
    /// The sink cannot write the record.
    Refused,
}

/// How one record compares with its row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub index: u32,
    pub verdict: Verdict,
    pub table: String,
    pub key: Vec<(String, String)>,
    /// The columns that differ, or the reason for a refusal.
    pub details: Vec<String>,
}
