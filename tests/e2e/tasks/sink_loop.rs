//! The sink loop.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

on_both!(
    tasks_share_the_partitions_and_take_over_from_one_that_fails,
    an_outage_holds_the_offsets_and_survives_a_rebalance,
    no_offset_passes_a_bad_record,
    batches_that_are_read_ahead_keep_their_order_and_are_not_committed_early,
    only_what_the_sink_calls_durable_is_committed,
    a_sink_can_seek_when_it_is_assigned,
    a_regex_matches_whole_names_and_finds_new_topics,
);

fn spread(count: i32, partitions: i32) -> Value {
    (0..count).map(|n| json!({ "partition": n % partitions, "value": n.to_string() })).collect()
}

fn kafka_offsets<const N: usize>(offsets: [i64; N]) -> [Value; N] {
    offsets.map(|offset| json!({ "kafka_offset": offset }))
}

/// Returns how many partitions each task holds, fewest first.
fn holdings(bed: &Bed, tasks: u64) -> Vec<i64> {
    let count = |kind, task| -> i64 {
        let calls = bed.calls(kind).into_iter().filter(|call| call["task"] == task);
        calls.map(|call| call["partitions"].as_array().unwrap().len() as i64).sum()
    };
    let mut held: Vec<_> = (0..tasks).map(|task| count("open", task) - count("close", task)).collect();
    held.sort();
    held
}

pub fn share_and_take_over(kafka: Option<&Kafka>, settings: &[(&str, &str)]) {
    let bed = Bed::new(kafka, 4, settings);
    bed.recording_sink(json!({ "tasks.max": 2 }));
    wait_eq(|| holdings(&bed, 2), [2, 2]);
    assert_eq!(bed.calls("start")[0]["group"], format!("connect-{}", bed.sink));
    bed.scripted_source(spread(40, 4), json!({}));
    wait_eq(|| bed.put_values().len(), 40);
    assert_eq!(bed.calls("put").iter().map(|call| call["task"].to_string()).collect::<BTreeSet<_>>().len(), 2);

    bed.on("POST", &bed.sink, "/tasks/1/restart", NONE).expect(204);
    bed.on("PATCH", &bed.source, "/config", json!({ "records": spread(80, 4).to_string() })).expect(200);
    wait_eq(|| holdings(&bed, 2), [2, 2]);
    bed.on("PATCH", &bed.sink, "/config", json!({ "tasks.max": 1 })).expect(200);
    wait_eq(|| holdings(&bed, 2), [0, 4]);
    wait_eq(|| bed.offsets(&bed.sink), kafka_offsets([20; 4]));
    assert_eq!(bed.put_values().iter().map(Value::to_string).collect::<BTreeSet<_>>().len(), 80);
}

fn tasks_share_the_partitions_and_take_over_from_one_that_fails(kafka: Option<&Kafka>) {
    share_and_take_over(kafka, &[]);

    let bed = Bed::new(kafka, 2, &[]);
    bed.scripted_source(spread(2, 2), json!({}));
    bed.recording_sink(json!({ "tasks.max": 2, "trap.on": "1", "sandbox.restart.limit": 0 }));
    // Each task in turn gets the record that traps it.
    bed.await_states(&bed.sink, &["RUNNING", "FAILED", "FAILED"]);
    let offsets = bed.on("GET", &bed.sink, "/offsets", NONE).expect(200);
    assert!(offsets["offsets"].as_array().unwrap().iter().all(|entry| entry["partition"]["kafka_partition"] == 0));
}

fn an_outage_holds_the_offsets_and_survives_a_rebalance(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 2, &[("offset.flush.interval.ms", "10")]);
    bed.append("outage", "");
    bed.scripted_source(spread(10, 2), json!({}));
    bed.recording_sink(json!({ "outage": "outage", "tasks.max": 2 }));
    wait_until("retries", || bed.calls("refuse").len() >= 3);
    bed.on("POST", &bed.sink, "/tasks/0/restart", NONE).expect(204);
    wait_eq(|| (bed.calls("start").len(), holdings(&bed, 2)), (3, vec![1, 1]));
    assert_eq!(bed.offsets(&bed.sink), [NONE; 0]);
    bed.await_states(&bed.sink, &["RUNNING"; 3]);

    fs::remove_file(bed.path("outage")).unwrap();
    wait_eq(|| bed.offsets(&bed.sink), kafka_offsets([5, 5]));
    for partition in 0..2 {
        let puts = bed.calls("put").into_iter().filter(|call| call["partition"] == partition);
        assert_eq!(puts.map(|call| call["offset"].clone()).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    }
}

fn no_offset_passes_a_bad_record(kafka: Option<&Kafka>) {
    let json = json!({ "value.converter": "JsonConverter", "value.converter.schemas.enable": false });
    for (config, words) in [(json, "VALUE_CONVERTER"), (json!({ "reject": "bad" }), "the sink does not like it")] {
        let bed = Bed::new(kafka, 1, &[]);
        bed.scripted_source(
            json!([{ "value": "1" }, { "value": "2" }, { "value": "bad" }, { "value": "3" }]),
            json!({}),
        );
        bed.recording_sink(config);
        let trace = bed.await_failure(&bed.sink, words);
        assert!(trace.contains(&format!("offset 2 of {}-0", bed.topic)), "{trace}");
        assert_eq!(bed.offsets(&bed.sink), kafka_offsets([2]));
        assert_eq!(bed.put_values()[..2], ["1", "2"]);
    }
}

fn batches_that_are_read_ahead_keep_their_order_and_are_not_committed_early(kafka: Option<&Kafka>) {
    let line = |number: i64| format!("{number:<10000}\n");
    let offsets = |bed: &Bed, partition: i32| {
        let puts = bed.calls("put").into_iter().filter(|call| call["partition"] == partition);
        Vec::from_iter(puts.map(|call| call["offset"].as_i64().unwrap()))
    };
    let filled = |partitions: i32, lines: String| {
        let bed = Bed::new(kafka, partitions, &[("consumer.max.poll.records", "40")]);
        bed.append("in", &lines);
        bed.append("outage", "");
        bed.file_source(json!({ "batch.size": 20 }));
        wait_eq(|| bed.offsets(&bed.source), [json!({ "position": lines.len() })]);
        bed
    };

    let bed = filled(1, (0..300).map(|number| if number == 190 { "bad\n".into() } else { line(number) }).collect());
    bed.recording_sink(json!({ "outage": "outage", "reject": "bad" }));
    wait_until("retries", || bed.calls("refuse").len() >= 2);
    fs::remove_file(bed.path("outage")).unwrap();
    bed.await_failure(&bed.sink, "offset 190 of");
    assert_eq!(bed.offsets(&bed.sink), kafka_offsets([190]));
    let put = offsets(&bed, 0);
    assert!(put[..190] == Vec::from_iter(0..190) && put.len() < 230, "{put:?}");

    let bed = filled(2, (0..400).map(line).collect());
    bed.recording_sink(json!({ "outage": "outage", "tasks.max": 2 }));
    wait_until("retries", || bed.calls("refuse").len() >= 3);
    bed.on("POST", &bed.sink, "/tasks/0/restart", NONE).expect(204);
    wait_eq(|| (bed.calls("start").len(), holdings(&bed, 2)), (3, vec![1, 1]));
    fs::remove_file(bed.path("outage")).unwrap();
    wait_eq(|| bed.offsets(&bed.sink).iter().filter_map(|at| at["kafka_offset"].as_i64()).sum::<i64>(), 400);
    for put in [offsets(&bed, 0), offsets(&bed, 1)] {
        assert_eq!(put, Vec::from_iter(0..put.len() as i64));
    }
    assert_eq!(bed.put_values().len(), 400);
}

fn only_what_the_sink_calls_durable_is_committed(kafka: Option<&Kafka>) {
    for (shift, committed) in [(-2, 3), (100, 5)] {
        let bed = Bed::new(kafka, 1, &[]);
        bed.scripted_source(spread(5, 1), json!({}));
        bed.recording_sink(json!({ "flush.shift": shift }));
        wait_eq(|| bed.put_values().len(), 5);
        bed.order(&bed.sink, "stop");
        assert_eq!(bed.offsets(&bed.sink), kafka_offsets([committed]));
    }
}

fn a_sink_can_seek_when_it_is_assigned(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[]);
    bed.scripted_source(spread(5, 1), json!({}));
    wait_eq(|| bed.values(&bed.topic).len(), 5);
    bed.recording_sink(json!({ "seek": 3 }));
    wait_eq(|| bed.put_values(), ["3", "4"]);
}

fn a_regex_matches_whole_names_and_finds_new_topics(kafka: Option<&Kafka>) {
    let bed = Bed::new(kafka, 1, &[("consumer.metadata.max.age.ms", "300")]);
    let to = |suffix: &str| json!({ "topic": format!("{}{suffix}", bed.topic), "value": suffix });
    bed.scripted_source(json!([to("1x"), to("9"), to("1")]), json!({}));
    bed.recording_sink(json!({ "topics": "", "topics.regex": format!(r"{}(?!9)\d", bed.topic) }));
    wait_eq(|| bed.put_values(), ["1"]);
    bed.on("PATCH", &bed.source, "/config", json!({ "records": json!([{}, {}, {}, to("2")]).to_string() })).expect(200);
    wait_eq(|| bed.put_values(), ["1", "2"]);
}
