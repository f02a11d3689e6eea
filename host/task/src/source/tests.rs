use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use ferrule_model::config::Settings;
use ferrule_model::plugin::{Boundary, Checkpoint};
use ferrule_model::{Batch, Datum};
use ferrule_sandbox::{Fault, Interrupt, Polled};

use super::plugin::SourcePlugin;
use crate::error::TaskError;
use crate::fakes::{Fake, Run, parse_offset};

const RECORDS: usize = 6;

/// Reads the numbers below [`RECORDS`], two at a time, with a checkpoint after each.
struct Numbers {
    fake: Fake,
    next: usize,
}

#[async_trait]
impl SourcePlugin for Numbers {
    async fn start(&mut self, _: &Settings, _: &Arc<Interrupt>) -> Result<(), Fault> {
        self.next = self.fake.get().stored_offset().unwrap_or(0);
        Ok(())
    }

    async fn poll(&mut self, _: u32, _: &Arc<Interrupt>) -> Result<Polled, Fault> {
        let mut polled = Polled { batch: Batch::default(), checkpoints: Vec::new() };
        while self.next < RECORDS && polled.batch.len() < 2 {
            let value = polled.batch.add_datum(Datum::text(&self.next.to_string()));
            polled.batch.push("numbers", value, value);
            self.next += 1;
            polled.checkpoints.push(Checkpoint {
                records: polled.batch.len() as u32,
                partition: "{}".into(),
                offset: format!(r#"{{"next":{}}}"#, self.next),
                state: Vec::new(),
                boundary: Boundary::None,
            });
        }
        Ok(polled)
    }

    async fn durable(&mut self, offsets: BTreeMap<String, String>) -> Result<(), Fault> {
        self.fake.set(|outside| outside.told = Some(parse_offset(&offsets["{}"])));
        Ok(())
    }

    async fn keep_alive(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    async fn signal(&mut self, _: &str) -> Result<(), Fault> {
        Ok(())
    }

    async fn stop(self) -> Result<(), Fault> {
        Ok(())
    }
}

async fn start(fake: &Fake, settings: &[(&str, &str)], fail_point: Option<&str>) -> Run {
    let context = fake.context(settings, fail_point).await;
    let plugin = Numbers { fake: fake.clone(), next: 0 };
    let own = context.clone();
    let running = tokio::spawn(async move { super::run(&own, &Settings::new(), async { Ok(plugin) }).await });
    Run { context, running }
}

/// Runs the source until it has stored its last offset, and returns all that its topic then holds.
async fn run_to_end(fake: &Fake, fail_point: Option<&str>) -> String {
    let run = start(fake, &[], fail_point).await;
    fake.wait_for(|outside| outside.stored_offset() == Some(RECORDS)).await;
    run.stop().await;
    fake.get().topic.concat()
}

fn has_offset_past_its_records(fake: &Fake) -> bool {
    fake.get().stored.iter().any(|(offset, records)| offset > records)
}

#[tokio::test]
async fn an_offset_is_stored_only_after_its_records_are_acknowledged() {
    let fake = Fake::default();
    fake.set(|outside| outside.holds_acknowledgements = true);
    let run = start(&fake, &[], None).await;
    fake.wait_for(|outside| outside.sent == RECORDS).await;
    assert_eq!(fake.get().stored_offset(), None);
    fake.set(|outside| outside.holds_acknowledgements = false);
    fake.wait_for(|outside| outside.told == Some(RECORDS)).await;
    run.stop().await;
    assert_eq!(fake.get().topic.concat(), "012345");
    assert!(!has_offset_past_its_records(&fake));
}

#[tokio::test]
async fn a_crash_before_the_offset_is_stored_repeats_records_and_loses_none() {
    let fake = Fake::default();
    start(&fake, &[], Some("source-before-store")).await.kill_at_fail_point().await;
    assert_eq!(fake.get().told, None);
    assert_eq!(run_to_end(&fake, None).await, "01012345");
}

#[tokio::test]
async fn a_crash_before_the_plugin_is_told_resumes_from_the_stored_offset() {
    let fake = Fake::default();
    start(&fake, &[], Some("source-after-store")).await.kill_at_fail_point().await;
    assert_eq!(fake.get().stored_offset(), Some(2));
    assert_eq!(fake.get().told, None);
    assert_eq!(run_to_end(&fake, None).await, "012345");
}

#[tokio::test]
async fn a_crash_on_either_side_of_a_commit_delivers_each_record_once() {
    for (fail_point, stored) in [("transaction-before-commit", None), ("transaction-after-commit", Some(2))] {
        let fake = Fake::default();
        fake.set(|outside| outside.is_exactly_once = true);
        start(&fake, &[], Some(fail_point)).await.kill_at_fail_point().await;
        assert_eq!(fake.get().stored_offset(), stored, "{fail_point}");
        assert_eq!(fake.get().told, None, "{fail_point}");
        assert_eq!(run_to_end(&fake, None).await, "012345", "{fail_point}");
        assert!(!has_offset_past_its_records(&fake), "{fail_point}");
    }
}

#[tokio::test]
async fn the_fail_point_for_chaos_runs_commits_offsets_before_their_records() {
    let fake = Fake::default();
    fake.set(|outside| outside.is_exactly_once = true);
    run_to_end(&fake, Some("offsets-before-records")).await;
    assert!(has_offset_past_its_records(&fake));
}

#[tokio::test]
async fn the_offset_stops_before_a_rejected_record_whose_dead_letter_is_untransformed() {
    let fake = Fake::default();
    fake.set(|outside| outside.rejected_value = Some("{n=3}"));
    let settings = [
        ("errors.deadletterqueue.topic.name", "dead"),
        ("transforms", "wrap"),
        ("transforms.wrap.type", "org.apache.kafka.connect.transforms.HoistField$Value"),
        ("transforms.wrap.field", "n"),
    ];
    let result = start(&fake, &settings, None).await.end().await;
    assert!(matches!(result, Err(TaskError::BadRecord(..))), "{result:?}");
    assert_eq!(fake.get().topic, ["{n=0}", "{n=1}", "{n=2}"]);
    assert_eq!(fake.get().dead_letters, ["3"]);
    assert_eq!(fake.get().stored_offset(), Some(3));
}

#[tokio::test]
async fn nothing_is_sent_while_the_task_may_have_moved() {
    let fake = Fake::default();
    fake.set(|outside| outside.may_have_moved = true);
    let run = start(&fake, &[], None).await;
    fake.wait_for(|outside| outside.ownership_checks > 1).await;
    assert_eq!(fake.get().sent, 0);
    fake.set(|outside| outside.may_have_moved = false);
    fake.wait_for(|outside| outside.sent == RECORDS).await;
    run.stop().await;
}
