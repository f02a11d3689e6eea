//! Reading whole topics outside any group, where no record may be passed over.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::plugin::Offsets;

use super::Fetched;
use crate::error::Result;

/// What a topic holds.
#[derive(Clone, Debug)]
pub struct Extent {
    /// The id differs for a topic that was deleted and created again.
    pub id: String,
    /// There is one range for each partition. Its end lies past open transactions.
    pub bounds: Vec<Range<i64>>,
    /// How long a tombstone is sure to stay, if the topic is compacted.
    pub tombstone_retention: Option<Duration>,
}

/// A tail sees only committed records.
#[async_trait]
pub trait Tail: Send {
    /// Gives the next records, which may be none, and the positions that have moved. This is safe to cancel.
    /// `NotFound` says that a position is no longer in its partition.
    async fn next(&mut self) -> Result<(Fetched, Offsets)>;

    /// Gives the offsets up to which it could read now.
    async fn ends(&mut self) -> Result<Offsets>;
}
