//! Splits a batch into pieces that its topics are sure to take, and single records that they may refuse.

use ferrule_model::Batch;

use super::topic_limits::{Limits, request_bytes};

pub struct Splitter<'a> {
    pub batch: &'a Batch,
    /// The limits are in the order of the batch's topics.
    pub limits: Vec<Limits>,
    /// The most that librdkafka puts into one request for one partition.
    pub max_request_bytes: usize,
}

impl Splitter<'_> {
    #[inline]
    pub fn may_be_refused(&self, at: usize) -> bool {
        let record = self.batch.record(at);
        self.limits[record.descriptor.topic as usize].may_refuse(record)
    }

    /// Says whether the batch can be queued whole, behind others that are on their way.
    pub fn fits_whole(&self) -> bool {
        let is_safe = |at: usize| {
            let limits = &self.limits[self.batch.records[at].topic as usize];
            limits.max_bytes >= self.max_request_bytes && !self.may_be_refused(at)
        };
        (0..self.batch.len()).all(is_safe)
    }

    /// Says where the piece that begins at `start` ends, if nothing else is on its way. A record that may be refused goes alone.
    pub fn end_of_piece(&self, start: usize) -> usize {
        if self.may_be_refused(start) {
            return start + 1;
        }
        let mut bytes = vec![0; self.limits.len()];
        let fits = |at: &usize| {
            let record = self.batch.record(*at);
            let topic = record.descriptor.topic as usize;
            bytes[topic] += request_bytes(record);
            bytes[topic].min(self.max_request_bytes) <= self.limits[topic].max_bytes && !self.may_be_refused(*at)
        };
        start + (start..self.batch.len()).take_while(fits).count()
    }
}

#[cfg(test)]
mod tests {
    use ferrule_model::Datum;

    use super::*;

    #[test]
    fn pieces_cover_the_batch_and_only_a_lone_record_can_be_too_large() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut batch = Batch::default();
            for _ in 0..random.usize(1..60) {
                let value = batch.add_datum(Datum::bytes(&vec![0; random.usize(..700)]));
                batch.push(["a", "b", "c"][random.usize(..3)], value, value);
            }
            let limits = batch.topics.iter().map(|_| Limits { max_bytes: random.usize(1..6000), ..Limits::default() });
            let splitter = Splitter { batch: &batch, limits: limits.collect(), max_request_bytes: 4000 };
            let mut start = 0;
            while start < batch.len() {
                let end = splitter.end_of_piece(start);
                assert!(start < end && end <= batch.len(), "seed {seed}");
                for (topic, limits) in splitter.limits.iter().enumerate() {
                    let own =
                        (start..end).map(|at| batch.record(at)).filter(|one| one.descriptor.topic as usize == topic);
                    let request = own.map(request_bytes).sum::<usize>().min(splitter.max_request_bytes);
                    assert!(
                        request <= limits.max_bytes || end == start + 1 && splitter.may_be_refused(start),
                        "seed {seed}"
                    );
                }
                start = end;
            }
        }
    }
}
