//! A broker that is far away, so that many requests are in flight when something goes wrong.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use crate::support::*;

const LINES: usize = 60_000;
/// A test may cut its route, so each has its own.
const ROUTES: usize = 3;

static DISTANT: LazyLock<Kafka> = LazyLock::new(|| {
    let route = Route { round_trip: Duration::from_millis(200), has_tls: false };
    Kafka::with_routes(QUICK_JVM, 1, &[route; ROUTES], &[])
});

fn long_line(number: usize) -> String {
    format!("{number:01000}")
}

fn distant_bed(route: usize) -> Bed {
    let mut bed = Bed::new(Some(&DISTANT), 1, &[]);
    bed.set("bootstrap.servers", &DISTANT.address_by_route(route));
    bed.start();
    bed
}

/// Returns once all records are acknowledged.
fn cut_while_writing(bed: &Bed, route: usize, records: usize) {
    let written = || bed.progress(&bed.source)["counters"]["records_written"].as_u64().unwrap_or(0) as usize;
    for cut_at in [records / 8, records / 3, records / 2] {
        wait_until("more records", || written() >= cut_at);
        DISTANT.routes[route][0].cut();
        DISTANT.routes[route][0].mend();
    }
    wait_eq(written, records);
}

#[test]
fn requests_that_lose_their_answers_are_neither_repeated_nor_reordered() {
    let bed = distant_bed(0);
    bed.append("in", String::from_iter((0..LINES).map(|number| long_line(number) + "\n")));
    bed.file_source(json!({}));
    cut_while_writing(&bed, 0, LINES);
    let values = DISTANT.committed(&bed.topic).into_iter().map(|(_, value)| value.unwrap());
    assert!(values.eq((0..LINES).map(long_line)));
}

#[test]
fn partitions_that_share_a_request_keep_their_order_when_its_answer_is_lost() {
    const COUNT: usize = 6000;
    let bed = distant_bed(2);
    DISTANT.create_topic("wide", 40);
    let config = json!({ "connector.class": "Datagen", "topic": "wide", "rate": 1000, "count": COUNT });
    bed.create(&bed.source, config);
    cut_while_writing(&bed, 2, COUNT);
    let keys = Vec::from_iter(DISTANT.committed("wide").iter().map(|(key, _)| key.parse::<usize>().unwrap()));
    assert_eq!(keys.chunk_by(|a, b| a < b).count(), 40);
    assert!(BTreeSet::from_iter(keys.clone()).into_iter().eq(0..COUNT) && keys.len() == COUNT);
}

#[test]
fn a_source_names_the_distance_as_its_bottleneck_until_it_has_caught_up() {
    let bed = distant_bed(1);
    let config = json!({ "connector.class": "Datagen", "topic": bed.topic, "rate": 0 });
    bed.create(&bed.source, merged(config, json!({ "producer.override.buffer.memory": 100_000 })));
    wait_eq(|| bed.progress(&bed.source)["bottleneck"].take(), "network");
    bed.on("PATCH", &bed.source, "/config", json!({ "rate": 1 })).expect(200);
    let summary = |task: Value| (task["state"].clone(), task["bottleneck"].clone());
    wait_eq(|| summary(bed.progress(&bed.source)), (json!("RUNNING"), NONE));
}
