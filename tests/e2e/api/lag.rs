//! Lag is the real backlog, or unknown.

use std::time::SystemTime;

use crate::support::*;

on_both!(a_paused_sinks_lag_is_the_age_of_its_oldest_unread_record);

const HOUR_MS: u64 = 3_600_000;

fn a_paused_sinks_lag_is_the_age_of_its_oldest_unread_record(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 2, &[]);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let record = |(hours_ago, partition): &(u64, u32)| json!({ "value": "v", "partition": partition, "timestamp": now - hours_ago * HOUR_MS });
    let records = Vec::from_iter([(9, 0), (2, 0), (4, 1), (1, 1)].iter().map(record));
    bed.scripted_source(records[..1].into(), json!({}));
    bed.recording_sink(json!({}));
    wait_eq(|| bed.put_values().len(), 1);
    bed.order(&bed.sink, "pause");
    bed.await_states(&bed.sink, &["PAUSED", "PAUSED"]);
    bed.on("PATCH", &bed.source, "/config", json!({ "records": json!(records).to_string() })).expect(200);
    let lag = || {
        let lag = bed.progress(&bed.sink)["lag"].take();
        (lag["records"].as_u64(), lag["ms"].as_u64().map(|ms| ms / HOUR_MS))
    };
    wait_eq(lag, (Some(3), Some(4)));
}

#[test]
fn a_source_that_cannot_see_its_backlog_has_no_lag_instead_of_zero() {
    let bed = Bed::new(None, 1, &[]);
    let lag = || bed.progress(&bed.source)["lag"]["records"].take();
    bed.append("in", "first\n");
    bed.create(&bed.source, json!({ "connector.class": "FileStreamSource", "file": "in", "topic": bed.topic }));
    wait_eq(|| bed.values(&bed.topic).len(), 1);
    wait_eq(lag, json!(0));

    bed.order(&bed.source, "pause");
    bed.await_states(&bed.source, &["PAUSED", "PAUSED"]);
    bed.append("in", numbered(0..100_000));
    assert_eq!(lag(), NONE);

    bed.on("PATCH", &bed.source, "/config", json!({ "rate.limit.records.per.second": 20 })).expect(200);
    bed.order(&bed.source, "resume");
    wait_until("some records", || bed.values(&bed.topic).len() > 5);
    assert_eq!(lag(), NONE);
}
