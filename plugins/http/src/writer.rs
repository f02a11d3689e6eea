//! Sends a batch in few requests, and finds the records that the endpoint refuses.

use ferrule_lib_common::settings::ConfigExt;
use ferrule_sdk::SinkRecord;
use ferrule_sdk::prelude::*;

use crate::body::BodyFormat;
use crate::endpoint::{Endpoint, Outcome};
use crate::target::{Target, TargetTemplate};

/// After this long `put` returns a retriable error, so that the worker can pause, commit and stay in its group.
const MAX_PUT_TIME: Duration = Duration::from_secs(10);

pub struct Writer {
    targets: TargetTemplate,
    format: BodyFormat,
    endpoint: Endpoint,
    tolerates_errors: bool,
    /// The most records in the next request. A refusal halves it and a success doubles it, which finds a bad record.
    request_size: usize,
    /// The first records of the present batch, which a retry must not send again.
    finished: Vec<Finished>,
}

/// A record that was accepted, skipped or rejected.
struct Finished {
    origin: (String, i32, i64),
    rejection: Option<String>,
}

/// What a record adds to a request.
struct Rendered {
    target: Target,
    /// A delete has no item for the body.
    item: Option<Vec<u8>>,
}

fn origin(record: &SinkRecord) -> (String, i32, i64) {
    (record.original_topic().into(), record.original_partition(), record.offset())
}

impl Writer {
    pub fn new(config: &Config) -> Result<Self> {
        let format = BodyFormat::new(config)?;
        Ok(Self {
            targets: TargetTemplate::new(config)?,
            endpoint: Endpoint::new(config)?,
            tolerates_errors: config.is("errors.tolerance", "all"),
            request_size: format.max_records,
            finished: Vec::new(),
            format,
        })
    }

    pub fn put(&mut self, batch: &SinkBatch) -> Result<()> {
        let records = Vec::from_iter(batch.iter());
        let started = runtime::monotonic();
        let repeated = self.finished.iter().zip(&records).take_while(|(done, record)| done.origin == origin(record));
        self.finished.truncate(repeated.count());
        while self.finished.len() < records.len() {
            let rest = &records[self.finished.len()..];
            if runtime::monotonic() - started > MAX_PUT_TIME {
                runtime::retry_after(Duration::ZERO);
                return Err(Error::retriable(format!("the endpoint is slow: {} records are yet to go", rest.len())));
            }
            self.send_first(rest)?;
        }
        for (record, finished) in records.iter().zip(self.finished.drain(..)) {
            if let Some(reason) = finished.rejection {
                record.reject(reason);
            }
        }
        Ok(())
    }

    /// Forgets how far the present batch has got, since it will not be retried.
    pub fn forget_batch(&mut self) {
        self.finished.clear();
    }

    /// Makes at most one request, of the first records that can share one.
    fn send_first(&mut self, records: &[SinkRecord]) -> Result<()> {
        match self.render(&records[0]) {
            Ok(Some(first)) => self.send(first, records)?,
            Ok(None) => self.finish(&records[..1], None),
            Err(error) => self.reject_first(records, &error.message),
        }
        Ok(())
    }

    fn send(&mut self, first: Rendered, records: &[SinkRecord]) -> Result<()> {
        let followers = records[1..].iter().take(self.request_size - 1);
        let followers = followers
            .map_while(|record| self.render(record).ok().flatten().filter(|next| next.target == first.target)?.item);
        let (body, count) = match &first.item {
            Some(item) => self.format.join(item, followers),
            None => (Vec::new(), 1),
        };
        match self.endpoint.send(first.target, body, count)? {
            Outcome::Accepted => {
                self.request_size = (self.request_size * 2).min(self.format.max_records);
                self.finish(&records[..count], None);
            }
            Outcome::Refused(reason) if count == 1 => self.reject_first(records, &reason),
            Outcome::Refused(_) => self.request_size = count / 2,
        }
        Ok(())
    }

    /// Returns `None` for a tombstone that is skipped.
    fn render(&self, record: &SinkRecord) -> Result<Option<Rendered>> {
        let Some(target) = self.targets.fill(record)? else { return Ok(None) };
        let item = if record.value().is_null() { None } else { Some(self.format.item(record.value())?) };
        Ok(Some(Rendered { target, item }))
    }

    fn reject_first(&mut self, records: &[SinkRecord], reason: &str) {
        self.finish(&records[..1], Some(reason));
        // The task will fail at this record and start again from it, so none may overtake it.
        if !self.tolerates_errors && !records[0].is_replayed() {
            self.finish(&records[1..], Some("not sent, because an earlier record was rejected"));
        }
    }

    fn finish(&mut self, records: &[SinkRecord], rejection: Option<&str>) {
        let finished = |record| Finished { origin: origin(record), rejection: rejection.map(Into::into) };
        self.finished.extend(records.iter().map(finished));
    }
}
