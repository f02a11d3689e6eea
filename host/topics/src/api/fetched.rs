use ferrule_model::Batch;
use ferrule_model::batch::Record;
use ferrule_model::plugin::TopicPartition;

/// A consumer hands over about this much at once.
const FETCH_BYTES: usize = 1 << 20;
/// A batch with fewer records may grow larger, since each batch has a fixed cost in a sink, such as a commit.
const FEW_RECORDS: usize = 1000;
const LARGE_FETCH_BYTES: usize = 4 * FETCH_BYTES;

/// Records with their offsets.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub batch: Batch,
    pub offsets: Vec<i64>,
}

impl Fetched {
    /// Removes the records of these partitions.
    pub fn forget(&mut self, partitions: &[TopicPartition]) {
        let is_kept = |record: Record<'_>| {
            !partitions.iter().any(|at| at.topic == record.topic() && Some(at.partition) == record.partition())
        };
        let kept = self.batch.iter().zip(&self.offsets).filter(|(record, _)| is_kept(*record));
        (self.batch.records, self.offsets) = kept.map(|(record, offset)| (*record.descriptor, *offset)).unzip();
    }

    /// Makes room for a full batch of records like those so far, and `spare` more, since growing a buffer copies it.
    pub(crate) fn reserve_like(&mut self, max_records: usize, spare: usize) {
        let len = self.batch.len();
        let record_bytes = self.batch.weight().div_ceil(len);
        let full = (FETCH_BYTES / record_bytes).max(FEW_RECORDS).min(LARGE_FETCH_BYTES / record_bytes).min(max_records);
        let more = (full + spare).saturating_sub(len);
        // A sixteenth more leaves room for records that are a little larger.
        self.batch.data.reserve(more * self.batch.data.len().div_ceil(len) * 17 / 16);
        self.batch.records.reserve(more);
        self.offsets.reserve(more);
    }

    pub(crate) fn is_full(&self, max_records: usize) -> bool {
        let limit = if self.batch.len() < FEW_RECORDS { LARGE_FETCH_BYTES } else { FETCH_BYTES };
        self.batch.len() >= max_records || self.batch.weight() >= limit
    }
}
