//! What a task and its readers say to each other. Both are the same build, and none of this is stored.

use std::collections::BTreeSet;

use ferrule_sdk::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::events::{Row, TableId, TableOutline};

/// Which of a table's rows to read.
#[derive(Serialize, Deserialize)]
pub enum RowSelection {
    /// All rows, or the first range if the reader cuts the table into at most this many.
    Start { max_ranges: u32 },
    /// The rows that meet a condition which a reader has given.
    Range(String),
    /// The rows of the user's query.
    Query(String),
}

/// `V` and `T` are the connector's [`View`](super::Scanner::View) and [`Table`](super::Scanner::Table).
#[derive(Serialize, Deserialize)]
pub enum Command<V, T> {
    /// Gives the task's run id. The reply shows that the reader is connected.
    JoinRun(String),
    EnterView(V),
    /// Gives the tables whose topics have a suffix.
    UseTopics(BTreeSet<TableId>),
    Begin(T, RowSelection),
    Continue,
    Disconnect,
}

/// The first or last row of a range, with all that is needed to send it under any marker.
#[derive(Serialize, Deserialize)]
pub struct BoundaryRow {
    pub table: TableOutline,
    pub row: Row,
    pub sources: [ByteBuf; 5],
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    /// The conditions of the table's other ranges.
    pub ranges: Vec<String>,
    pub rows: u64,
    /// The range's first row, if another follows it. No record comes before it or with it.
    pub first_row: Option<BoundaryRow>,
    pub last_row: Option<BoundaryRow>,
    pub is_at_end: bool,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(message).map_err(Error::fatal)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(Error::fatal)
}
