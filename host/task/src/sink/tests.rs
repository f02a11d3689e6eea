use std::time::Duration;

use async_trait::async_trait;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{Offsets, Origins, Rejection, TopicPartition};
use ferrule_model::{Batch, Datum, Error};
use ferrule_sandbox::{Fault, SinkControl};
use ferrule_store::Cause;
use ferrule_topics::{Event, Fetched};

use super::plugin::SinkPlugin;
use crate::error::TaskError;
use crate::fakes::{Fake, Run, values};
use crate::monitor::Counter;

/// With this error, the sink also asks for a restart.
const STALE: &str = "another task has written these records";

struct FakeSink {
    fake: Fake,
    control: SinkControl,
}

#[async_trait]
impl SinkPlugin for FakeSink {
    fn set_topic_id(&mut self, _: &str, _: Option<String>) {}

    fn set_partition_counts(&mut self, _: std::collections::BTreeMap<String, u32>) {}

    fn control(&mut self) -> &mut SinkControl {
        &mut self.control
    }

    async fn start(&mut self, _: &Settings, _: &str) -> Result<(), Fault> {
        Ok(())
    }

    async fn keeps_positions(&mut self) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn open(&mut self, _: &[TopicPartition]) -> Result<Offsets, Fault> {
        Ok(Offsets::new())
    }

    async fn put(&mut self, batch: &mut Batch, _: Origins) -> Result<Vec<Rejection>, Fault> {
        let error = self.fake.get().put_error.clone();
        if let Some(error) = error {
            self.fake.set(|outside| {
                outside.failed_puts += 1;
                // A plugin that has dropped its buffer has nothing left to flush, so it would report everything.
                outside.flush_limit = None;
            });
            self.control.requested_restart = (error.message == STALE).then(|| "a note".into());
            return Err(error.into());
        }
        self.fake.set(|outside| outside.written.extend(values(batch)));
        Ok(Vec::new())
    }

    async fn flush(&mut self, current: &Offsets) -> Result<Offsets, Fault> {
        self.fake.set(|outside| outside.flushes += 1);
        let limit = self.fake.get().flush_limit.unwrap_or(i64::MAX);
        Ok(current.iter().map(|(partition, offset)| (partition.clone(), limit.min(*offset))).collect())
    }

    async fn close(&mut self, _: &[TopicPartition]) -> Result<(), Fault> {
        self.fake.set(|outside| outside.closed += 1);
        Ok(())
    }

    async fn keep_alive(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    async fn stop(self) -> Result<(), Fault> {
        Ok(())
    }
}

fn partition(partition: i32) -> TopicPartition {
    TopicPartition { topic: "t".into(), partition }
}

/// Each record is a partition, an offset and a value. An empty value stands for a tombstone.
fn deliver(fake: &Fake, records: &[(i32, i64, &str)]) {
    let mut fetched = Fetched::default();
    for &(partition, offset, value) in records {
        let value =
            fetched.batch.add_datum(if value.is_empty() { Datum::NULL } else { Datum::bytes(value.as_bytes()) });
        fetched.batch.push("t", value, value).partition = partition;
        fetched.offsets.push(offset);
    }
    fake.set(|outside| outside.consumer_events.push_back(Event::Records(fetched)));
}

/// Starts a sink that has the partitions 0 and 1.
async fn start(fake: &Fake, settings: &[(&str, &str)], fail_point: Option<&str>) -> Run {
    fake.set(|outside| outside.consumer_events.push_back(Event::Assigned(vec![partition(0), partition(1)])));
    let context = fake.context(&[settings, &[("topics", "t")]].concat(), fail_point).await;
    let plugin = FakeSink { fake: fake.clone(), control: SinkControl::default() };
    let own = context.clone();
    let running = tokio::spawn(async move { super::run(&own, "Fake", &Settings::new(), async { Ok(plugin) }).await });
    Run { context, running }
}

/// Returns once the sink waits to put the records again, which will succeed after `put_error` is cleared.
async fn start_retrying(fake: &Fake, settings: &[(&str, &str)], records: &[(i32, i64, &str)]) -> Run {
    fake.set(|outside| outside.put_error = Some(Error::retriable("the target is down")));
    let run = start(fake, settings, None).await;
    *run.context.monitor.usage.retry_after.lock() = Some(Duration::from_millis(1));
    deliver(fake, records);
    fake.wait_for(|outside| outside.failed_puts > 1 && outside.is_consumer_paused).await;
    run
}

#[tokio::test]
async fn only_what_the_flush_reports_is_committed() {
    let fake = Fake::default();
    fake.set(|outside| outside.flush_limit = Some(1));
    let run = start(&fake, &[], None).await;
    deliver(&fake, &[(0, 0, "a"), (0, 1, "b")]);
    fake.wait_for(|outside| !outside.committed.is_empty()).await;
    assert_eq!(fake.get().committed, [(partition(0), 1)].into());
    fake.set(|outside| outside.flush_limit = None);
    run.stop().await;
    assert_eq!(fake.get().committed, [(partition(0), 2)].into());
}

#[tokio::test]
async fn a_crash_between_flush_and_commit_leaves_the_records_to_be_read_again() {
    let fake = Fake::default();
    let run = start(&fake, &[], Some("sink-before-commit")).await;
    deliver(&fake, &[(0, 0, "a")]);
    run.kill_at_fail_point().await;
    assert_eq!(fake.get().written, ["a"]);
    assert_eq!(fake.get().flushes, 1);
    assert!(fake.get().committed.is_empty());
}

#[tokio::test]
async fn nothing_more_is_committed_after_a_put_has_failed_for_good() {
    let fake = Fake::default();
    fake.set(|outside| outside.flush_limit = Some(1));
    let run = start(&fake, &[], None).await;
    deliver(&fake, &[(0, 0, "a"), (0, 1, "b")]);
    fake.wait_for(|outside| !outside.committed.is_empty()).await;
    fake.set(|outside| outside.put_error = Some(Error::fatal("the buffer is lost")));
    deliver(&fake, &[(0, 2, "c")]);
    assert!(matches!(run.end().await, Err(TaskError::Fatal(_))));
    assert_eq!(fake.get().committed, [(partition(0), 1)].into());
}

#[tokio::test]
async fn a_retried_put_does_not_run_the_transforms_again() {
    let fake = Fake::default();
    let drop_tombstones = [
        ("transforms", "drop"),
        ("transforms.drop.type", "Filter"),
        ("transforms.drop.predicate", "tombstone"),
        ("predicates", "tombstone"),
        ("predicates.tombstone.type", "RecordIsTombstone"),
    ];
    let run = start_retrying(&fake, &drop_tombstones, &[(0, 0, "a"), (0, 1, ""), (0, 2, "c")]).await;
    assert!(fake.get().committed.is_empty());
    fake.set(|outside| outside.put_error = None);
    fake.wait_for(|outside| outside.committed.get(&partition(0)) == Some(&3) && !outside.is_consumer_paused).await;
    assert_eq!(fake.get().written, ["a", "c"]);
    assert_eq!(run.context.monitor.total(Counter::RecordsFiltered), 1);
    run.stop().await;
}

#[tokio::test]
async fn a_partition_that_is_revoked_during_a_retry_is_neither_put_nor_committed() {
    let fake = Fake::default();
    let run = start_retrying(&fake, &[], &[(0, 0, "revoked"), (1, 7, "kept")]).await;
    fake.set(|outside| {
        outside.consumer_events.push_back(Event::Revoked { partitions: vec![partition(0)], lost: false })
    });
    fake.wait_for(|outside| outside.closed == 1).await;
    fake.set(|outside| outside.put_error = None);
    fake.wait_for(|outside| !outside.committed.is_empty()).await;
    run.stop().await;
    assert_eq!(fake.get().written, ["kept"]);
    assert_eq!(fake.get().committed, [(partition(1), 8)].into());
}

#[tokio::test]
async fn a_skip_that_arrives_during_a_put_lets_no_offset_pass_unwritten_records() {
    let fake = Fake::default();
    let json = [("value.converter", "JsonConverter"), ("value.converter.schemas.enable", "false")];
    let run = start_retrying(&fake, &json, &[(0, 0, "1"), (0, 1, "{"), (0, 2, "3")]).await;
    let bad_record = Cause { topic: "t".into(), partition: Some(0), offset: Some(1), ..Cause::default() };
    run.context.skips.add(0, &[bad_record], || ());
    fake.set(|outside| outside.put_error = None);
    assert!(matches!(run.end().await, Err(TaskError::BadRecord(..))));
    assert_eq!(fake.get().written.len(), 1);
    assert_eq!(fake.get().committed, [(partition(0), 1)].into());
}

#[tokio::test]
async fn a_sink_that_asks_for_a_restart_commits_nothing_more_and_leaves_its_note() {
    let fake = Fake::default();
    fake.set(|outside| outside.flush_limit = Some(0));
    let run = start(&fake, &[], None).await;
    deliver(&fake, &[(0, 0, "held")]);
    fake.wait_for(|outside| !outside.committed.is_empty()).await;
    fake.set(|outside| outside.put_error = Some(Error::retriable(STALE)));
    deliver(&fake, &[(0, 1, "b")]);
    let context = run.context.clone();
    assert!(matches!(run.end().await, Err(TaskError::Retriable(reason)) if reason == STALE));
    assert_eq!(fake.get().committed, [(partition(0), 0)].into());
    assert_eq!(context.restart_note.lock().as_deref(), Some("a note"));
}
