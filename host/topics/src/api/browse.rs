use std::ops::Range;

use super::Fetched;
use crate::error::{Result, TopicsError};

/// Which records to browse.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    /// `None` is every partition, in order.
    pub partition: Option<i32>,
    /// A negative offset counts back from the partition's end.
    pub offset: i64,
    pub limit: usize,
}

impl Selection {
    /// A page also ends once it is this large.
    const MAX_BYTES: usize = 16 << 20;

    pub(crate) fn partitions(self, topic: &str, count: i32) -> Result<Range<i32>> {
        match self.partition {
            None => Ok(0..count),
            Some(partition) if (0..count).contains(&partition) => Ok(partition..partition + 1),
            Some(partition) => Err(TopicsError::NotFound(format!("Topic {topic} has no partition {partition}"))),
        }
    }

    pub(crate) fn first_offset(self, bounds: &Range<i64>) -> i64 {
        let wanted = if self.offset < 0 { bounds.end.saturating_add(self.offset) } else { self.offset };
        wanted.clamp(bounds.start, bounds.end)
    }

    pub(crate) fn is_met(self, records: &Fetched) -> bool {
        records.batch.len() >= self.limit || records.batch.weight() >= Self::MAX_BYTES
    }
}

#[derive(Debug, Default)]
pub struct Page {
    /// The offsets that each selected partition holds.
    pub bounds: Vec<(i32, Range<i64>)>,
    pub records: Fetched,
}
