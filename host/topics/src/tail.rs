//! Reading whole topics outside any group, where no record may be passed over.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::Offsets;

use crate::{Fetched, Result};

/// What a topic holds.
#[derive(Clone, Debug)]
pub struct Extent {
    /// Differs for a topic that was deleted and created again.
    pub id: String,
    /// For each partition. The end lies past open transactions.
    pub bounds: Vec<Range<i64>>,
    /// How long a tombstone is sure to stay, if the topic is compacted.
    pub tombstone_life: Option<Duration>,
}

/// Sees only what is committed.
#[async_trait]
pub trait Tail: Send {
    /// The next records, which may be none, and the positions that have moved. Safe to cancel.
    /// `NotFound` says that a position is no longer in its partition.
    async fn next(&mut self) -> Result<(Fetched, Offsets)>;

    /// How far it could read now.
    async fn ends(&mut self) -> Result<Offsets>;
}
